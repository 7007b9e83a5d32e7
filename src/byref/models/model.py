"""`Model`: one request, no memory, runs nothing."""

from __future__ import annotations

import contextlib
import copy
import sys
import threading
from collections.abc import Awaitable, Callable, Iterable, Mapping
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, Self, Unpack
from urllib.parse import urlsplit

from msgspec import structs

from byref import bridge
from byref.errors import UsageError
from byref.messages import Chunk, Reply, ToolChoice, Usage, to_messages
from byref.models.checks import ReplyCheck
from byref.models.prices import Destination, cost_now, may_have_a_price
from byref.models.providers import SECRET_NAME, Provider, locate
from byref.models.request import Listener, Request
from byref.models.settings import Settings, check_settings, merged
from byref.protocols.names import ProtocolName, check_protocol

if TYPE_CHECKING:
    from byref.models.remote import HttpBackEnd
    from byref.tools.tool import Tool, ToolLike


class _Overrides:
    """Process-wide switches, for `byref.testing`."""

    model: Model | None = None  # answers in place of every model
    forbid = False  # real back ends refuse


overrides = _Overrides()


class _ConnectionOptions(dict[str, Any]):
    """How a model is reached. It may hold a key, which no debugger's dump or pickle should."""

    def __repr__(self) -> str:
        return "<hidden>"

    def __deepcopy__(self, memo: object) -> Self:
        return self  # it never changes

    def __reduce__(self) -> tuple[Any, ...]:
        url = self["base_url"] or ""
        names = [*self["headers"], url.partition("?")[2]]
        key = self["api_key"]
        if (key and isinstance(key, str)) or "@" in url or any(map(SECRET_NAME.search, names)):
            raise UsageError(
                "This model holds a key, so it cannot be pickled. Make it in the other process, or leave the "
                "key to the provider's variable, or give api_key as a function."
            )
        return _ConnectionOptions, (dict(self),)


class RequestOptions(Settings, total=False):
    """What one request takes beside its messages: these options, and any of the `Settings`."""

    tools: Iterable[ToolLike] | None
    """Functions or tools to offer, in place of those from `bind_tools`."""
    tool_choice: ToolChoice | str | Mapping[str, Any] | None
    """Either "auto", "none", "required", a tool's name, or a `ToolChoice`."""
    parallel_tool_calls: bool | None
    """False asks for at most one call in the reply."""
    system: str | None
    """The system text."""


class Model:
    """A language model. It makes one request at a time, remembers nothing and runs no tool.

    Making one does no I/O. For a back end of your own, subclass it and write `respond`.

    Args:
        model: A name that picks the provider, such as "claude-sonnet-5-6", "ollama/qwen3" or "local".
            With `base_url`, it is the name to send.
        base_url: A server of your own. No key from the environment goes there.
        api_key: A key, or a plain or async function that is asked for one before each attempt.
            By default it comes from the provider's environment variable.
        protocol: The protocol to speak. By default it is the provider's, or "openai-chat" with `base_url`.
        provider: Who serves the model, such as `Bedrock(region=...)`. With `base_url`, only its deviations
            from the protocol apply.
        headers: Added to each request. They replace byref's own of the same name.
        timeout: The longest silence, in seconds. One attempt may take ten times that in all.
        max_retries: How many further attempts follow an error that a retry can help.
        **settings: `Settings` for every request that does not give its own: max_tokens, temperature, top_p,
            top_k, presence_penalty, frequency_penalty, seed, stop, reasoning_effort, text_calls, extra_body.
    """

    def __init__(
        self,
        model: str,
        *,
        base_url: str | None = None,
        api_key: str | Callable[[], str | Awaitable[str]] | None = None,
        protocol: ProtocolName | None = None,
        provider: str | Provider | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: float = 600,
        max_retries: int = 2,
        **settings: Unpack[Settings],
    ) -> None:
        if not isinstance(model, str) or not model.strip():
            raise UsageError(f'A model needs a name, such as "claude-sonnet-5-6" or "local", not {model!r}.')
        if base_url is not None and not str(base_url).lower().startswith(("http://", "https://")):
            raise UsageError("base_url must start with http:// or https://.")
        if not (api_key is None or isinstance(api_key, str) or callable(api_key)):
            raise UsageError("api_key must be a string, or a function that returns one.")
        if not isinstance(timeout, int | float) or not 0 < timeout < float("inf"):
            raise UsageError(f"timeout must be a number of seconds above 0, not {timeout!r}.")
        if not isinstance(max_retries, int) or max_retries < 0:
            raise UsageError(f"max_retries must be a whole number, 0 or more, not {max_retries!r}.")
        if protocol is not None:
            check_protocol(protocol)
        self.name = model.strip()
        self.settings = check_settings(settings)
        self.tools: tuple[Tool, ...] = ()
        self._bound: dict[str, Any] = {}
        self._provider_tools: list[Mapping[str, Any]] = []
        self._back_end: HttpBackEnd | None = None
        self._connection = _ConnectionOptions(
            base_url=base_url and str(base_url),
            api_key=api_key,
            protocol=protocol,
            provider=provider,
            headers=dict(headers or {}),
            timeout=timeout,
            max_retries=max_retries,
        )
        if type(self).respond is Model.respond and not self._is_local:
            _load_http_client_meanwhile()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_back_end": None}

    @cached_property
    def protocol(self) -> ProtocolName | None:
        """The protocol that its requests use, or None if its name picks no provider, as "local" does."""
        given = self._connection
        try:
            return locate(self.name, given["base_url"], given["protocol"], given["provider"])[0].protocol
        except UsageError:
            return None

    @property
    def _is_local(self) -> bool:
        return self.name.partition("/")[0] == "local" and not self._connection["base_url"]

    @cached_property
    def destination(self) -> Destination:
        """Where its requests go: the provider's name, the server's URL, and the name that is sent."""
        given = self._connection
        if self._is_local:
            return Destination("local", None, self.name)
        try:
            row, name = locate(self.name, given["base_url"], given["protocol"], given["provider"])
            url = urlsplit(row.base_url or "")
        except ValueError:
            return Destination(None, None, self.name)
        server = f"{url.scheme}://{url.netloc.rpartition('@')[2]}" if url.netloc else None
        return Destination(row.name or None, server, name)

    async def respond(self, request: Request, listener: Listener | None) -> Reply:
        """Answer one request. This is the method that a back end of your own replaces.

        Args:
            request: The messages, tools and settings. Leave its messages as they are.
            listener: If it is not None, it may be given the reply's chunks as they arrive.
        """
        if overrides.forbid:
            raise UsageError(
                f"Real models are forbidden here, and {self.name!r} is one. Use a ScriptedModel."
            )
        if self._back_end is None:
            if self._is_local:
                from byref.models import local

                return await local.respond(self.name, request, listener)
            from byref.models.remote import open_back_end

            self._back_end = await open_back_end(self.name, **self._connection)
        return await self._back_end.respond(request, listener)

    async def complete(self, request: Request, listener: Listener | None = None) -> Reply:
        """Answer a `Request` through `respond`, with this model's settings under the request's own.

        The reply's calls get unique ids, and a `problem` if they must not run. `listener` gets its chunks.
        """
        if request.settings:
            request = request.replace(settings=merged(self.settings, check_settings(request.settings)))
        elif self.settings:
            request = request.replace(settings=self.settings)
        if self._provider_tools or request.provider_tools:
            provider_tools = [*self._provider_tools, *request.provider_tools]
            request = request.replace(settings=_with_tools(request.settings, provider_tools))
        if request.tool_choice:
            _check_choice(request.tool_choice, request.tools)
        check = ReplyCheck(request, listener)
        reply = await (overrides.model or self).respond(request, None if listener is None else check)
        if not isinstance(reply, Reply):
            raise UsageError(f"{type(self).__name__}.respond must return a Reply, not {reply!r:.80}.")
        if reply.usage.cost is None and (self._may_have_a_price or reply.billed is not None):
            cost = await self.cost_of(reply.usage, reply.model) if reply.billed is None else reply.billed
            if cost is not None:
                reply = reply.replace(usage=structs.replace(reply.usage, cost=cost))
        return check.settle(reply)

    @cached_property
    def _may_have_a_price(self) -> bool:
        return may_have_a_price(self.destination)

    async def cost_of(self, usage: Usage, answered_by: str = "") -> float | None:
        """The dollars that one request of this `usage` costs, or None if the model has no known price.

        `answered_by` is the model that the reply names, if that is more exact than the one that was asked.
        """
        destination = self.destination
        if "genai_prices.data_snapshot" in sys.modules or not self._may_have_a_price:
            return cost_now(destination, usage, answered_by)
        return await bridge.in_worker(cost_now, destination, usage, answered_by)  # It loads the table.

    def bind_tools(
        self,
        tools: Iterable[ToolLike],
        *,
        tool_choice: ToolChoice | str | Mapping[str, Any] | None = None,
        parallel_tool_calls: bool | None = None,
    ) -> Self:
        """A new model that offers these tools in every request that names none of its own.

        Args:
            tools: Functions or tools. The definition of a tool that the provider runs itself, such as
                `{"type": "web_search"}`, is sent as it is, with every request.
            tool_choice: "auto", "none", "required", a tool's name, or a `ToolChoice`.
            parallel_tool_calls: False asks for at most one call in a reply.
        """
        bound = copy.copy(self)
        bound.tools, bound._provider_tools = _sorted_tools(tools)
        bound._bound = {"tool_choice": tool_choice, "parallel_tool_calls": parallel_tool_calls}
        return bound

    def invoke(self, messages: Any, **options: Unpack[RequestOptions]) -> Reply:
        """Make one request and wait for its reply. Raises a `ModelError` if it fails.

        Args:
            messages: A string, or a list of strings, `(role, text)` pairs, message dicts and replies.
            tools: Functions or tools to offer, in place of those from `bind_tools`.
            tool_choice: "auto", "none", "required", a tool's name, or a `ToolChoice`.
            parallel_tool_calls: False asks for at most one call in the reply.
            system: The system text.
            **options: Any of the `Settings`, such as max_tokens. They win over the model's own.
        """
        request = self._request(messages, **options)
        return bridge.run(self.complete(request))

    __call__ = invoke

    async def ainvoke(self, messages: Any, **options: Unpack[RequestOptions]) -> Reply:
        """Make one request under `await`. Raises a `ModelError` if it fails.

        As for `invoke`, the options are `tools`, `tool_choice`, `parallel_tool_calls`, `system` and any of
        the `Settings`.
        """
        return await self.complete(self._request(messages, **options))

    def stream(self, messages: Any, **options: Unpack[RequestOptions]) -> bridge.Stream[Chunk, Reply]:
        """Make one request, and iterate over its chunks. The stream's `result` is the whole `Reply`.

        As for `invoke`, the options are `tools`, `tool_choice`, `parallel_tool_calls`, `system` and any of
        the `Settings`.
        """
        request = self._request(messages, **options)
        return bridge.Stream(lambda sender: self.complete(request, _StreamListener(sender.send)))

    def astream(self, messages: Any, **options: Unpack[RequestOptions]) -> bridge.AsyncStream[Chunk, Reply]:
        """Make one request, and get its chunks with `async for`. The stream's `result` is the `Reply`.

        As for `invoke`, the options are `tools`, `tool_choice`, `parallel_tool_calls`, `system` and any of
        the `Settings`.
        """
        request = self._request(messages, **options)
        return bridge.AsyncStream(lambda sender: self.complete(request, _StreamListener(sender.send)))

    def _request(
        self,
        messages: Any,
        *,
        tools: Iterable[ToolLike] | None = None,
        tool_choice: ToolChoice | str | Mapping[str, Any] | None = None,
        parallel_tool_calls: bool | None = None,
        system: str | None = None,
        **settings: Any,
    ) -> Request:
        if not (history := to_messages(messages)):
            raise UsageError("A request needs at least one message.")
        if tools is None:
            tool_choice = tool_choice or self._bound.get("tool_choice")
        if parallel_tool_calls is None:
            parallel_tool_calls = self._bound.get("parallel_tool_calls")
        offered, provider_tools = (self.tools, []) if tools is None else _sorted_tools(tools)
        return Request(
            model=self,
            messages=[{"role": "system", "content": system}, *history] if system else history,
            tools=offered,
            provider_tools=provider_tools,
            tool_choice=ToolChoice.of(tool_choice) if tool_choice else None,
            parallel_tool_calls=parallel_tool_calls,
            settings=check_settings(settings),
        )


def _sorted_tools(tools: Iterable[ToolLike]) -> tuple[tuple[Tool, ...], list[Mapping[str, Any]]]:
    from byref.tools.making import sort_tools

    return sort_tools(tools)


def _with_tools(settings: Mapping[str, Any], provider_tools: list[Mapping[str, Any]]) -> dict[str, Any]:
    tools = list(settings.get("extra_body", {}).get("tools") or ())
    for tool in provider_tools:
        if tool not in tools:
            tools.append(dict(tool))
    return merged(settings, {"extra_body": {"tools": tools}})


def _check_choice(choice: ToolChoice, tools: tuple[Tool, ...]) -> None:
    if choice.type == "required" and not tools:
        raise UsageError('tool_choice="required" needs at least one tool.')
    if choice.name and all(tool.name != choice.name for tool in tools):
        names = ", ".join(tool.name for tool in tools) or "none"
        raise UsageError(f"tool_choice names {choice.name!r}, which is not offered. The tools are: {names}.")


class _StreamListener:
    """Passes a reply's chunks to the stream that `Model.stream` or `Model.astream` returned."""

    def __init__(self, send: Callable[[list[Chunk]], object]) -> None:
        self._send = send
        self._seen = False

    def add(self, chunks: list[Chunk]) -> None:
        if chunks:
            self._seen = True
            self._send(chunks)

    def restart(self) -> bool:
        return not self._seen


@cache
def _load_http_client_meanwhile() -> None:
    """aiohttp reads the system's certificates as it is imported, and other threads can work meanwhile.

    Until then both threads would only take turns, so this one waits. That leaves its own work for the gap.
    """

    def load() -> None:
        with contextlib.suppress(ImportError):  # The first request will report it.
            import aiohttp  # noqa: F401

    if "aiohttp" not in sys.modules:
        loading = threading.Thread(target=load, name="byref-import")
        loading.start()
        for _ in range(100):  # It could be waiting for an import that this thread is in the middle of.
            if "aiohttp.connector" not in sys.modules:
                loading.join(0.002)
