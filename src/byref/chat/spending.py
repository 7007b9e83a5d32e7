"""What a turn spends, and the budgets that hold for it: its own, and those of the chats around it."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from byref.chat.conversation import Conversation
from byref.chat.options import Progress
from byref.errors import UsageError
from byref.messages import Usage
from byref.models import prices
from byref.models.model import Model

_current: ContextVar["Spending | None"] = ContextVar("spending", default=None)


class OverBudget(Exception):
    """The next request would take a message past its `token_budget` or `cost_budget`."""


class Spending:
    """Use it in a `with` block, in which any other chat's turn counts towards this one."""

    def __init__(
        self,
        conversation: Conversation,
        progress: Progress,
        token_budget: int | None,
        cost_budget: float | None,
    ) -> None:
        self.usage = Usage()
        self._conversation = conversation
        self.progress = progress
        self._token_budget = token_budget
        self._cost_budget = cost_budget
        self._tokens_under_way = 0  # the estimates of requests that have no reply yet
        self._cost_under_way = 0.0
        self._has_ended = False
        outer = _current.get()
        self._turns: list[Spending] = [self, *(outer._turns if outer else ())]
        self.is_limited: bool = (token_budget, cost_budget) != (None, None) or bool(
            outer and outer.is_limited
        )
        # A chat inside a plain tool may run on another thread's event loop.
        self._lock: threading.Lock = outer._lock if outer else threading.Lock()

    def __enter__(self) -> None:
        self._token = _current.set(self)

    def __exit__(self, *exception: object) -> None:
        self._has_ended = True
        _current.reset(self._token)
        self._turns = self._turns[1:]  # Otherwise the cycle would keep large results alive.

    def _live_turns(self) -> list["Spending"]:
        return [turn for turn in self._turns if not turn._has_ended]

    async def cost_to_check(self, model: Model, estimate: Usage) -> float:
        """The cost of a request, if a budget depends on it. Raises `UsageError` if it has no known price."""
        if all(turn._cost_budget is None for turn in self._live_turns()):
            return 0.0
        cost = await model.cost_of(estimate)
        if cost is None:
            advice = "Use token_budget." if prices.installed() else "Install byref's extra `prices`."
            raise UsageError(f"cost_budget needs a price, and {model.name} has no known one. {advice}")
        return cost

    @contextmanager
    def reserving(self, tokens: int, cost: float) -> Iterator[None]:
        """Count a request's estimate while it is under way. Raises `OverBudget` if it passes a budget."""
        with self._lock:
            turns = self._live_turns()
            if any(turn._would_pass(tokens, cost) for turn in turns):
                raise OverBudget
            _reserve(turns, tokens, cost)
        try:
            yield
        finally:
            with self._lock:
                _reserve(turns, -tokens, -cost)

    def _would_pass(self, tokens: int, cost: float) -> bool:
        tokens += self.progress.tokens + self._tokens_under_way
        cost += self.progress.cost + self._cost_under_way
        return (self._token_budget is not None and tokens > self._token_budget) or (
            self._cost_budget is not None and cost > self._cost_budget
        )

    def add(self, usage: Usage) -> None:
        """A checkpoint has to have it, so the conversations get it at once."""
        with self._lock:
            for turn in self._turns:
                if turn._has_ended:
                    continue
                turn.usage += usage
                turn._conversation.usage += usage
                turn.progress.tokens += usage.total_tokens
                turn.progress.cost += usage.cost or 0


def _reserve(turns: list[Spending], tokens: int, cost: float) -> None:
    for turn in turns:
        turn._tokens_under_way += tokens
        turn._cost_under_way += cost
