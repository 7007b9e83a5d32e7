"""Reads the states of byref 0.1, which had no explicit status for a call."""

from typing import Any

from byref.messages import ToolCall


def upgraded(state: dict[str, Any]) -> dict[str, Any]:
    """A state of version 1 in the shape of version 2. Damage shows as any of Python's usual errors."""
    return (
        state | upgraded_round(state.get("round")) | {"missing": upgraded_missing(state.get("missing", {}))}
    )


def upgraded_missing(missing: dict[str, str]) -> dict[str, str]:
    """Version 1 stored its advice with each cause."""
    return {name: cause.removesuffix(". Call the tool again") for name, cause in missing.items()}


def upgraded_round(round_: dict[str, Any] | None) -> dict[str, Any]:
    """The fields `reply` and `round`."""
    if round_ is None:
        return {"reply": None, "round": None}
    pairs = zip(round_["message"]["tool_calls"], round_["calls"], strict=True)
    calls = [_record(ToolCall.from_dict(call), stored) for call, stored in pairs]
    return {"reply": round_["message"], "round": {"calls": calls}}


def _record(call: ToolCall, stored: dict[str, Any]) -> dict[str, Any]:
    if stored.get("content") is not None:
        status = stored.get("failure") or "done"
    elif stored.get("started"):
        status = "running"
    elif stored.get("held"):
        status = "approved" if stored.get("approved") else "held"
    else:
        status = "waiting"
    return {
        "id": call.id,
        "name": call.name,
        "arguments": call.arguments,
        "problem": stored.get("problem"),
        "ref": stored.get("ref"),
        "status": status,
        "stored_arguments": stored.get("arguments") if status in ("held", "approved") else None,
        "content": stored.get("content") or "",
        "exact": stored.get("form"),
    }
