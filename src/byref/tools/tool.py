"""A tool: a callable, its signature, and the options that say when it may run."""

from __future__ import annotations

import contextlib
import copy
import functools
import inspect
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Generic, Self, TypeAlias, TypedDict, Unpack

from typing_extensions import TypeVar

from byref import bridge
from byref.errors import UsageError
from byref.messages import ToolCall
from byref.schemas.slots import Slot, map_values, without_filler_nulls
from byref.schemas.walking import Schema
from byref.tools.from_schema import SchemaSignature
from byref.tools.nested import find_all
from byref.tools.predicates import ApprovalPredicate
from byref.tools.signature import CallContext, Signature, layers
from byref.tools.type_hints import (
    Deps,
    ListedFunction,
    ListOf,
    P,
    PlainCallable,
    ToolOfAFramework,
)
from byref.values.jsonform import SCALARS
from byref.values.written_json import parse_json

if TYPE_CHECKING:
    from byref.tools.type_hints import HasQualifiedName
else:
    HasQualifiedName = object  # a protocol as a base would slow down `isinstance`

R = TypeVar("R", default=Any)

_NAME = re.compile(r"[\w.:@/-]{1,128}")
_OPENING = re.compile(r"\s*[\[{]")

Predicate: TypeAlias = (
    Callable[[dict[str, Any]], bool | Awaitable[bool]]
    | Callable[[dict[str, Any], CallContext[Any]], bool | Awaitable[bool]]
    | Callable[[CallContext[Any], dict[str, Any]], bool | Awaitable[bool]]
)


class RunOptions(TypedDict, total=False):
    """The options that say when and how a tool runs. `tool` explains each."""

    read_only: bool
    concurrent: bool | None
    timeout: float | None
    approve: bool | Predicate
    inline_limit: int | None
    instructions: str
    defer: bool


class ToolOptions(RunOptions, total=False):
    """All options of a tool. `tool` explains each."""

    name: str
    description: str
    strict: bool


class Tool(Generic[P, R, Deps], HasQualifiedName):
    """A function that a model can call, made by `tool` or `FunctionTool`.

    Calling it calls its function, with no validation; `invoke` validates first. Each option of `tool` is
    an attribute. The type parameters are the function's parameters, its result, and the `deps` that its
    `CallContext` asks for.
    """

    name: str
    description: str
    instructions = ""
    strict = False
    read_only = False
    concurrent: bool | None = None
    timeout: float | None = None
    approve: bool | Callable[..., bool | Awaitable[bool]] = False
    inline_limit: int | None = None
    output_schema: Schema | None = None  # of the result, in place of a return annotation
    defer = False

    if TYPE_CHECKING:
        __sizeof__: None  # type: ignore[assignment]  # so that it is no `PlainCallable`

    def __init__(self, function: Callable[P, R] | None, signature: Signature, options: ToolOptions) -> None:
        self.function = function
        self.signature = signature
        self.description = signature.description
        self.is_async = bridge.is_async(function)
        self._needs_own_task = any(map(bridge.is_async, layers(function)))
        self._set(options)
        # It stands in for its function, also for `help` and `typing.get_type_hints`.
        source = next(layer for layer in layers(function) if not isinstance(layer, functools.partial))
        self.__name__ = getattr(source, "__name__", self.name)
        self.__qualname__ = getattr(source, "__qualname__", self.name)
        self.__annotations__ = signature.annotations

    def _set(self, options: ToolOptions) -> None:
        if unknown := options.keys() - ToolOptions.__optional_keys__:
            known = ", ".join(ToolOptions.__annotations__)
            raise UsageError(f"A tool has no option {min(unknown)!r}. The options are: {known}.")
        vars(self).update(options)
        if callable(predicate := options.get("approve")):
            self.approve = ApprovalPredicate(predicate, self.signature.defaults)
        if not isinstance(self.name, str) or not _NAME.fullmatch(self.name):
            raise UsageError(
                f"{self.name!r} cannot name a tool. Give it up to 128 letters, digits, _ or -: "
                'tool(function, name="...").'
            )
        for option in ("strict", "read_only", "concurrent", "defer"):
            if isinstance(getattr(self, option), str):  # "false" from a config file would be true
                raise UsageError(f"The option {option} of tool {self.name} must be True or False.")
        for option in ("timeout", "inline_limit"):
            value = getattr(self, option)
            if value is not None and not (isinstance(value, int | float) and value > 0):
                raise UsageError(f"The {option} of tool {self.name} must be a number above 0, not {value!r}.")

    @property
    def parameters(self) -> Schema:
        """The JSON Schema of the arguments."""
        return self.signature.parameters

    @property
    def args(self) -> dict[str, Schema]:
        """The schema of each parameter."""
        return dict(self.parameters["properties"])

    @property
    def reference_only(self) -> dict[str, tuple[type, ...]]:
        """The parameters that take an object with no JSON form, each with the classes that it takes."""
        return self.signature.reference_only

    def with_options(self, **options: Unpack[ToolOptions]) -> Self:
        """A copy with other options.

        They are those of `tool`: `name`, `description`, `read_only`, `concurrent`, `timeout`, `approve`,
        `inline_limit`, `instructions`, `defer` and `strict`.
        """
        other = copy.copy(self)
        other._set(options)
        return other

    @functools.cached_property
    def result_shape(self) -> str:
        """What it returns, such as `[{id: int, name: str|null}]`. Empty if that is not known."""
        from byref.schemas.shapes import shape_of
        from byref.tools.result_schemas import result_schema

        if self.output_schema is not None:
            return shape_of(self.output_schema)
        return shape_of(result_schema(self.signature.annotations.get("return")))

    def describe(self, *, references: bool) -> str:
        """What a model is told of it. With references on, that ends with the shape of its result."""
        if not references or not self.result_shape:
            return self.description
        return f"{self.description}\nReturns {self.result_shape}".lstrip()

    def to_dict(self, *, references: bool = False) -> dict[str, Any]:
        """The definition in the Chat Completions shape. `references` is as for `describe`."""
        description = self.describe(references=references)
        function = {"name": self.name, "description": description, "parameters": self.parameters}
        return {"type": "function", "function": function | ({"strict": True} if self.strict else {})}

    def decode(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """The arguments with each list or object that was written as a JSON string, where none fits, parsed.

        Call it before references are filled in, or a quote in a result could change the structure.
        """
        decoded = dict(arguments)
        for name, value in arguments.items():
            if type(value) in SCALARS:
                continue
            texts = [value] if type(value) is str else find_all(value, str)
            if any(map(_OPENING.match, texts)):
                decoded[name] = map_values(value, self.signature.slot.child(name), _unquoted)
        return decoded

    def validate(self, arguments: dict[str, Any], *, from_json: bool = False) -> dict[str, Any]:
        """The arguments as the function takes them. Raises `CallError`, which names each bad one.

        Args:
            arguments: The arguments by name.
            from_json: They are just as a model wrote them, with no Python object or referenced value.
        """
        if from_json:
            arguments = self.decode(arguments)
        if self.strict:
            arguments = map_values(arguments, self.signature.slot, without_filler_nulls)
        return self.signature.validate(arguments, from_json=from_json)

    def bind(
        self, arguments: dict[str, Any], call_id: str = "", deps: Deps | None = None
    ) -> Callable[[], Any]:
        """The call with validated arguments, ready to run. `call_id` and `deps` fill its `CallContext`."""
        return self.signature.bind(self._implementation(), arguments, call_id, deps)

    def invoke(
        self, args: Mapping[str, Any] | ToolCall | str | None = None, *, deps: Deps | None = None
    ) -> Any:
        """Validate the arguments, run the tool, and return its value. It asks for no approval.

        Args:
            args: The arguments by name, a model's `ToolCall`, or a string for the only parameter.
            deps: What the tool's `CallContext` holds.

        Raises:
            CallError: The arguments are bad. The tool's own exceptions are raised as they are.
        """
        if self.is_async or self.timeout:
            return bridge.run(self.ainvoke(args, deps=deps))
        value = self._prepare(args, deps)()
        return bridge.run(_awaited(value)) if inspect.isawaitable(value) else value

    async def ainvoke(
        self, args: Mapping[str, Any] | ToolCall | str | None = None, *, deps: Deps | None = None
    ) -> Any:
        """`invoke` under `await`, with the same `args` and `deps`. A plain function runs on a worker."""
        return await self.execute(self._prepare(args, deps), bridge.in_worker)

    async def execute(self, call: Callable[[], Any], on_thread: bridge.ThreadRunner) -> Any:
        """Run a call from `bind`: an async one here, a plain one through `on_thread`. Raises `TimedOut`."""
        thread = None if self.is_async else on_thread if self.timeout is None else bridge.in_worker
        work = (
            bridge.in_own_task(lambda: bridge.call(call, thread))
            if self._needs_own_task
            else bridge.call(call, thread)
        )
        return await (work if self.timeout is None else bridge.within(self.timeout, work))

    def _prepare(self, args: Mapping[str, Any] | ToolCall | str | None, deps: Any) -> Callable[[], Any]:
        if isinstance(args, ToolCall):
            return self.bind(self.validate(args.get_arguments(), from_json=True), args.id, deps)
        if isinstance(args, str):
            if len(self.args) != 1:
                raise UsageError(
                    f"Tool {self.name} has {len(self.args)} parameters. Pass a dict of arguments."
                )
            args = dict.fromkeys(self.args, args)
        return self.bind(self.validate(self.decode(dict(args or {}))), deps=deps)

    def _implementation(self) -> Callable[P, R]:
        if self.function is None:
            raise UsageError(f"Tool {self.name} is only a schema. To run it, give it function=.")
        return self.function

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._implementation()(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<Tool {self.name}({', '.join(self.args)})>"


def _unquoted(value: Any, slot: Slot) -> Any:
    if isinstance(value, str) and _OPENING.match(value) and not slot.takes("string"):
        with contextlib.suppress(ValueError):  # validation then says what belongs there
            return parse_json(value)
    return value


async def _awaited(value: Any) -> Any:
    return await value


class FunctionTool(Tool[..., Any, Any]):
    """A tool whose parameters are given as JSON Schema.

    Args:
        name: What the model calls it.
        description: What the model is told that it does.
        parameters: The JSON Schema of the arguments, which describes one object. A slip that can mean only
            one thing is repaired, such as "float" for "number", and any other raises `UsageError`.
            A `$ref` can only point into the same schema.
        strict: Have the provider enforce the schema. byref validates either way.
        function: What runs. It takes the arguments as keywords. A `Model` runs nothing, so it needs none.
        output_schema: The JSON Schema of the result. With references on, the model is told its shape.
            Results are not checked against it.
        **options: `read_only`, `concurrent`, `timeout`, `approve`, `inline_limit`, `defer` and
            `instructions`, as for `tool`.
    """

    def __init__(
        self,
        name: str,
        description: str | None = "",
        parameters: Schema | None = None,
        strict: bool = False,
        function: Callable[..., Any] | None = None,
        *,
        output_schema: Schema | None = None,
        **options: Unpack[RunOptions],
    ) -> None:
        named: ToolOptions = {"name": name, "description": description or "", "strict": strict, **options}
        super().__init__(function, SchemaSignature(name, parameters), named)
        self.output_schema = output_schema


ToolLike: TypeAlias = (
    Tool[..., Any, Deps]
    | PlainCallable
    | ListedFunction
    | ToolOfAFramework
    | type[Any]
    | Mapping[str, Any]
    | ListOf["ToolLike[Deps]"]
)
"""One entry of `tools=`: a `Tool` that `Deps` suits, a plain callable, a definition, or a list of those."""


def instructions_of(tools: Iterable[Tool]) -> list[str]:
    """What the tools add to the system text. Those of one source have the same, which counts once."""
    return list(dict.fromkeys(tool.instructions for tool in tools if tool.instructions))
