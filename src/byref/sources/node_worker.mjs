// The process that runs one NAME.tool.mjs, .js or .cjs. workers.py describes the protocol.
import { basename } from "node:path";
import { createInterface } from "node:readline";
import { pathToFileURL } from "node:url";
import { Worker } from "node:worker_threads";

const [file, mark] = process.argv.slice(2);
const write = process.stdout.write.bind(process.stdout);
const reads = new Map();
let lastRead = 0;
let main;

// A tool in an endless loop would never notice that our owner is gone, so another thread watches.
const watch = `const owner = ${process.ppid};
setInterval(() => {
  try { process.kill(owner, 0); if (process.ppid === owner) return; } catch {}
  process.kill(process.platform === "win32" ? process.pid : -process.pid, "SIGKILL");
}, 250);`;
new Worker(watch, { eval: true }).unref();

// What JSON.stringify would drop, change or refuse.
function replacer(_key, value) {
  if (typeof value === "bigint") return Number.isSafeInteger(Number(value)) ? Number(value) : String(value);
  if (typeof value === "number" && !Number.isFinite(value)) return String(value);
  if (value instanceof Map) return Object.fromEntries(value);
  if (value instanceof Set) return [...value];
  return value instanceof Error ? String(value) : value;
}

const send = (message) => write(`${mark}${JSON.stringify(message, replacer)}\n`);

const context = {
  read: (name) =>
    new Promise((resolve, reject) => {
      reads.set(++lastRead, { resolve, reject });
      send({ read: String(name), id: lastRead });
    }),
};

async function load() {
  const exported = (await import(pathToFileURL(file))).default;
  const found = exported?.default ?? exported;
  if (typeof found !== "function") throw new TypeError("its default export is not a function");
  return found;
}

async function call(args) {
  try {
    main ??= await load();
    send({ value: (await main.call(context, args, context)) ?? null });
  } catch (error) {
    const cause = error?.message || String(error);
    send({ error: main ? cause : `${basename(file)}: ${error}`, traceback: error?.stack, unloadable: !main });
  }
}

createInterface({ input: process.stdin })
  .on("line", (line) => {
    const message = JSON.parse(line);
    if (message.arguments) return call(message.arguments);
    const { resolve, reject } = reads.get(message.id);
    reads.delete(message.id);
    message.error ? reject(new Error(message.error)) : resolve(message.text ?? undefined);
  })
  .on("close", () => {
    // An owner that was killed cannot end what the tool has started.
    if (process.platform !== "win32") process.on("SIGTERM", () => {}).kill(-process.pid, "SIGTERM");
    process.exit();
  });
