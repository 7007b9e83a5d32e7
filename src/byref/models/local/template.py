"""A model's chat template: renders prompts, and shows how the model writes its calls."""

import json
import re
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, NoReturn, Self

from jinja2 import TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from byref.errors import RequestError, UsageError
from byref.messages import Message
from byref.values.jsonform import encodable, to_json


class CallFormat(NamedTuple):
    """A reply with two calls reads: opening NAME middle ARGUMENTS between NAME middle ARGUMENTS closing."""

    opening: str
    middle: str
    between: str
    closing: str


# For a template that tells the model to call in this way, and has no form of its own for earlier calls.
_TAGGED_CALLS = CallFormat(
    '<tool_call>\n{"name": "',
    '", "arguments": ',
    '}\n</tool_call>\n<tool_call>\n{"name": "',
    "}\n</tool_call>",
)
# A model whose calls byref cannot follow is shown a convention with these tags. They start no turn.
_CONVENTION_TAGS = ("<tool_call>", "</tool_call>", "<tools>", "</tools>")

_QUESTION: Message = {"role": "user", "content": "sample question"}
_ARGUMENTS = {"sample_key": 1}
_PARAMETERS = {"type": "object", "properties": {"sample_key": {"type": "integer", "description": ""}}}
_TOOL = {
    "type": "function",
    "function": {"name": "sample_tool", "description": "A sample.", "parameters": _PARAMETERS},
}
_CALL = {"id": "sample001", "type": "function", "function": {"name": "sample_tool", "arguments": _ARGUMENTS}}


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)


def _tojson(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)  # Jinja's own sorts keys and escapes HTML


# A template is code from the model's publisher, hence the sandbox. The rest is what templates expect.
_JINJA = ImmutableSandboxedEnvironment(
    trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
)
_JINJA.filters["tojson"] = _tojson
_JINJA.globals.update(raise_exception=_refuse, strftime_now=lambda form: datetime.now().strftime(form))


class ChatTemplate:
    def __init__(self, source: str, variables: dict[str, str], tokens: dict[str, int]) -> None:
        self.source = source
        self.variables = variables
        self.tokens = tokens  # the tokenizer's added tokens, such as <|im_end|>
        marks = sorted((token for token in tokens if len(token.strip()) > 1), key=len, reverse=True)
        self.token_pattern = re.compile(f"({'|'.join(map(re.escape, marks)) or '(?!)'})")
        self._compiled = _JINJA.from_string(re.sub(r"\{%-?\s*(end)?generation\s*-?%\}", "", source))

    @classmethod
    def read(cls, folder: Path, name: str) -> Self:
        try:
            config = json.loads((folder / "tokenizer_config.json").read_bytes())
            added = json.loads((folder / "tokenizer.json").read_bytes())["added_tokens"]
            file = folder / "chat_template.jinja"
            source = file.read_text("utf-8") if file.exists() else config.get("chat_template")
            if isinstance(source, list):
                named = {entry["name"]: entry["template"] for entry in source}
                source = named.get("tool_use") or named.get("default")
            if not source:
                raise ValueError("it has none, so use the model's instruct or chat variant")
            variables = {
                key: token["content"] if isinstance(token, dict) else token
                for key in ("bos_token", "eos_token")
                if (token := config.get(key))
            }
            return cls(source, variables, {token["content"]: token["id"] for token in added})
        except (OSError, ValueError, KeyError, TemplateError) as error:
            raise UsageError(f"Cannot read the chat template of {name}: {error}") from None

    def write(self, folder: Path) -> None:
        (folder / "chat_template.jinja").write_text(self.source, "utf-8")

    def inert(self, value: Any) -> Any:
        """Break each control token in text with a zero-width space, so that no text can start a turn."""
        if isinstance(value, str):
            return self.token_pattern.sub(self._broken, encodable(value))
        if isinstance(value, dict):
            return {self.inert(key): self.inert(item) for key, item in value.items()}
        return [self.inert(item) for item in value] if isinstance(value, list) else value

    def _broken(self, found: re.Match[str]) -> str:
        token = found[0]
        return token if token in _CONVENTION_TAGS and not self.call_format else f"{token[0]}\u200b{token[1:]}"

    def render(self, messages: list[Message], tools: list[Any] | None = None) -> str:
        """The prompt for the model's next reply."""
        messages = self.inert(messages)
        if self.call_format is _TAGGED_CALLS:
            messages = list(map(_with_calls_in_text, messages))
        return self._render(messages, self.inert(tools), reply=True)

    def _render(self, messages: list[Message], tools: list[Any] | None, *, reply: bool) -> str:
        try:
            return self._compiled.render(
                messages=messages,
                tools=tools or None,
                add_generation_prompt=reply,
                enable_thinking=False,
                **self.variables,
            )
        except (TemplateError, TypeError) as error:
            raise RequestError(f"The model's chat template refused the messages: {error}") from None

    @cached_property
    def call_format(self) -> CallFormat | None:
        """Read off a rendered sample. None unless the template knows tools and writes arguments as JSON."""
        for count in (2, 1):  # some templates refuse parallel calls
            try:
                prompt = self._render([_QUESTION], [_TOOL], reply=True)
                calls = {"role": "assistant", "content": "", "tool_calls": [_CALL] * count}
                whole = self._render([_QUESTION, calls], [_TOOL], reply=False)
            except RequestError:
                continue
            if "sample_tool" not in prompt:
                return None
            # Compared from the question on, since some templates move the tools about.
            reply = whole.rpartition(_QUESTION["content"])[2]
            cue = prompt.rpartition(_QUESTION["content"])[2]
            parts = re.split(f"(sample_tool|{re.escape(to_json(_ARGUMENTS))})", reply.removeprefix(cue))
            written = parts[1::2] == ["sample_tool", to_json(_ARGUMENTS)] * count
            if written and parts[0].strip() and reply.startswith(cue):
                # The turn's last token ends generation, so it is no part of the grammar.
                *closing, last = self.token_pattern.split(parts[-1].rstrip())
                ending = "".join(closing[:-1]) if closing and not last else parts[-1].rstrip()
                return CallFormat(parts[0], parts[2], parts[4] if count == 2 else "", ending)
            if len(parts) == 1 and _TAGGED_CALLS.opening.removesuffix('"') in prompt:
                return _TAGGED_CALLS
        return None


def _with_calls_in_text(message: Message) -> Message:
    if not (calls := message.get("tool_calls")):
        return message
    opening, middle, between, closing = _TAGGED_CALLS
    written = [call["function"]["name"] + middle + to_json(call["function"]["arguments"]) for call in calls]
    return {
        "role": message["role"],
        "content": message["content"] + opening + between.join(written) + closing,
    }
