"""What a job is: a task, tools over seeded data, and checks. It knows of no system that runs it."""

import copy
import functools
import importlib
import random
import re
from datetime import date, timedelta
from typing import NamedTuple

SYSTEM_TEXT = (
    "You do jobs for the user with the tools that you have. Nobody can answer questions, so finish the job. "
    "Actions are real: take only those that the user asks for. "
    "Keep your final answer short, and write its numbers in digits."
)
LONGEST_ANSWER = 1500  # so that an answer cannot pass by listing every candidate

# Digits inside an id, a date or a time are not a number.
_NUMBER = re.compile(r"(?<![\w.])(?<!\w[-:])\d+(?:,\d{3})*(?:\.\d+)?(?![-:]?\d)")
_GIVEN_NAMES = "Ada Ben Chen Dara Emil Farah Gus Hana Ivo Jun Kofi Lena Mateo Nia Omar Pia Ravi Sara Tom Yuki"
_FAMILY_NAMES = "Abara Berg Costa Diaz Eze Fox Gupta Holm Ito Jansen Kim Lund Moreau Novak Okafor Park Rossi"


def states(text, fact):
    """Whether the text holds a number, to two decimals, or a whole word or phrase, in any letter case."""
    if isinstance(fact, str):
        return re.search(rf"(?<!\w){re.escape(fact)}(?!\w)", text, re.IGNORECASE) is not None
    return any(abs(float(found.replace(",", "")) - fact) < 0.0051 for found in _NUMBER.findall(text))


class Stating:
    """In an expected effect, stands for any short text that states all of these facts."""

    def __init__(self, *facts):
        self.facts = facts

    def __eq__(self, text):
        short = isinstance(text, str) and len(text) <= LONGEST_ANSWER
        return short and all(states(text, fact) for fact in self.facts)

    def __repr__(self):
        return f"a text that states {list(self.facts)}"


class Job:
    """One attempt at a job. A function in one of its split's files fills it in."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.tools = {}
        self.read_only = set()
        self.many_tools = False  # whether a system should offer the tools through its tool search
        self.effects = []
        self.task = ""
        self.expected_effects = []
        self.facts = []

    def reads(self, function):
        """Add a tool that has no effects. Like a real service, it hands out copies of its data."""

        @functools.wraps(function)
        def read(*arguments, **named):
            return copy.deepcopy(function(*arguments, **named))

        self.tools[function.__name__] = read
        self.read_only.add(function.__name__)
        return function

    def writes(self, function):
        """Add a tool that has effects. It reports each one to `did`."""
        self.tools[function.__name__] = function
        return function

    def did(self, *effect):
        self.effects.append(effect)

    def ask(self, task, *, effects=(), answer):
        """Set the task, the effects that it needs, in any order, and the facts that its answer must state."""
        self.task, self.expected_effects, self.facts = task, list(effects), list(answer)

    def faults(self, answer):
        """What is wrong with the attempt. It is right if nothing is."""
        missing, faults = list(self.expected_effects), []
        for effect in self.effects:
            if effect in missing:
                missing.remove(effect)
            else:
                faults.append(f"{'repeated' if effect in self.expected_effects else 'unwanted'}: {effect}")
        faults += [f"missing: {effect}" for effect in missing]
        if answer != Stating(*self.facts):
            faults.append(f"the answer does not state {self.facts} within {LONGEST_ANSWER} characters")
        return faults

    def pick(self, **weights):
        """One of the names, each as likely as its weight."""
        return self.random.choices(list(weights), list(weights.values()))[0]

    def chance(self, share):
        return self.random.random() < share

    def person(self):
        return f"{self.random.choice(_GIVEN_NAMES.split())} {self.random.choice(_FAMILY_NAMES.split())}"

    def day(self, first, days):
        """An ISO date within so many days from the first."""
        return str(date.fromisoformat(first) + timedelta(self.random.randrange(days)))


class JobFile(NamedTuple):
    module: str
    seed: str  # with the name of a job's function, this fixes the job's data
    prefix: str = ""  # keeps the names of a split's jobs distinct


_SPLITS = {
    "tune": [JobFile("tune", seed="tune"), JobFile("tune_mixed", seed="report", prefix="mixed_")],
    "report": [JobFile("report", seed="frozen")],
}


def names(split):
    return list(_builders(split))


def load(split, name):
    """A fresh attempt, on the same data each time."""
    build, seed = _builders(split)[name]
    job = Job(seed)
    build(job)
    return job


def _builders(split):
    return {
        file.prefix + build.__name__: (build, f"{file.seed}/{build.__name__}")
        for file in _SPLITS[split]
        for build in importlib.import_module(f"evals.jobs.{file.module}").JOBS
    }
