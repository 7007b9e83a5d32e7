"""A help desk's tools as a file, and `byref test` in the test's own process."""

from pathlib import Path

from click.testing import CliRunner

from byref import run_chat
from byref.cli.test import command
from byref.testing import ScriptedModel, call, forbid_requests, use_model
from support.cli import put

TOOLS = """
import os
from byref import tool

def log(*words):
    with open("log", "a") as file:
        print(*words, file=file)

@tool(read_only=True)
def tickets(count: int = 3):
    changed = int(os.environ.get("CHANGED_FROM", count))
    notes = [f"note {n + 1000 * (changed <= n < count - 5)}" for n in range(count)]
    return [{"id": n, "owner": "ann", "note": note} for n, note in enumerate(notes)]

@tool(read_only=True)
def size(value): return len(value)

@tool
def close(ticket_id: int, reason: str = "done"):
    log("close", ticket_id)
    if ticket_id == 404:
        raise ValueError("No such ticket.")
    return {"receipt": 700 + ticket_id + int(os.environ.get("SHIFT", 0))}

@tool
def post(text: str):
    log("post", text)
    return "posted"

@tool(approve=True)
def refund(amount: float):
    log("refund", amount)
    return "refunded"
"""
START = "comment: @{ tools.py | tools }\nsystem: Work the desk.\nuser: Go.\n"


def close(ticket_id, **more):
    return call("close", ticket_id=ticket_id, **more)


def close_each(*ids):
    return call("call_each", tool="close", arguments=[{"ticket_id": each} for each in ids])


def record(*turns, start=START, answer="Done.", **options):
    """Write my.chat, or go on with it if `user` is given."""
    put("tools.py", TOOLS)
    if "user" not in options:
        put("my.chat", start)
    options.setdefault("approve", lambda call: True)
    run_chat("my.chat", model=ScriptedModel([*turns, answer]), save=True, **options)
    put("log", "")


def add(text):
    put("my.chat", Path("my.chat").read_text() + text)


def invoke(*arguments):
    with forbid_requests("--base-url" not in arguments):
        return CliRunner().invoke(command, ["my.chat", *arguments], catch_exceptions=False)


def check(*arguments):
    result = invoke(*arguments)
    return result.exit_code, result.output


def ask(turns, *arguments):
    """`byref test --model` with a model that plays these turns. No effect may run."""
    model = turns if isinstance(turns, ScriptedModel) else ScriptedModel(turns)
    with use_model(model):
        outcome = check("--model", "m", "--no-record", *arguments)
    assert not Path("log").exists() or not Path("log").read_text()
    return outcome
