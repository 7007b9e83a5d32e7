"""The tools that every contestant gets. Each result holds a mark that the scripted model checks."""

import json
import zlib


def mark(number):
    return f"done#{number}#"


def fingerprint(text):
    return zlib.crc32(text.encode())


def document(size):
    line = 'Row {}: the "quick" brown fox, 12.50, jumps over the lazy dog\n'
    return "".join(line.format(n) for n in range(size // 60 + 1))[:size]


def advance(step: int, note: str) -> str:
    """Carry out one step of the plan.

    Args:
        step: The number of the step.
        note: What the step is for.
    """
    return f"{mark(step)} {note}"


def report(step: int, note: str) -> str:
    """Carry out one step of the plan, and report on it at length.

    Args:
        step: The number of the step.
        note: What the step is for.
    """
    return f"{mark(step)} ".ljust(4000, "x")


def store(text: str) -> str:
    """Store a text.

    Args:
        text: The text.
    """
    return mark(fingerprint(text))


def fetch(size: int) -> str:
    """Fetch the document.

    Args:
        size: How many characters to fetch.
    """
    return document(size)


def flip(text: str) -> str:
    """Swap the letter case of a text.

    Args:
        text: The text.
    """
    return text.swapcase()


async def wait(seconds: float, note: str) -> str:
    """Read from a slow service.

    Args:
        seconds: How long the service takes.
        note: What is being read.
    """
    import asyncio

    await asyncio.sleep(seconds)
    return mark(round(seconds * 1000))


def ticket_tools():
    """The tools of a job that closes each ticket with no assignee, which is every other one."""
    closed = []

    async def list_tickets(count: int) -> list[dict]:
        """List the open tickets.

        Args:
            count: How many to list.
        """
        closed.clear()
        return [{"id": n, "title": f"Ticket {n}", "assignee": "Ada" if n % 2 else None} for n in range(count)]

    async def close_ticket(ticket_id: int) -> str:
        """Close one ticket.

        Args:
            ticket_id: The ticket's id.
        """
        closed.append(ticket_id)
        return "closed"

    async def post_message(text: str) -> str:
        """Tell the team.

        Args:
            text: The message.
        """
        return mark(fingerprint(f"{text} {sorted(closed)}"))

    return [list_tickets, close_ticket, post_message]


def _async_advance():
    async def step_forward(step: int, note: str) -> str:
        return advance(step, note)

    return _named(step_forward, "advance", advance.__doc__)


def _spare(number):
    def lookup(item: str, quantity: int, express: bool) -> str:
        """Look up the stock of an item in one warehouse.

        Args:
            item: The item's name.
            quantity: How many are wanted.
            express: Whether they are needed today.
        """
        return "in stock"

    return _named(lookup, f"lookup_{number}", lookup.__doc__)


def _named(function, name, doc):
    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return function


def toolbox(kind, count, awaited=False):
    """`count` functions: those that a script of this kind calls, and spare ones."""
    used = {
        "steps": [_async_advance() if awaited else advance],
        "text": [advance],
        "arguments": [store],
        "slow": [wait],
        "long": [report, store],
        "chain": [fetch, flip, store],
        "job": ticket_tools(),
    }[kind]
    return used + [_spare(number) for number in range(count - len(used))]


def schema(function):
    """What the author of a hand-written loop would type out for a function."""
    summary, _, arguments = function.__doc__.partition("Args:")
    notes = dict(line.strip().split(": ") for line in arguments.strip().splitlines())
    types = {int: "integer", float: "number", str: "string", bool: "boolean"}
    properties = {
        name: {"type": types[function.__annotations__[name]], "description": note}
        for name, note in notes.items()
    }
    parameters = {"type": "object", "properties": properties, "required": list(properties)}
    return {"name": function.__name__, "description": summary.strip(), "parameters": parameters}


def run_calls(functions, calls):
    """For hand-written loops: the tool messages that answer calls in the Chat Completions shape."""
    return [_tool_message(call, _start(functions, call)) for call in calls]


async def await_calls(functions, calls):
    """The same for async functions, side by side."""
    import asyncio

    return list(map(_tool_message, calls, await asyncio.gather(*(_start(functions, call) for call in calls))))


def _start(functions, call):
    return functions[call["function"]["name"]](**json.loads(call["function"]["arguments"]))


def _tool_message(call, content):
    return {"role": "tool", "tool_call_id": call["id"], "content": content}
