"""Makes tools of what users give: functions, methods, definitions, and the tools of other frameworks."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Protocol, Unpack, cast, overload
from weakref import WeakKeyDictionary

from byref.errors import UsageError
from byref.tools.signature import Signature, layers
from byref.tools.tool import FunctionTool, R, Tool, ToolOptions
from byref.tools.type_hints import (
    Deps,
    P,
    TakesContext,
    ToolOfAFramework,
)

if TYPE_CHECKING:
    pass


class _Decorator(Protocol):
    """What `tool` returns when it is given only options."""

    @overload
    def __call__(self, function: Tool[P, R, Deps], /) -> Tool[P, R, Deps]: ...
    @overload
    def __call__(self, function: TakesContext[P, R, Deps], /) -> Tool[P, R, Deps]: ...
    @overload
    def __call__(self, function: Callable[P, R], /) -> Tool[P, R]: ...


class _MethodTool:
    """What `@tool` makes of a function in a class body: each instance gets a tool of its bound method."""

    def __init__(self, function: Any, options: ToolOptions) -> None:
        self._function, self._options = function, options

    def __get__(self, instance: Any, owner: type) -> Any:
        method = self._function.__get__(instance, owner)
        return tool(method, **self._options) if inspect.ismethod(method) else method


# Signatures are slow to make, so they are kept for as long as their functions live.
_of_functions: WeakKeyDictionary[Any, Signature] = WeakKeyDictionary()
_of_methods: WeakKeyDictionary[Any, Signature] = WeakKeyDictionary()


def _signature(name: str, function: Callable[..., Any]) -> Signature:
    from byref.tools.from_function import FunctionSignature

    cache, key = (_of_methods, function.__func__) if inspect.ismethod(function) else (_of_functions, function)
    if not inspect.isfunction(key):
        return FunctionSignature(name, function)
    if (signature := cache.get(key)) is None:
        signature = cache[key] = FunctionSignature(name, function)
    return signature


def _is_unbound_method(function: Any) -> bool:
    if inspect.ismethod(function) or not inspect.isfunction(source := inspect.unwrap(function)):
        return False
    in_class = source.__qualname__.split(".")[-2:-1] not in ([], ["<locals>"])
    return in_class and next(iter(inspect.signature(function).parameters), None) == "self"


@overload
def tool(function: Tool[P, R, Deps], /, **options: Unpack[ToolOptions]) -> Tool[P, R, Deps]: ...
@overload
def tool(function: TakesContext[P, R, Deps], /, **options: Unpack[ToolOptions]) -> Tool[P, R, Deps]: ...
@overload
def tool(function: Callable[P, R], /, **options: Unpack[ToolOptions]) -> Tool[P, R]: ...
@overload
def tool(function: ToolOfAFramework, /, **options: Unpack[ToolOptions]) -> Tool: ...
@overload
def tool(function: str | None = None, /, **options: Unpack[ToolOptions]) -> _Decorator: ...
def tool(function: Any = None, /, **options: Unpack[ToolOptions]) -> Any:
    """Make a tool of a callable: `@tool`, `@tool("name")`, `@tool(read_only=True)` or `tool(function)`.

    The schema comes from the annotations. A parameter's description comes from a Google, NumPy or Sphinx
    docstring, from `Annotated[int, "text"]` or from pydantic's `Field`. The rest of the docstring describes
    the tool. The model can neither see nor change what a partial has fixed.

    Args:
        function: A function, method, partial or callable object, a tool of LangChain, pydantic-ai or
            openai-agents, or the tool's name.
        name: What the model calls it. By default the function's name.
        description: What the model is told that it does. By default the docstring.
        instructions: Added to the system text, once for all tools that have the same.
        read_only: It has no effects, so it may start early and run beside other calls.
        concurrent: It may run beside other concurrent and read-only calls. None leaves it to the chat.
        timeout: The seconds after which a call is reported with an unknown outcome.
        approve: True makes every call wait for approval. A predicate gets the validated arguments as a
            dict with the defaults filled in, and a `CallContext` if it has a second parameter. It returns
            True for the calls that have to wait.
        inline_limit: Results of more characters are shown as previews. None leaves it to the chat.
        defer: Leave it out of a chat's tool list. The model finds it by a search when it needs it,
            and `tool_choice` cannot name it.
        strict: Have the provider enforce the schema. byref validates either way.

    Raises:
        UsageError: An option is wrong, or a parameter has a type that cannot be checked.
    """
    if function is None or isinstance(function, str):
        return functools.partial(tool, **(options | {"name": function} if function else options))
    if isinstance(function, Tool):
        return function.with_options(**options)
    if not inspect.isroutine(function) and (made := _from_another_framework(function, options)):
        return made
    if isinstance(function, classmethod):
        return _MethodTool(function, options)
    if not callable(function):
        raise UsageError(
            f"{function!r:.80} cannot be a tool. Give a function, a Tool or a tool's definition."
        )
    if inner := next((layer for layer in layers(function) if isinstance(layer, Tool)), None):
        raise UsageError(  # the wrapper would not have its options, such as `approve`
            f"Tool {inner.name} is inside a decorator or a partial. Wrap its function, and apply tool last."
        )
    if _is_unbound_method(function):
        return _MethodTool(function, options)
    source = next(layer for layer in layers(function) if not isinstance(layer, functools.partial))
    name = options.get("name") or getattr(source, "__name__", type(source).__name__)
    made = Tool(function, _signature(name, function), options | {"name": name})
    functools.update_wrapper(made, source, ("__doc__", "__module__"), updated=())
    vars(made)["__wrapped__"] = function  # so that `inspect.signature` leaves out what a partial has fixed
    return made


def _from_another_framework(item: Any, options: ToolOptions) -> Tool | None:
    from byref.tools.foreign import parts_of

    if (parts := parts_of(item)) is None:
        return None
    options = cast(ToolOptions, parts.options) | options
    if parts.signature is None:
        return tool(parts.function, **options)
    return Tool(parts.function, parts.signature, options)


class _Kept(list[Tool]):
    def __reduce__(self) -> tuple[Any, ...]:
        return list, ()  # a function that is pickled by value, as for Ray, leaves its tool behind


def is_provider_tool(item: Any) -> bool:
    """Is this the definition of a tool that a provider has built in, such as its web search?"""
    if type(item) is not dict or item.keys() & {"function", "parameters", "input_schema", "inputSchema"}:
        return False
    if "type" in item:
        return item["type"] not in ("function", "custom", "object")
    return len(item) == 1 and all(
        isinstance(value, dict) for value in item.values()
    )  # Gemini's {"googleSearch": {}}


def as_tool(item: Any) -> Tool:
    """A tool from a `Tool`, a callable, or a definition in the shape of any provider or of MCP."""
    if isinstance(item, Tool):
        return item
    if isinstance(item, Mapping):
        if is_provider_tool(item):
            raise UsageError(
                f"{item!r:.80} is a provider's own tool. Give it to a Chat, or to model.bind_tools([...])."
            )
        spec = item.get("function", item)
        if not isinstance(spec, Mapping) or "name" not in spec:
            raise UsageError(f"A tool's definition needs a name and parameters: {item!r:.80}")
        schema = next(
            (spec[key] for key in ("parameters", "input_schema", "inputSchema") if key in spec), None
        )
        strict, result = bool(spec.get("strict")), spec.get("outputSchema")
        return FunctionTool(spec["name"], spec.get("description"), schema, strict, output_schema=result)
    # The function holds its own tool, so that a new chat costs a lookup and the two are freed together.
    known: _Kept | None = item.__dict__.get("_byref_tool") if inspect.isfunction(item) else None
    if known and known[0].function is item:  # `functools.wraps` copies it to wrappers
        return known[0]
    made = tool(item)
    if not isinstance(made, Tool):
        raise UsageError(f"{item!r:.80} still needs its parameter 'self'. Take the method from an instance.")
    if inspect.isfunction(item):
        item.__dict__["_byref_tool"] = _Kept([made])
    return made


def sort_tools(items: Iterable[Any] | None) -> tuple[tuple[Tool, ...], list[Mapping[str, Any]]]:
    """Our tools, and the definitions of the provider's own."""
    if type(items) is list and dict not in map(type, items):  # the usual case, for each new chat
        return as_tools(items), []
    if callable(items) or isinstance(items, str | Mapping) or not isinstance(items, Iterable):
        return as_tools(items), []  # which explains the mistake
    ours: list[Any] = []
    providers: list[Any] = []
    for item in items:
        (providers if is_provider_tool(item) else ours).append(item)
    return as_tools(ours), providers


def as_tools(items: Iterable[Any] | None) -> tuple[Tool, ...]:
    """Tools with distinct names. A list inside the list, such as a server's tools, is spliced in."""
    if callable(items) or isinstance(items, str | Mapping) or not isinstance(items, Iterable | None):
        raise UsageError("tools takes a list: tools=[my_tool].")
    tools: dict[str, Tool] = {}
    for item in items or ():
        for one in as_tools(item) if isinstance(item, list | tuple) else (as_tool(item),):
            if tools.setdefault(one.name, one) is not one:
                raise UsageError(f"Two tools are named {one.name}. Rename one: tool(function, name=...).")
    return tuple(tools.values())
