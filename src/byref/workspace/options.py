"""What stays the same through a workspace's life: its tools, its hooks and its limits."""

from collections.abc import Awaitable, Callable, Collection, Mapping, MutableMapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeAlias, TypedDict

from byref.errors import UsageError
from byref.refs.results import MAX_RESULT_BYTES
from byref.tools.built_in import is_built_in
from byref.tools.rendering import INLINE_LIMIT
from byref.tools.tool import Tool
from byref.workspace.hooks import Call, Decision, Deps
from byref.workspace.order import CallKind

if TYPE_CHECKING:
    from byref.tools.search import ToolIndex

MAX_CONCURRENCY = 16
MAX_ITEMS = 1_000

ApproveHook: TypeAlias = Callable[[Call[Deps]], Decision | Awaitable[Decision]]
CallHook: TypeAlias = Callable[[Call[Deps], Callable[[Call[Deps]], Any]], Any]
Functions = tuple[Callable[..., Any], ...]


class Executor(Protocol):
    """Runs tools somewhere else."""

    def takes(self, tool: Tool) -> bool: ...

    async def run(self, tool: Tool, call: Callable[[], Any], inline_limit: int | None) -> Any:
        """The call's value, which may stay where it was made. `inline_limit` is None with references off."""


class WorkspaceOptions(TypedDict, Generic[Deps], total=False):
    """The options that concern tools. `Workspace` describes each."""

    concurrent: bool
    max_concurrency: int
    inline_limit: int
    max_result_bytes: int | None
    compute: bool
    max_items: int
    reachable: Collection[str] | None
    approve: ApproveHook[Deps] | Sequence[ApproveHook[Deps]] | None
    around_call: CallHook[Deps] | Sequence[CallHook[Deps]] | None
    checkpoint: Callable[[dict[str, Any]], object] | None
    blobs: MutableMapping[str, bytes] | None
    executor: Executor | None


OPTION_NAMES = WorkspaceOptions.__optional_keys__


@dataclass(kw_only=True, slots=True)
class Config:
    """The tools, and the options with their defaults."""

    tools: Mapping[str, Tool]
    deps: Any = None
    concurrent: bool = False
    max_concurrency: int = MAX_CONCURRENCY
    inline_limit: int | None = None
    max_result_bytes: int | None = MAX_RESULT_BYTES
    compute: bool = True
    max_items: int = MAX_ITEMS
    reachable: Collection[str] | None = None
    approve: Any = ()  # These two are given as a function, a list of them or None, and become tuples.
    around_call: Any = ()
    checkpoint: Callable[..., Any] | None = None
    blobs: MutableMapping[str, bytes] | None = None
    executor: Executor | None = None
    expand_answers: bool = False
    index: "ToolIndex | None" = None  # of the deferred tools, once the model has searched them

    def __post_init__(self) -> None:
        check_count("max_concurrency", self.max_concurrency, 1)
        if self.inline_limit is not None:
            check_count("inline_limit", self.inline_limit, 1)
        check_count("max_items", self.max_items, 1)
        if isinstance(self.reachable, str):
            raise UsageError(f"reachable takes a list of names: reachable=[{self.reachable!r}].")
        if self.max_result_bytes is not None:
            check_count("max_result_bytes", self.max_result_bytes, 0)
        self.approve = as_functions("approve", self.approve)
        self.around_call = as_functions("around_call", self.around_call)
        if not (self.checkpoint is None or callable(self.checkpoint)):
            raise UsageError(f"checkpoint must be a function, not {self.checkpoint!r:.80}.")
        if self.blobs is not None and not isinstance(self.blobs, MutableMapping):
            raise UsageError(f"blobs must be a mutable mapping of names to bytes, not {self.blobs!r:.80}.")

    @property
    def shown_whole(self) -> int:
        """The most characters of a result that are shown whole."""
        return self.inline_limit or INLINE_LIMIT

    def executor_for(self, tool: Tool) -> Executor | None:
        if self.executor is None or is_built_in(tool):
            return None
        return self.executor if self.executor.takes(tool) else None

    def reaches(self, tool: Tool) -> bool:
        """Whether a built-in tool may call this one."""
        if is_built_in(tool):
            return False
        if self.reachable is None or tool.read_only:
            return True
        return tool.name in self.reachable

    def is_deferred(self, tool: Tool) -> bool:
        """Whether a tool is left out of the tool list. One that `call_tool` cannot reach stays in it."""
        return tool.defer and self.reaches(tool)

    def kind_of(self, tool: Tool | None) -> CallKind:
        if tool is not None and tool.read_only:
            return "read_only"
        concurrent = self.concurrent if tool is None or tool.concurrent is None else tool.concurrent
        return "concurrent" if concurrent else "alone"


def check_count(name: str, count: Any, least: int) -> None:
    if not isinstance(count, int) or count < least:
        raise UsageError(f"{name} must be a whole number from {least} up, not {count!r}.")


def as_functions(name: str, given: Any) -> Functions:
    functions = () if given is None else tuple(given) if isinstance(given, list | tuple) else (given,)
    if not all(map(callable, functions)):
        raise UsageError(f"{name} must be a function or a list of functions, not {given!r:.80}.")
    return functions


def check_names(given: Mapping[str, Any], known: frozenset[str], owner: str) -> None:
    """Refuse an option that does not exist, and offer the nearest that does."""
    if unknown := given.keys() - known:
        from difflib import get_close_matches

        name = min(unknown)
        nearest = get_close_matches(name, known, 1, 0.75)
        advice = f"Did you mean {nearest[0]}?" if nearest else f"The options are: {', '.join(sorted(known))}."
        raise UsageError(f"{owner} has no option {name!r}. {advice}")
