"""Protocols that let a type checker tell a `Tool` from the other things that can stand in a list of tools.

A `Tool` is callable, so plain `Callable` would accept one whatever `deps` it needs. A protocol cannot say
"anything but a Tool", so these ask for `__sizeof__`, which every object has and which `Tool` disowns.
"""

from collections.abc import Iterator
from typing import Any, Protocol, overload

from typing_extensions import ParamSpec, TypeVar

from byref.tools.signature import CallContext

P = ParamSpec("P", default=...)
T_co = TypeVar("T_co", covariant=True, default=Any)
Deps = TypeVar("Deps", contravariant=True, default=Any)


class PlainCallable(Protocol):
    """Any callable but a `Tool`."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...
    def __sizeof__(self) -> int: ...


class HasQualifiedName(Protocol):
    """The base of `Tool`. Without it, mypy takes a variable that lists tools and functions for objects."""

    __name__: str
    __qualname__: str

    def __sizeof__(self) -> int: ...


class ListedFunction(Protocol):
    """What mypy makes of the items in a variable that lists unlike functions: it forgets that they call."""

    __name__: str
    __qualname__: str

    def __sizeof__(self) -> int: ...


class ToolOfAFramework(Protocol):
    """A tool of LangChain, pydantic-ai or openai-agents."""

    @property
    def name(self) -> str: ...
    @property
    def description(self) -> str | None: ...
    def __sizeof__(self) -> int: ...


class ListOf(Protocol[T_co]):
    """A list or a tuple. Unlike `Sequence`, it is not matched by a string."""

    def __iter__(self) -> Iterator[T_co]: ...
    def __getitem__(self, index: int, /) -> Any: ...
    def __contains__(self, item: object, /) -> bool: ...


class TakesContext(Protocol[P, T_co, Deps]):
    """A function seen in two ways at once: as one that takes a context first, and with its own signature."""

    @overload
    def __call__(self, context: CallContext[Deps], /, *args: Any, **kwargs: Any) -> Any: ...
    @overload
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> T_co: ...
