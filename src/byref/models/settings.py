"""The settings of a request, under one spelling for all protocols."""

from collections.abc import Callable, Mapping
from typing import Any, Literal, TypedDict, get_args

from byref.errors import UsageError

ReasoningEffort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]


class Settings(TypedDict, total=False):
    """How a model writes its reply. A setting that is left out, or is None, is not sent.

    A setting that the model's protocol lacks is a `UsageError`.
    """

    max_tokens: int | None
    """The most tokens that one reply may have, reasoning included."""
    temperature: float | None
    """How freely tokens are chosen; 0 takes the likeliest. Many reasoning models refuse it."""
    top_p: float | None
    """Choose only among the likeliest tokens that together have this probability."""
    top_k: int | None
    """Choose only among this many of the likeliest tokens."""
    presence_penalty: float | None
    """Makes a token less likely once it has appeared."""
    frequency_penalty: float | None
    """Makes a token less likely each time that it appears."""
    seed: int | None
    """Makes the choice of tokens repeatable, as far as the provider can."""
    stop: str | list[str] | tuple[str, ...] | None
    """The reply ends before any of these texts."""
    reasoning_effort: ReasoningEffort | None
    """How much the model reasons before it answers.

    A model that lacks the value gets the nearest that it takes, so "none" means the lowest effort where
    reasoning cannot be switched off.
    """
    text_calls: bool | None
    """Take `<tool_call>` tags in the reply's text for calls, if they name offered tools.

    By default byref logs a warning and runs nothing.
    """
    extra_body: Mapping[str, Any] | None
    """The provider's own fields, merged into the request at every depth.

    A value of None removes one of byref's fields, and `tools` are added to yours.
    """


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < float("inf")


def _is_texts(value: Any) -> bool:
    return isinstance(value, str | list | tuple) and all(isinstance(item, str) for item in value)


_NUMBER = ("a number", _is_number)
_COUNT = ("a whole number above 0", lambda value: type(value) is int and value > 0)
_EFFORTS = get_args(ReasoningEffort)

SETTINGS: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "max_tokens": _COUNT,
    "temperature": _NUMBER,
    "top_p": _NUMBER,
    "top_k": _COUNT,
    "presence_penalty": _NUMBER,
    "frequency_penalty": _NUMBER,
    "seed": ("a whole number", lambda value: type(value) is int),
    "stop": ("a string or a list of strings", _is_texts),
    "reasoning_effort": (f"one of {', '.join(_EFFORTS)}", _EFFORTS.__contains__),
    "text_calls": ("True or False", lambda value: type(value) is bool),
    "extra_body": ("a dict", lambda value: isinstance(value, Mapping)),
}

_OTHER_SPELLINGS = {
    "max_completion_tokens": "max_tokens",
    "max_output_tokens": "max_tokens",
    "stop_sequences": "stop",
    "temp": "temperature",
    "think": "reasoning_effort",
    "thinking": "reasoning_effort",
    "reasoning": "reasoning_effort",
    "api_base": "Model(base_url=...)",
    "extra_headers": "Model(headers=...)",
    "timeout_s": "Model(timeout=...)",
    "stream": "the method stream()",
    "tools": "Chat(tools=...) or model.bind_tools(...)",
} | {name: f"Model({name}=...)" for name in ("base_url", "api_key", "headers", "timeout", "max_retries")}


def check_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that are not None. Raises `UsageError` for an unknown name or a wrong value."""
    for name, value in settings.items():
        if name not in SETTINGS:
            raise UsageError(f"{name!r} is not a model setting. {_advice(name)}")
        expected, fits = SETTINGS[name]
        if value is not None and not fits(value):
            raise UsageError(f"{name} must be {expected}, not {value!r}.")
    return {
        name: [value] if name == "stop" and isinstance(value, str) else value
        for name, value in settings.items()
        if value is not None
    }


def _advice(name: str) -> str:
    from difflib import get_close_matches

    spellings = {known: known for known in SETTINGS} | _OTHER_SPELLINGS
    if close := get_close_matches(name, spellings, n=1, cutoff=0.75):
        return f"Did you mean {spellings[close[0]]}?"
    return f"The settings are {', '.join(SETTINGS)}. A provider's own fields go into extra_body."


def merged(base: Mapping[str, Any], changes: Mapping[str, Any], *, removes: bool = False) -> dict[str, Any]:
    """`base` with `changes` laid over it, at every depth. With `removes`, None takes a key out."""
    result = dict(base)
    for key, value in changes.items():
        if value is None and removes:
            result.pop(key, None)
        elif isinstance(value, Mapping) and isinstance(result.get(key), Mapping):
            result[key] = merged(result[key], value, removes=removes)
        else:
            result[key] = value
    return result
