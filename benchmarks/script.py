"""What the scripted model says, and the checks that every contestant did the same work.

The script travels in the user's message, so the server keeps no state. A request that lacks a tool, a
message of the history or a right result is refused, and the benchmark stops.
"""

import json
import re
from collections import Counter
from dataclasses import astuple, dataclass
from functools import cache

from benchmarks.tools import document, fingerprint, mark, toolbox

DELTA_SIZE = 4  # characters, about one token
SLOW_CALLS = (1.6, 1.1, 0.6, 0.1)
SLOW_CALL_DELTAS = 30
CHAIN_LENGTH = 5
JOB_CODE = {  # the two ways in which a code mode's script can make the calls
    "loop": "done = [await close_ticket(ticket_id=each) for each in ids]",
    "gather": "import asyncio\ndone = await asyncio.gather(*[close_ticket(ticket_id=each) for each in ids])",
}


class WrongWork(Exception):
    """A contestant did not do what the others did."""


@dataclass(frozen=True)
class Turn:
    """One reply: the deltas of its text, or a (name, deltas of the arguments) for each call."""

    text: tuple[str, ...] = ()
    calls: tuple[tuple[str, tuple[str, ...]], ...] = ()
    number: int = 0


@dataclass(frozen=True)
class Script:
    """One conversation.

    `count` is steps for "steps" and "long", deltas for "text" and "arguments", characters for "chain", and
    calls of one tool for "job".
    """

    kind: str
    count: int
    tools: int = 20
    history: int = 0
    latency: float = 0.0  # seconds before each reply
    pace: float = 0.0  # seconds between deltas; 0 sends them in one burst
    passing: str = "value"  # how results are handed on: by "value", "id" or "name", or in a key of JOB_CODE

    @property
    def prompt(self):
        return f"Follow the script ({' '.join(map(str, astuple(self)))})."

    @classmethod
    def found_in(cls, body):
        start = body.find(b"Follow the script (")
        if start < 0:
            raise WrongWork("the user's message is missing")
        words = body[start + 19 : body.index(b")", start)].decode().split()
        return cls(words[0], *map(int, words[1:4]), *map(float, words[4:6]), words[6])

    @property
    def messages(self):
        text = "An earlier message, number {}. " + "It is about as long as a sentence or two of a chat. " * 3
        return [
            {"role": ("user", "assistant")[n % 2], "content": text.format(n)} for n in range(self.history)
        ]

    @property
    def answer(self):
        return _words(self.count if self.kind == "text" else 18)

    @property
    def requests(self):
        if self.kind == "chain":
            return 2 if self.passing == "name" else CHAIN_LENGTH + 1
        return {"text": 1, "steps": self.count + 1, "long": self.count + 2}.get(self.kind, 2)

    @property
    def earliest_end(self):
        """For "slow": the seconds that a run takes if each call starts with its last delta."""
        ends = (self.pace * SLOW_CALL_DELTAS * n + seconds for n, seconds in enumerate(SLOW_CALLS, 1))
        return 2 * self.latency + max(ends) + self.pace * len(self.answer.text)

    def reply(self, body):
        """The turn that answers this request."""
        for summary, count in _summaries(self.kind, self.tools).items():
            _expect(f"tools described as {summary!r}", body.count(summary), count)
        _expect("earlier messages", body.count(b"An earlier message"), self.history)
        return getattr(self, f"_{self.kind}")(body, _last_mark(body))

    def _text(self, body, last):
        return self.answer

    def _steps(self, body, last):
        done = last or 0
        _expect("results", body.count(b"done#"), done)
        if done == self.count:
            return self.answer
        return _turn(done, ("advance", {"step": done + 1, "note": "keep going"}))

    def _arguments(self, body, last):
        turn, expected = _long_arguments(self.count)
        if last is None:
            return turn
        _expect("fingerprint", last, expected)
        return self.answer

    def _slow(self, body, last):
        durations = [seconds if self.pace else 0 for seconds in SLOW_CALLS]
        if last is not None:
            marks = [int(number) for number in re.findall(rb"done#(\d+)#", body)]
            _expect("results", sorted(marks), sorted(round(seconds * 1000) for seconds in durations))
            return self.answer
        texts = (json.dumps({"seconds": seconds, "note": "x" * 120}) for seconds in durations)
        return Turn(calls=tuple(("wait", _split(text, SLOW_CALL_DELTAS)) for text in texts))

    def _long(self, body, last):
        done = last or 0
        if done < self.count:
            return _turn(done, ("report", {"step": done + 1, "note": "keep going"}))
        if done == self.count:
            return _turn(done, ("store", {"text": "$`r1`"}))
        _expect("first result", last, fingerprint(f"{mark(1)} ".ljust(4000, "x")))
        return self.answer

    def _chain(self, body, last):
        if last is not None:
            _expect("fingerprint", last, fingerprint(document(self.count).swapcase()))
            return self.answer
        names = ["fetch", *["flip"] * (CHAIN_LENGTH - 2), "store"]
        first = ("fetch", {"size": self.count})
        if self.passing == "name":
            return _turn(0, first, *((name, {"text": f"$`r{n}`"}) for n, name in enumerate(names) if n))
        results = [message for message in json.loads(body)["messages"] if message["role"] == "tool"]
        if not results:
            return _turn(0, first)
        text = f"$`{results[-1]['tool_call_id']}`" if self.passing == "id" else results[-1]["content"]
        return _turn(len(results), (names[len(results)], {"text": text}))

    def _job(self, body, last):
        listed = 2 * self.count
        if last is not None:
            _expect("fingerprint", last, fingerprint(f"Closed {self.count}. {list(range(0, listed, 2))}"))
            return self.answer
        if self.passing == "name":
            return _turn(
                0,
                ("list_tickets", {"count": listed}),
                ("compute", {"code": "[{'ticket_id': t['id']} for t in r1 if t['assignee'] is None]"}),
                ("call_each", {"tool": "close_ticket", "arguments": "$`r2`"}),
                ("compute", {"code": "f\"Closed {len(r3['done'])}.\""}),
                ("post_message", {"text": "$`r4`"}),
            )
        lines = (
            f"ids = [t['id'] for t in await list_tickets(count={listed}) if t['assignee'] is None]",
            JOB_CODE[self.passing],
            "await post_message(text=f'Closed {len(done)}.')",
        )
        return _turn(0, ("run_code", {"code": "\n".join(lines)}))


def _expect(what, found, expected):
    if found != expected:
        raise WrongWork(f"{what}: expected {expected}, found {found}")


@cache
def _summaries(kind, count):
    return Counter(function.__doc__.splitlines()[0].encode() for function in toolbox(kind, count))


def _last_mark(body):
    start = body.rfind(b"done#")
    return None if start < 0 else int(body[start + 5 : body.index(b"#", start + 5)])


def _split(text, count):
    return tuple(text[len(text) * n // count : len(text) * (n + 1) // count] for n in range(count))


def _turn(number, *calls):
    return Turn(calls=tuple((name, _split(json.dumps(args), 8)) for name, args in calls), number=number)


@cache
def _words(count):
    return Turn(text=tuple(f"{' ' if n else 'A'}w{n % 100:02}" for n in range(count)))


@cache
def _long_arguments(count):
    text = document(count * DELTA_SIZE)
    return Turn(calls=(("store", _split(json.dumps({"text": text}), count)),)), fingerprint(text)
