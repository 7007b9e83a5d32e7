// Live updates, keys, local times and the theme switch.
"use strict";

const root = document.documentElement;
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const one = (selector) => document.querySelector(selector);

if (localStorage.theme) root.dataset.theme = localStorage.theme; // before the first paint

// Times

const day = { month: "short", day: "numeric" };
const minute = { ...day, hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
const TIME_FORMS = { day, minute, full: { ...minute, year: "numeric", second: "2-digit" } };
const formatters = {};

function localTime(iso, form) {
  formatters[form] ??= new Intl.DateTimeFormat(undefined, TIME_FORMS[form]);
  return formatters[form].format(new Date(iso));
}

// A moment as the reader's clock shows it, in the order of ISO 8601.
function onClock(moment) {
  const date = new Date(moment);
  return new Date(date - date.getTimezoneOffset() * 60000).toISOString();
}

function localiseTimes() {
  for (const time of all("time:not([title])")) {
    const { form } = time.dataset;
    time.title = form === "ago" ? localTime(time.dateTime, "full") : time.dateTime;
    if (form !== "ago") time.textContent = localTime(time.dateTime, form);
    else if (time.textContent === time.dateTime.slice(0, 10)) time.textContent = onClock(time.dateTime).slice(0, 10);
  }
}

// Live updates. In each region, only the children that the server now renders differently are replaced,
// so the rest keep their folds, focus and selection.

const asServed = new WeakMap();
const isRegion = (element) => element.hasAttribute("data-region");

function remember(element) {
  if (isRegion(element)) [...element.children].forEach(remember);
  else asServed.set(element, element.outerHTML);
}

function isInUse(element) {
  const selection = getSelection();
  const isSelected = !selection.isCollapsed && selection.containsNode(element, true);
  return isSelected || all("input[name=text]", element).some((note) => note.value);
}

function carryOver(old, fresh) {
  const parts = (element, selector) => [element, ...all("*", element)].filter((e) => e.matches(selector));
  const pair = (selector, act) => {
    const freshParts = parts(fresh, selector);
    parts(old, selector).forEach((part, index) => freshParts[index] && act(part, freshParts[index]));
  };
  const focused = document.activeElement;
  const later = [];
  pair("details", (from, to) => (to.open = from.open));
  pair(".canvas, .code", ({ scrollLeft, scrollTop }, to) => later.push(() => to.scrollTo(scrollLeft, scrollTop)));
  pair("a, summary, button, [tabindex]", (from, to) => {
    if (from === focused) later.push(() => to.focus({ preventScroll: true }));
  });
  old.replaceWith(fresh);
  later.forEach((act) => act());
}

// Returns whether all is up to date, which it is not where someone is selecting or typing.
function merge(region, freshRegion) {
  let isCurrent = true;
  const keyed = (parent) => {
    let unnamed = 0;
    return new Map([...parent.children].map((child) => [child.id || unnamed++, child]));
  };
  const olds = keyed(region);
  const freshOnes = keyed(freshRegion);
  for (const [key, old] of olds) if (!freshOnes.has(key)) old.remove();
  let previous = null;
  for (const [key, fresh] of freshOnes) {
    let child = olds.get(key);
    if (child && isRegion(child)) {
      isCurrent = merge(child, fresh) && isCurrent;
    } else if (child && isInUse(child)) {
      isCurrent &&= asServed.get(child) === fresh.outerHTML;
    } else if (!child || asServed.get(child) !== fresh.outerHTML) {
      remember(fresh);
      if (child) carryOver(child, fresh);
      else fresh.classList.add("arrived");
      child = fresh;
    }
    const place = previous ? previous.nextElementSibling : region.firstElementChild;
    if (child !== place) region.insertBefore(child, place);
    previous = child;
  }
  return isCurrent;
}

const outerRegions = () => all("[data-region]:not([data-region] *)");

function showPulse(text, tone) {
  const pulse = one("#pulse");
  if (pulse.textContent !== text) Object.assign(pulse, { textContent: text, className: tone });
}

let aimedAt = 0; // rows must not move under a pointer that is on its way to one

function poll(version) {
  const main = one("main");
  if (main.dataset.live === undefined) return showPulse("", "");
  const ask = () => {
    if (document.hidden || Date.now() - aimedAt < 700) return poll(version);
    const request = openRequest(); // unlike fetch, it parses HTML by itself
    Object.assign(request, { responseType: "document", timeout: 30000 });
    if (version) request.setRequestHeader("If-None-Match", version);
    request.onloadend = () => {
      if (request.status === 401) return location.reload(); // to sign in again
      const isAnswered = request.status === 200 || request.status === 304;
      const isCurrent = request.status === 200 ? update(main, request.response) : isAnswered;
      showPulse(isAnswered ? "Live" : "Offline", isAnswered ? "ok" : "error");
      poll(isCurrent ? request.getResponseHeader("ETag") : null);
    };
    request.send();
  };
  setTimeout(ask, 1000 * (main.dataset.live || 1.5));
}

function update(main, page) {
  const fresh = page.querySelector("main");
  if (fresh.dataset.view !== main.dataset.view) return location.reload(); // the first run has come
  const merged = outerRegions().map((region) => merge(region, page.getElementById(region.id)));
  const isCurrent = merged.every(Boolean);
  if (isCurrent && fresh.dataset.live === undefined) delete main.dataset.live;
  localiseTimes();
  return isCurrent;
}

// Moving about

function reveal() {
  const target = document.getElementById(location.hash.slice(1));
  for (let fold = target?.closest("details"); fold; fold = fold.parentElement.closest("details")) fold.open = true;
  target?.scrollIntoView({ block: "nearest" });
  target?.querySelector("[data-stop]")?.focus({ preventScroll: true });
}

function move(stops, step) {
  const current = document.activeElement;
  const hasPlace = current !== document.body && one("main").contains(current);
  const way = step > 0 ? Node.DOCUMENT_POSITION_FOLLOWING : Node.DOCUMENT_POSITION_PRECEDING;
  const ahead = stops.filter((stop) => stop.checkVisibility() && (!hasPlace || current.compareDocumentPosition(stop) & way));
  const next = step > 0 || !hasPlace ? ahead[0] : ahead.at(-1);
  next?.focus();
  return next;
}

function nextFailure() {
  const stops = all(".story > :is(.error, .crashed) > [data-stop]");
  const stop = move(stops, 1) ?? stops[0];
  if (!stop) return one("#failures a")?.click(); // it is on another page
  location.replace(`#${stop.parentElement.id}`);
  reveal();
}

let prefix = "";

function onKey(event) {
  if (event.metaKey || (event.ctrlKey && !event.altKey)) return; // Ctrl with Alt is AltGr, which types [ and ]
  if (event.target.matches("input:not([type=checkbox]), select")) {
    if (event.key === "Escape") event.target.blur();
    return;
  }
  const key = prefix + event.key;
  prefix = key === "g" ? "g " : "";
  const control = all("[data-key]").find((element) => element.dataset.key === key);
  if (key === "j" || key === "k") move(all("[data-stop]"), key === "j" ? 1 : -1);
  else if (key === "e") nextFailure();
  else if (control?.matches("input")) control.select();
  else if (control) control.click();
  else return;
  event.preventDefault();
}

// A page shows a part of a long value, and with escapes. So the text to copy comes from the server.
async function copy(button) {
  const label = (button.dataset.label ??= button.textContent);
  try {
    const source = button.dataset.copy;
    await toClipboard(source ? await fetchText(source) : button.closest("section").querySelector("pre").textContent);
    button.textContent = "Copied";
  } catch {
    button.textContent = "Could not copy";
  }
  setTimeout(() => (button.textContent = label), 2000);
}

async function fetchText(url) {
  const response = await fetchAsReader(url);
  if (!response.ok) throw new Error(response.statusText);
  return new TextDecoder("utf-8", { ignoreBOM: true }).decode(await response.arrayBuffer());
}

// Browsers have no `navigator.clipboard` for a page on plain HTTP.
async function toClipboard(text) {
  if (navigator.clipboard) return navigator.clipboard.writeText(text);
  const fill = (event) => {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  };
  document.addEventListener("copy", fill);
  const isDone = document.execCommand("copy");
  document.removeEventListener("copy", fill);
  if (!isDone) throw new Error("The browser refused to copy.");
}

// A note that is half typed outlasts a search in the run, or a visit to another page.
function keepDraft() {
  const key = `note ${new URLSearchParams(location.search).get("id")}`;
  const note = one("#note input");
  if (!note) return;
  note.value ||= sessionStorage[key] ?? "";
  document.addEventListener("input", ({ target }) => target.name === "text" && (sessionStorage[key] = target.value));
  document.addEventListener("submit", ({ target }) => target.id === "note" && sessionStorage.removeItem(key));
}

function onClick({ target }) {
  if (target.closest("#theme")) {
    const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    root.dataset.theme = (root.dataset.theme ?? system) === "dark" ? "light" : "dark";
    localStorage.theme = root.dataset.theme === system ? "" : root.dataset.theme;
  } else if (target.closest("#fold-all")) {
    const open = !one(".call:not([open])");
    for (const call of all(".call")) call.open = !open;
  } else if (target.closest("[data-copy]")) {
    copy(target.closest("[data-copy]"));
  } else if (target.closest("a")?.getAttribute("href") === location.hash) {
    reveal();
  }
}

// Pointing at a call lights it up in the conversation, the timeline and the graph.
function onPoint({ target }) {
  const key = target.closest("[data-item]")?.dataset.item;
  for (const element of all(".lit")) element.classList.remove("lit");
  if (!key) return;
  for (const element of all(`[data-item="${key}"], [data-from="${key}"], [data-to="${key}"]`)) {
    element.classList.add("lit");
  }
}

function onMove({ target, clientX, clientY }) {
  aimedAt = Date.now();
  const tip = one("#tip");
  const { tip: text, since, until } = target.closest("[data-tip]")?.dataset ?? {};
  tip.hidden = !text;
  if (!text) return;
  tip.textContent = since ? `${localTime(since, "minute")} – ${localTime(until, "minute")}\n${text}` : text;
  tip.style.left = `${Math.max(Math.min(clientX + 12, root.clientWidth - tip.offsetWidth - 8), 0)}px`;
  tip.style.top = `${Math.max(clientY - tip.offsetHeight - 10, 0)}px`;
}

addEventListener("DOMContentLoaded", () => {
  outerRegions().forEach(remember);
  localiseTimes();
  reveal();
  keepDraft();
  if (location.pathname === "/") sessionStorage.list = location.search;
  for (const link of all("[data-list]")) link.search = sessionStorage.list ?? ""; // back to the same filters
  if (one("main").dataset.live !== undefined) showPulse("Live", "ok");
  poll(null);

  addEventListener("hashchange", reveal);
  document.addEventListener("keydown", onKey);
  document.addEventListener("click", onClick);
  document.addEventListener("pointerover", onPoint);
  document.addEventListener("focusin", onPoint);
  document.addEventListener("pointermove", onMove);
});
