"""Has the model write one reply.

Calls are generated one at a time, each under a grammar of its own. So the grammar knows which results
exist by then and of what type, and stays small however many tools there are. The engine's prefix cache
makes each continuation cheap.
"""

import json
import math
import re
import secrets
from collections.abc import Callable, Iterable
from typing import Any

from byref.errors import RequestError, UsageError
from byref.messages import Chunk, FinishReason, Reply, ToolCall, ToolChoice, Usage, text_of
from byref.models.local import grammar, guesses, prompt
from byref.models.local.engine import Generated, LocalEngine
from byref.models.local.slots import Slots, kind_of
from byref.models.local.template import CallFormat
from byref.models.request import Request
from byref.tools.tool import Tool

MAX_TOKENS = 2048
MAX_CALLS = 16  # in one reply; a small model can go on for ever
SPARE_TOKENS = 100  # for the names of a call's parameters, and for what follows the call
_read_json = json.JSONDecoder(strict=False).raw_decode
SAMPLING = ("max_tokens", "temperature", "top_p", "top_k", "frequency_penalty", "presence_penalty")


def settings_of(request: Request) -> dict[str, Any]:
    """The engine's settings. Those that it could not honour are refused."""
    given = request.settings
    if given.get("reasoning_effort", "none") != "none":
        raise UsageError("A local model runs with reasoning off. Leave out reasoning_effort.")
    if "seed" in given and given.get("temperature"):
        raise UsageError("A local model takes no seed. For repeatable replies, leave out temperature.")
    if given.get("stop") and request.tools:
        raise UsageError("A local model cannot take stop together with tools, since it could cut a call.")
    settings = {"max_tokens": MAX_TOKENS} | {key: given[key] for key in SAMPLING if key in given}
    if given.get("stop"):
        settings["stop_seqs"] = list(given["stop"])
    return settings if given.get("temperature") else settings | {"top_k": 1, "temperature": 1.0}


def _said(request: Request) -> str:
    """All that the model has been told, apart from what byref adds to the system text."""
    return "\n".join(prompt.without_notes(text_of(message.get("content"))) for message in request.messages)


def _slots(request: Request) -> Slots:
    if request.references is None:
        return Slots()
    said = (text_of(message.get("content")) for message in request.messages)
    return Slots(
        kinds={name: kind_of(value) for name, value in request.references.values.items()},
        objects=tuple(
            kind
            for tool in request.tools
            for kinds in tool.reference_only.values()
            for kind in kinds
            if kind is not object
        ),
        dollar_text=any(re.search(r"\$(?!`)", text) for text in said),
    )


class _CutOff(Exception):
    """The reply has used up its tokens, or the context."""


class ReplyGenerator:
    def __init__(self, engine: LocalEngine, request: Request, emit: Callable[[Chunk], None]) -> None:
        self.engine, self.request, self.emit = engine, request, emit
        self.template = engine.template
        self.settings = settings_of(request)
        self.choice = request.tool_choice or ToolChoice()
        first = prompt.for_first_call(request, self.template)
        self.first_is_named = first.references is not None
        self.prompt = prompt.render(first, self.template, in_words=self.choice.type == "none")
        self.slots = _slots(first)
        if self.choice.name:
            self.tools = [tool for tool in request.tools if tool.name == self.choice.name]
        else:
            self.tools = [] if self.choice.type == "none" else prompt.offered(request, self.template)
        self.said = _said(request)
        self.text = ""
        self.calls: list[ToolCall] = []
        self.input_tokens = self.output_tokens = 0

    def write(self) -> Reply:
        try:
            if (tool := self._start()) and not self._calls(tool) and not self._mend():
                self._answer()
            reason: FinishReason = "tool_calls" if self.calls else "stop"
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

    def _format(self, position: int | None = None) -> CallFormat:
        """How the call at `position` is written, by default the next."""
        if self.template.call_format:
            return self.template.call_format
        if not self.calls and not self.first_is_named:
            return prompt.convention(None, None)
        position = len(self.calls) if position is None else position
        return prompt.convention(self._name(position), self._name(position + 1))

    def _written(self) -> str:
        """The reply so far, up to the name of the next call's tool."""
        text: str = self.template.inert(self.text) + self._format(0).opening
        for position, call in enumerate(self.calls):
            form = self._format(position)
            text += call.name + form.middle + self.template.inert(call.arguments) + form.between
        return text

    def _heads(self, slots: Slots) -> dict[str, Tool]:
        """What to generate to pick each tool that can be called."""
        # No more than ends the name: the cache misses if the next prompt adds nothing to what it holds.
        middle = self._format().middle.partition(" ")[0]
        if "" in self._spellings(middle):  # else prose that ends in a tool's name would look like a call
            middle = self._format().middle + "{"
        return {tool.name + middle: tool for tool in self.tools if slots.can_call(tool)}

    def _spellings(self, text: str) -> set[str]:
        """The engine leaves control tokens out of its output, though not every added token is one.

        It also leaves out the blanks with which its output would then begin.
        """
        plain = self.template.token_pattern.sub("", text)
        return {text, plain, plain.lstrip()}

    def _generate(
        self,
        written: str,
        rules: str | None,
        on_text: Callable[[str], None] | None = None,
        most: float = math.inf,
    ) -> Generated:
        left = min(self.settings["max_tokens"] - self.output_tokens, most)
        if left < 1:
            return Generated("", cut_off=True, input_tokens=0, output_tokens=0)
        generated = self.engine.generate(
            self.prompt + written, rules, self.settings | {"max_tokens": left}, on_text
        )
        self.input_tokens = self.input_tokens or generated.input_tokens
        self.output_tokens += generated.output_tokens
        return generated

    def _start(self) -> Tool | None:
        """Stream the reply's text, and return the tool of its first call, if it makes one."""
        form, heads, said = self._format(), self._heads(self.slots), self.text
        forced = self.choice.type in ("required", "function")
        if forced and not heads:
            raise RequestError("A call is required, but no tool can be called with the values at hand.")
        starts: dict[str, Tool | None] = {form.opening + head: tool for head, tool in heads.items()}
        if starts and not forced and not self.template.call_format:
            starts[prompt.NO_CALLS] = None
        if starts:
            rules: str | None = grammar.start_grammar(starts, self.template, text=not forced)
        else:
            rules = grammar.text_grammar(form.opening, self.template) if self.request.tools else None
        endings = {shown: tool for start, tool in starts.items() for shown in self._spellings(start)}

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
        if ending == prompt.NO_CALLS and not self.text:
            self._answer()
        return endings.get(ending)

    def _mend(self) -> bool:
        """Skip ahead to the call that failed. False if there is none, or if it is only repeated."""
        failed = next((name for name, _, failed in prompt.last_calls(self.request.messages) if failed), None)
        tool = next((tool for tool in self._heads(self.slots).values() if tool.name == failed), None)
        return tool is not None and self._calls(tool)

    def _answer(self) -> None:
        """Go on in words alone. Barring just one tool could push the model into another."""
        self.tools = []
        self.prompt = prompt.render(self.request, self.template, in_words=True)
        self._start()

    def _calls(self, first: Tool) -> bool:
        """Write calls until the model closes the list. False if it only began to repeat its last reply."""
        tool: Tool | None = first
        postponed: Tool | None = None  # It wanted this one, but has to fetch something for it first.
        limit = 1 if self.request.parallel_tool_calls is False else MAX_CALLS
        while tool:
            form, name = self._format(), self._name(len(self.calls))
            slots = self.slots.after(name, tool)
            heads = self._heads(slots) if form.between and len(self.calls) + 1 < limit else {}
            in_doubt = self._in_doubt(tool) if heads else {}
            # What it was told takes no more tokens than it has characters, so the rest would be made up.
            generated = self._arguments(tool, heads, len(self.said) + SPARE_TOKENS if in_doubt else math.inf)
            text = generated.text.lstrip()
            if guessed := self._guessed(in_doubt, generated):
                self.slots = self.slots._replace(guessed={**self.slots.guessed, tool.name: guessed})
                postponed, tool = tool, self._tool_that_fetches()
                continue
            if generated.cut_off:  # kept, so that the model can be told why it did not run
                self.calls.append(ToolCall("", tool.name, text))
                raise _CutOff
            arguments, end = _read_json(text)
            if not self.calls and self._repeats(tool, arguments):
                return False
            self.calls.append(ToolCall("", tool.name, text[:end]))
            self.emit(Chunk(tool_calls=(self.calls[-1],)))
            if len(self.calls) == 1 and not self.first_is_named:
                self.prompt = prompt.render(self.request, self.template)
                slots = _slots(self.request)._replace(guessed=slots.guessed).after(name, tool)
            self.slots = slots
            following = self._named(heads, text[end:], before=form.between)
            if tool is postponed:
                postponed = None
            elif (
                not following
                and postponed
                and postponed in heads.values()
                and slots.is_supplied(postponed, by=tool)
            ):
                following = postponed
            tool = following
        return True

    def _arguments(self, tool: Tool, heads: dict[str, Tool], most: float) -> Generated:
        """Generate a call's arguments, and then one of `heads` or the end of the reply."""
        form = self._format()
        middle = form.middle.rstrip(" ")  # a space belongs to the token that starts the arguments
        space = form.middle.removeprefix(middle)
        rules = grammar.call_grammar(space, self.slots.schema(tool), form, heads, self.template)
        return self._generate(self._written() + tool.name + middle, rules, most=most)

    def _named(self, heads: dict[str, Tool], text: str, before: str = "") -> Tool | None:
        return next((tool for head, tool in heads.items() if text in self._spellings(before + head)), None)

    def _in_doubt(self, tool: Tool) -> guesses.Needs:
        if self.request.references is None or self.template.call_format or tool.name in self.slots.guessed:
            return {}
        return guesses.fetchable(tool, self.tools, self.said)

    def _guessed(self, in_doubt: guesses.Needs, generated: Generated) -> guesses.Needs:
        if not in_doubt or self.output_tokens >= self.settings["max_tokens"]:
            return {}
        if generated.cut_off:
            return in_doubt
        arguments, _ = _read_json(generated.text.lstrip())
        return {
            name: need for name, need in in_doubt.items() if guesses.is_made_up(arguments[name], self.said)
        }

    def _tool_that_fetches(self) -> Tool | None:
        """Have the model pick again, among the tools for which it has nothing to guess."""
        heads = {head: tool for head, tool in self._heads(self.slots).items() if not self._in_doubt(tool)}
        generated = self._generate(self._written(), grammar.start_grammar(heads, self.template, text=False))
        if generated.cut_off:
            raise _CutOff
        return self._named(heads, generated.text)

    def _repeats(self, tool: Tool, arguments: dict[str, Any]) -> bool:
        """A model that was never trained on tool results tends to answer them with the same calls again."""
        if self.template.call_format or self.choice.type != "auto":
            return False
        return (tool.name, arguments) in (call[:2] for call in prompt.last_calls(self.request.messages))


def _before(text: str, endings: Iterable[str]) -> str:
    """The text, without a last part that may turn out to start a call."""
    longest = max(map(len, endings), default=0)
    firsts = {ending[0] for ending in endings}
    for start in range(max(len(text) - longest, 0), len(text)):
        if text[start] in firsts and any(ending.startswith(text[start:]) for ending in endings):
            return text[:start]
    return text
