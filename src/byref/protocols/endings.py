"""What each protocol's reasons for ending a reply mean for the reply's calls."""

import re
from typing import Literal, cast

ModelEnding = Literal["stop", "length", "refusal", "aborted"]
Ending = ModelEnding | Literal["failed"]
"""Calls may run only after "stop". "aborted" is the model's fault, and "failed" is the server's."""

CUT_OFF = (
    "This call did not run: the reply was cut off at the output token limit (max_tokens). "
    "Try again with fewer calls or shorter arguments."
)

# Servers pass their upstream's reasons on, such as "function_call_filter: MALFORMED_FUNCTION_CALL".
_CHAT_ENDINGS = (  # compiled at first use, since ordinary replies never need it
    r"(?P<aborted>malformed|unexpected_tool|function_call_filter)|(?P<failed>error|abort|cancel|insufficient)"
    r"|(?P<length>length|max_\w*tokens|context_window)"
    r"|(?P<refusal>content_filter|refusal|safety|sensitive|recitation|guardrail|prohibited)"
)
_ANTHROPIC_ENDINGS: dict[str, ModelEnding] = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "server_timeout": "length",
    "pause_turn": "length",  # A `Model` continues these two, and Gemini's CONTINUATION.
    "compaction": "length",
    "refusal": "refusal",
    "schema_enforcement_failed": "aborted",
}
_GEMINI_ENDINGS: dict[str, ModelEnding] = {"STOP": "stop", "MAX_TOKENS": "length", "CONTINUATION": "length"}
_GEMINI_FILTERS = (
    "SAFETY",
    "RECITATION",
    "BLOCKLIST",
    "PROHIBITED_CONTENT",
    "SPII",
    "LANGUAGE",
    "MODEL_ARMOR",
    "ESCALATION",
)


def chat_ending(finish_reason: str) -> Ending:
    found = finish_reason not in ("stop", "tool_calls") and re.search(_CHAT_ENDINGS, finish_reason, re.I)
    return cast(Ending, found.lastgroup) if found else "stop"


def responses_ending(incomplete_reason: str | None) -> Literal["length", "refusal"]:
    """The ending of a response whose status is "incomplete"."""
    return "refusal" if incomplete_reason == "content_filter" else "length"


def anthropic_ending(stop_reason: str) -> ModelEnding:
    return _ANTHROPIC_ENDINGS.get(stop_reason, "stop")


def gemini_ending(finish_reason: str | None) -> ModelEnding | None:
    """None while the reply goes on. Gemini keeps adding reasons, and the new ones have all been faults."""
    if not finish_reason or finish_reason == "FINISH_REASON_UNSPECIFIED":
        return None
    reason = finish_reason.removeprefix("IMAGE_")
    return "refusal" if reason in _GEMINI_FILTERS else _GEMINI_ENDINGS.get(reason, "aborted")
