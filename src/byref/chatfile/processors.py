"""The stages of `@{ name | stage arguments | ... }`. None of the built-in ones runs anything."""

import shlex
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from byref.chatfile.items import Item, ModelChoice, Processor, Resolver, Text, Tools
from byref.errors import UsageError, suggestion
from byref.sources.lenient_json import parse_lenient_json
from byref.values.jsonform import to_text
from byref.values.written_json import parse_json

DEFAULT_LINES = 20


class Stage(NamedTuple):
    name: str
    arguments: str
    resolver: Resolver
    within: Sequence[str]

    def apply(self, item: Item | None) -> Item | None:
        if self.name in BUILT_IN:
            return BUILT_IN[self.name](item, self)
        own = self.resolver.find(self.name, self.within)
        if not isinstance(own, Processor):
            hint = suggestion(self.name, BUILT_IN) or f" The processors are: {', '.join(BUILT_IN)}."
            raise UsageError(f"There is no processor {self.name!r}.{hint}")
        value = own.function(None if item is None else self.text_of(item), self.arguments)
        return None if value is None else Text(to_text(value))

    def text_of(self, item: Item) -> str:
        if not isinstance(item, Text):
            raise UsageError(f"The processor {self.name} works on text only.")
        return item.text

    def numbers(self, *defaults: int) -> list[int]:
        given = self.arguments.split()
        if len(given) > len(defaults) or not all(word.isdecimal() and len(word) < 16 for word in given):
            raise UsageError(f"The processor {self.name} takes line numbers, not {self.arguments!r}.")
        return [*map(int, given), *defaults[len(given) :]]


Function = Callable[[Item | None, Stage], Item | None]


def _on_lines(change: Callable[[list[str], Stage], list[str]]) -> Function:
    def process(item: Item | None, stage: Stage) -> Item | None:
        if item is None:
            return None
        lines = change(stage.text_of(item).removesuffix("\n").split("\n"), stage)
        return Text("\n".join(lines), item.file if isinstance(item, Text) else None)

    return process


def _slice(lines: list[str], stage: Stage) -> list[str]:
    first, last = stage.numbers(1, len(lines))
    return lines[max(first - 1, 0) : last]


def _resolve(item: Item | None, stage: Stage) -> Item | None:
    if item is None:
        return None
    name = stage.text_of(item).strip()
    found = stage.resolver.find(name, stage.within)
    if isinstance(found, Tools):  # the name may be a model's argument
        raise UsageError(f"The processor resolve does not offer tools. Mention @{name} itself.")
    if found is None:
        raise UsageError(
            f"Nothing is named {name!r}.{suggestion(name, stage.resolver.names(name, stage.within))}"
        )
    return found


def _with_settings(item: Item | None, stage: Stage, settings: dict[str, Any]) -> Item | None:
    if item is None:
        return None
    if not isinstance(item, ModelChoice):
        raise UsageError(f"The processor {stage.name} works on a model only.")
    return ModelChoice(item.model, item.settings | settings)


def _json_format(item: Item | None, stage: Stage) -> Item | None:
    if not stage.arguments:
        return _with_settings(item, stage, {"response_format": {"type": "json_object"}})
    file = stage.resolver.find(stage.arguments, stage.within)
    try:
        schema = parse_lenient_json(file.text) if isinstance(file, Text) else None
    except ValueError as error:
        raise UsageError(f"{stage.arguments} is not JSON: {error}") from None
    if not isinstance(schema, dict):
        raise UsageError(
            f"json_format takes the name of a JSON Schema file, and {stage.arguments!r} is none."
        )
    named = schema if "schema" in schema else {"name": "reply", "schema": schema}
    return _with_settings(item, stage, {"response_format": {"type": "json_schema", "json_schema": named}})


def _prop(item: Item | None, stage: Stage) -> Item | None:
    try:
        pairs = dict(word.split("=", 1) for word in shlex.split(stage.arguments))
    except ValueError:
        raise UsageError(f"The processor prop takes key=value pairs, not {stage.arguments!r}.") from None
    return _with_settings(item, stage, {key: _value(text) for key, text in pairs.items()})


def _value(text: str) -> Any:
    try:
        return parse_json(text)
    except ValueError:
        return text


def _text(item: Item | None, stage: Stage) -> Item | None:
    return (
        stage.resolver.text_file(item.file, stage.within) if isinstance(item, Tools) and item.file else item
    )


def _tools(item: Item | None, stage: Stage) -> Item | None:
    if isinstance(item, Text) and item.file:
        return stage.resolver.tools_in(item.file)
    if item is not None and not isinstance(item, Tools):
        raise UsageError("The processor tools works on a file only.")
    return item


BUILT_IN: dict[str, Function] = {
    "head": _on_lines(lambda lines, stage: lines[: stage.numbers(DEFAULT_LINES)[0]]),
    "tail": _on_lines(lambda lines, stage: lines[max(len(lines) - stage.numbers(DEFAULT_LINES)[0], 0) :]),
    "slice": _on_lines(_slice),
    "linenum": _on_lines(lambda lines, _: [f"{number} | {line}" for number, line in enumerate(lines, 1)]),
    "init": lambda item, stage: Text(stage.arguments) if item is None else item,
    "resolve": _resolve,
    "text": _text,
    "tools": _tools,
    "json_format": _json_format,
    "prop": _prop,
}
