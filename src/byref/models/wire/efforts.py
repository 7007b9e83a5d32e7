"""The values of `reasoning_effort` that each model takes, mostly learnt from pydantic-ai's profiles."""

import re
from collections.abc import Container
from functools import lru_cache
from typing import get_args

from byref.models.settings import ReasoningEffort

_SCALE: tuple[str, ...] = get_args(ReasoningEffort)

# The first pattern that is found in a model's name applies. Any other model is sent what the user gave.
_EFFORTS = (
    (r"claude-(\d|[a-z]+-4[-.][0-5](?!\d)|[a-z]+-4(-20\d+)?$)", "none minimal low medium high xhigh max"),
    (r"claude-[a-z]+-4[-.]6", "none low medium high max"),
    (
        r"claude-(haiku|[a-z]+-4|sonnet-5[-.]5|(opus|sonnet)-5(?![-.]\d(?!\d)))",
        "none low medium high xhigh max",
    ),
    (r"claude-", "low medium high xhigh max"),
    (r"gemini-2\.5-pro", "minimal low medium high"),
    (r"gemini-[12]", "none minimal low medium high"),
    (r"gemini-3-pro-preview", "low high"),
    (r"gemini-helium", "minimal low medium high xhigh"),
    (r"gemini-4-(hydrogen|neon)", "low medium high xhigh"),
    (r"gemini-.*lite-image|gemini-nano-banana-3", "minimal high"),
    (r"gemini-(.*-(lite|image)|3(\.5)?-flash|nano)", "minimal low medium high"),
    (r"gemini-|gpt-oss|^o[134]\b", "low medium high"),
    (r"^gpt-5-pro", "high"),
    (r"^gpt-5(-|$)", "minimal low medium high"),
    (r"^gpt-(6\.[1-9]-sol|.*-astra)", "low medium high xhigh max"),
    (r"^gpt-(5\.6|6)", "none low medium high xhigh max"),
    (r"^mistral-(small|medium)", "none high"),
)


@lru_cache(maxsize=256)
def _efforts_of(model: str) -> tuple[str, ...]:
    return next((tuple(names.split()) for pattern, names in _EFFORTS if re.search(pattern, model)), _SCALE)


def nearest_effort(wanted: str, model: str, refused: Container[str]) -> str | None:
    """The nearest effort that the model takes, and of two the higher. None if it has refused them all.

    Reasoning is switched off only for someone who asked for that.
    """
    efforts = [e for e in reversed(_efforts_of(model)) if e not in refused and (e != "none" or e == wanted)]
    return min(efforts, key=lambda effort: abs(_SCALE.index(effort) - _SCALE.index(wanted)), default=None)
