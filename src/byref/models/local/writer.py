"""Has the model write one reply.

Calls are generated one at a time, each under a grammar of its own. So the grammar knows which results
exist by then and of what type, and stays small however many tools there are. The engine's prefix cache
makes each continuation cheap.
"""

import json
import secrets
from collections.abc import Callable, Iterable
from typing import Any

from byref.errors import RequestError, UsageError
from byref.messages import Chunk, Reply, ToolCall, ToolChoice, Usage
from byref.models.local import grammar, prompt
from byref.models.local.engine import Engine, Generated
from byref.models.local.template import CallFormat
from byref.models.request import Request
from byref.tools.tool import Tool

MAX_TOKENS = 2048
MAX_CALLS = 16  # in one reply; a small model can go on for ever
SETTINGS = ("max_tokens", "temperature", "top_p", "top_k", "min_p", "frequency_penalty", "presence_penalty")


def settings_of(request: Request) -> dict[str, Any]:
    given = {key: value for key, value in request.settings.items() if value is not None}
    if unknown := given.keys() - SETTINGS:
        raise UsageError(f"A local model has no setting {min(unknown)!r}. It has: {', '.join(SETTINGS)}.")
    for key, value in given.items():
        if not isinstance(value, int | float) or (key == "max_tokens" and value < 1):
            raise UsageError(f"{value!r} is no valid number for {key}.")
    greedy = {} if given.get("temperature") else {"top_k": 1, "temperature": 1.0}
    return {"max_tokens": MAX_TOKENS, **given, **greedy}


class _CutOff(Exception):
    """The reply has used up its tokens, or the context."""


class Writer:
    def __init__(self, engine: Engine, request: Request, emit: Callable[[Chunk], None]) -> None:
        self.engine, self.request, self.emit = engine, request, emit
        self.template = engine.template
        self.settings = settings_of(request)
        self.choice = request.tool_choice or ToolChoice()
        self.prompt = prompt.render(request, self.template)
        self.kinds = grammar.kinds_held(request.references.values) if request.references else {}
        if self.choice.name:
            self.tools = [tool for tool in request.tools if tool.name == self.choice.name]
        else:
            self.tools = [] if self.choice.type == "none" else prompt.offered(request, self.template)
        self.text = ""
        self.calls: list[ToolCall] = []
        self.input_tokens = self.output_tokens = 0

    def write(self) -> Reply:
        try:
            while (tool := self._start()) and not self._calls(tool):
                self.tools.remove(tool)
            reason = "tool_calls" if self.calls else "stop"
        except _CutOff:
            reason = "length"
        usage = Usage(self.input_tokens, self.output_tokens, requests=1)
        identity = f"local_{secrets.token_hex(8)}"
        return Reply(
            text=self.text,
            tool_calls=self.calls,
            finish_reason=reason,
            usage=usage,
            id=identity,
            model=self.engine.name,
        )

    def _name(self, position: int) -> str | None:
        references = self.request.references
        return f"r{references.next_number + position}" if references else None

    def _format(self) -> CallFormat:
        """How the next call is written."""
        position = len(self.calls)
        return self.template.call_format or prompt.convention(self._name(position), self._name(position + 1))

    def _heads(self, kinds: grammar.Kinds) -> dict[str, Tool]:
        # The space after the middle belongs to the token that starts the arguments.
        middle = self._format().middle.rstrip(" ")
        return {tool.name + middle: tool for tool in self.tools if grammar.can_call(tool, kinds)}

    def _spellings(self, text: str) -> set[str]:
        """The engine leaves control tokens out of its output, though not every added token is one."""
        return {text, self.template.token_pattern.sub("", text)}

    def _generate(
        self, written: str, rules: str | None, on_text: Callable[[str], None] | None = None
    ) -> Generated:
        left = self.settings["max_tokens"] - self.output_tokens
        if left < 1:
            raise _CutOff
        generated = self.engine.generate(
            self.prompt + written, rules, self.settings | {"max_tokens": left}, on_text
        )
        self.input_tokens = self.input_tokens or generated.input_tokens
        self.output_tokens += generated.output_tokens
        return generated

    def _start(self) -> Tool | None:
        """Stream the reply's text, and return the tool of its first call, if it makes one."""
        form, heads, said = self._format(), self._heads(self.kinds), self.text
        forced = self.choice.type in ("required", "function")
        if forced and not heads:
            raise RequestError("A call is required, but no tool can be called with the values at hand.")
        if heads:
            rules: str | None = grammar.start_grammar(form.opening, heads, self.template, text=not forced)
        else:
            rules = grammar.text_grammar(form.opening, self.template) if self.request.tools else None
        endings = {
            shown: tool for head, tool in heads.items() for shown in self._spellings(form.opening + head)
        }

        def show(text: str) -> None:
            if delta := text[len(self.text) - len(said) :]:
                self.text += delta
                self.emit(Chunk(delta))

        generated = self._generate(
            self.template.inert(said), rules, lambda text: show(_before(text, endings))
        )
        if generated.cut_off:
            raise _CutOff
        ending = max((ending for ending in endings if generated.text.endswith(ending)), key=len, default="")
        show(generated.text.removesuffix(ending))
        return endings.get(ending)

    def _calls(self, first: Tool) -> bool:
        """Write calls until the model closes the list. False if it only began to repeat its last reply."""
        tool: Tool | None = first
        written = self.template.inert(self.text) + self._format().opening
        limit = 1 if self.request.parallel_tool_calls is False else MAX_CALLS
        while tool:
            form, name = self._format(), self._name(len(self.calls))
            kinds = self.kinds | {name: grammar.kinds_returned(tool)} if name else self.kinds
            heads = self._heads(kinds) if form.between and len(self.calls) + 1 < limit else {}
            middle = form.middle.rstrip(" ")
            space = form.middle.removeprefix(middle)
            schema = grammar.arguments_schema(tool, self.kinds)
            rules = grammar.call_grammar(space, schema, form, heads, self.template)
            generated = self._generate(written + tool.name + middle, rules)
            if generated.cut_off:
                raise _CutOff
            text = generated.text.lstrip()
            arguments, end = json.JSONDecoder(strict=False).raw_decode(text)
            if not self.calls and self._repeats(tool, arguments):
                return False
            self.calls.append(ToolCall(f"call_{secrets.token_hex(6)}", tool.name, text[:end]))
            self.emit(Chunk(tool_calls=(self.calls[-1],)))
            written += tool.name + form.middle + self.template.inert(text[:end]) + form.between
            self.kinds = kinds
            tool = next(
                (t for head, t in heads.items() if text[end:] in self._spellings(form.between + head)), None
            )
        return True

    def _repeats(self, tool: Tool, arguments: dict[str, Any]) -> bool:
        """A model that was never trained on tool results tends to answer them with the same calls again."""
        if self.template.call_format or self.choice.type != "auto":
            return False
        last = next((message for message in reversed(self.request.messages) if message["role"] != "tool"), {})
        return any((call.name, earlier) == (tool.name, arguments) for call, earlier in prompt.calls_of(last))


def _before(text: str, endings: Iterable[str]) -> str:
    """The text, without a last part that may turn out to start a call."""
    longest = max(map(len, endings), default=0)
    firsts = {ending[0] for ending in endings}
    for start in range(max(len(text) - longest, 0), len(text)):
        if text[start] in firsts and any(ending.startswith(text[start:]) for ending in endings):
            return text[:start]
    return text
