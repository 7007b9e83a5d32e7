"""Checks a request's body against the request types of the vendor's own package."""

import collections.abc
import types
import typing
from functools import cache

import typing_extensions


@cache
def _fields(kind):
    return typing_extensions.get_type_hints(kind, include_extras=True)


def _mismatch(kind, value, at):
    """Where the value first fails to be of this type, or None. Unlike pydantic, this checks iterables too."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Required, typing.NotRequired, typing.Annotated):
        return _mismatch(arguments[0], value, at)
    if origin in (typing.Union, types.UnionType):
        faults = [_mismatch(member, value, at) for member in arguments]
        return max(faults, key=len) if all(faults) else None
    if origin in (typing.Literal, typing_extensions.Literal):
        return None if value in arguments else at
    if typing_extensions.is_typeddict(kind) and isinstance(value, dict):
        fields = _fields(kind)
        required = {name for name, field in fields.items() if typing.get_origin(field) is typing.Required}
        if wrong := (value.keys() - fields.keys()) | (required - value.keys()):
            return f"{at} {wrong}"
        return next(filter(None, (_mismatch(fields[k], v, f"{at}.{k}") for k, v in value.items())), None)
    if origin in (dict, collections.abc.Mapping):
        return None if isinstance(value, dict) else at
    if origin is not None and isinstance(value, list):
        return next(
            filter(None, (_mismatch(arguments[0], v, f"{at}[{n}]") for n, v in enumerate(value))), None
        )
    return None if kind in (object, typing.Any, type(value)) or (kind is float and type(value) is int) else at


def check_request(protocol, body):
    if protocol == "gemini":
        return _check_gemini(body)
    if protocol == "openai-chat":
        from openai.types.chat import completion_create_params as module
    elif protocol == "openai-responses":
        from openai.types.responses import response_create_params as module
    elif "block_binding" in body.get("thinking", ()):
        from anthropic.types.beta import message_create_params as module
    else:
        from anthropic.types import message_create_params as module
    ending = "ParamsStreaming" if body.get("stream") else "ParamsNonStreaming"
    (kind,) = (value for name, value in vars(module).items() if name.endswith(ending))
    fault = _mismatch(kind, body, "body")
    assert not fault, f"{fault} does not fit {kind.__name__}"
    return None


def _check_gemini(body):
    import json

    from google.genai import types as genai

    rest = dict(body)
    contents, config = rest.pop("contents"), rest.pop("generationConfig", {})
    for content in contents:
        genai.Content.model_validate_json(json.dumps(content))
    genai.GenerateContentConfig.model_validate_json(json.dumps(rest | config))
