"""Score one system, with one model, on whole jobs. All jobs run at once."""

import argparse
import asyncio
import contextlib
import json
import sys
import tempfile
from pathlib import Path
from subprocess import PIPE

from benchmarks import environments
from byref import UsageError
from evals.folder import render
from evals.jobs.back_ends import FolderBackEnd, ModelBackEnd
from evals.jobs.figures import VERSION, table, totals
from evals.jobs.job import names
from evals.jobs.server import Conversation, serve
from evals.jobs.worker import SYSTEMS
from evals.run import make_model


def parse(arguments):
    parser = argparse.ArgumentParser("python -m evals jobs", description=__doc__)
    add = parser.add_argument
    add("--system", choices=SYSTEMS, default="byref", help="default: byref")
    add("--split", choices=["tune", "report"], default="tune", help="default: tune")
    add("--jobs", nargs="+", metavar="NAME", help="default: all of the split")
    add("--model", required=True, help="a model's name; with --folder, only a label for the figures")
    source = parser.add_mutually_exclusive_group().add_argument
    source("--base-url", help="of a server that needs no key")
    source("--folder", type=Path, help="write each request to this new folder, and wait for the reply there")
    add("--steps", type=int, default=20, metavar="N", help="the most requests for one job (default: 20)")
    add("--save", type=Path, metavar="FILE", help="write the figures as JSON")
    add("--transcripts", type=Path, metavar="FOLDER", help="default: a new temporary folder")
    options = parser.parse_args(arguments)
    known = names(options.split)
    options.jobs = list(dict.fromkeys(options.jobs or known))
    if not set(options.jobs) <= set(known):
        parser.error(f"--jobs takes any of {', '.join(known)}")
    if options.steps < 1:
        parser.error("--steps must be 1 or more")
    outputs = [path.resolve() for path in (options.save, options.transcripts) if path]
    if options.folder and any(path.is_relative_to(options.folder.resolve()) for path in outputs):
        parser.error("--save and --transcripts must be outside --folder, which the model can read")
    return options


def write_transcript(path, conversation, outcome):
    """The conversation as text to read, and beside it the exact requests."""
    parts, before = [], None
    for step, body in enumerate(conversation.requests, 1):
        parts.append(f"===== request {step}\n{render(body, before)}")
        before = body
    parts += [f"===== answer\n{outcome['answer']}", "===== faults", *(outcome["faults"] or ["none"])]
    path.with_suffix(".txt").write_text("\n".join(parts) + "\n", encoding="utf-8")
    path.with_suffix(".json").write_text(json.dumps(outcome | {"requests": conversation.requests}))


async def outcomes(options, python, urls, home):
    """Each job's outcome as it ends."""
    plan = {"system": options.system, "split": options.split, "urls": urls, "steps": options.steps}
    command = [python, "-m", "evals.jobs.worker", json.dumps(plan)]
    worker = await asyncio.create_subprocess_exec(
        *command, stdin=PIPE, stdout=PIPE, cwd=home, env=environments.variables(home), limit=2**28
    )
    try:
        for _ in urls:
            if not (line := await worker.stdout.readline()):
                raise UsageError(f"The process of {options.system} ended before its jobs did.")
            yield json.loads(line)
    finally:
        worker.stdin.close()
        await worker.wait()


async def score(options, python, back_end):
    conversations = {name: Conversation(number) for number, name in enumerate(options.jobs, 1)}
    rows = {}
    with tempfile.TemporaryDirectory() as home, back_end.running():
        async with (
            serve(conversations, back_end, options.steps) as urls,
            contextlib.aclosing(outcomes(options, python, urls, home)) as ending,
        ):
            async for outcome in ending:
                name = outcome["job"]
                conversation = conversations[name]
                back_end.end(conversation)
                write_transcript(options.transcripts / name, conversation, outcome)
                if conversation.failure:
                    raise conversation.failure
                rows[name] = {"right": not outcome["faults"]} | conversation.figures()
                verdict = "right" if rows[name]["right"] else "wrong"
                if outcome["answer"] is None:
                    verdict += f" ({outcome['faults'][0].splitlines()[-1][:200]})"
                print(f"[{len(rows)}/{len(urls)}] {name}: {verdict}", file=sys.stderr, flush=True)
    return {name: rows[name] for name in options.jobs}


def run_jobs(arguments):
    options = parse(arguments)
    if options.save:
        options.save.parent.mkdir(parents=True, exist_ok=True)
    environment = SYSTEMS[options.system].environment
    python = environments.python(environment) if environment else sys.executable
    if options.folder:
        back_end = FolderBackEnd(options.folder, len(options.jobs))
    else:
        back_end = ModelBackEnd(make_model(options.model, options.base_url))
    options.transcripts = options.transcripts or Path(tempfile.mkdtemp(prefix="byref-transcripts-"))
    options.transcripts.mkdir(parents=True, exist_ok=True)
    print(f"Transcripts go to {options.transcripts}", file=sys.stderr, flush=True)

    rows = asyncio.run(score(options, python, back_end))
    run = {"suite": "jobs", "version": VERSION}
    run |= {key: getattr(options, key) for key in ("split", "system", "model", "steps")}
    run |= {"total": totals(rows.values()), "jobs": rows}
    print(table(run))
    if options.save:
        options.save.write_text(json.dumps(run, indent=2) + "\n")
