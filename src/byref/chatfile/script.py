"""A chat's text with its mentions expanded, and the tools and the model that they name."""

import copy
import os
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from functools import cached_property
from pathlib import Path
from typing import Any

from msgspec import structs

from byref import bridge
from byref.chat.chats import AsyncChat
from byref.chat.state import ChatState
from byref.chatfile.chat_tools import definition_from_mentions
from byref.chatfile.context import Context
from byref.chatfile.document import Document
from byref.chatfile.mentions import expand
from byref.chatfile.reader import conversation, read
from byref.chatfile.states import chat_from, state_of
from byref.chatfile.syntax import Block, escape_roles, split_blocks
from byref.errors import UsageError
from byref.messages import Content
from byref.models.model import Model
from byref.models.settings import SETTINGS, check_settings, merged
from byref.reading import read_text
from byref.sources.host import ToolHost
from byref.sources.tool_files import tool_for_file
from byref.tools.making import sort_tools
from byref.tools.tool import Tool
from byref.values.jsonform import to_json

MAX_NESTED_CHATS = 5

Pick = Callable[[Model | str | None], Model]
"""Chooses the model, given the one that the file mentions."""

_depth: ContextVar[int] = ContextVar("depth", default=0)


def picker(given: Model | str | None = None, **access: Any) -> Pick:
    """The given model, else the file's, else BYREF_MODEL, else the local one."""

    def pick(mentioned: Model | str | None) -> Model:
        model = given or mentioned or os.environ.get("BYREF_MODEL") or "local"
        return model if isinstance(model, Model) else Model(model, **access)

    return pick


class Script:
    """A chat file or a chat's text, read and with its mentions expanded. Making one runs nothing.

    `pick` chooses the model. `user` is a further message, which may hold mentions. `notify` tells the user
    something, such as that a schema file was written.
    """

    def __init__(
        self,
        source: Document | str,
        context: Context | None = None,
        pick: Pick | None = None,
        *,
        user: str | None = None,
        notify: Callable[[str], None] = lambda text: None,
    ) -> None:
        if not isinstance(context, Context | None):
            raise UsageError(f"The context must come from make_context, and is a {type(context).__name__}.")
        self.document = document = source if isinstance(source, Document) else None
        self.name = document.name if document else "<chat>"
        self.context = context or Context()
        if document:
            self.context = self.context.beside(document.path)
        self._pick, self._notify = pick, notify
        self._loaded: dict[Path, tuple[Tool, ...]] = {}
        self._finder = self.context.finder()
        self.blocks = conversation(
            document.text if document else str(source), self.name, titled=user is not None
        )
        said: list[Block] = []
        if user is not None:
            said = split_blocks(f"user:\n{escape_roles(user)}", "--user")[1:]
            said[0].line = said[0].text_line = 1
        self._expanded = expand([*self.blocks, *said], self._finder, document.name if document else None)
        blocks = self._expanded.blocks
        self.prompt: Content | None = None
        if user is not None:
            if blocks[-1].source != "--user" or sum(block.source == "--user" for block in blocks) > 1:
                raise UsageError(
                    "An @@ include in the user's message may not hold turns. Put it into the file."
                )
            spoken = read([blocks.pop()]).messages
            if not spoken:
                raise UsageError("The user's message is empty.")
            self.prompt = spoken[0]["content"]
        self.transcript = read(blocks, document.folder.fetch if document else None)
        if document:
            document.expect_results(self.transcript)

    @cached_property
    def mentioned_model(self) -> Model | str | None:
        return self._expanded.model.model or getattr(self._finder.from_sources("default"), "model", None)

    @cached_property
    def _plain_model(self) -> Model:
        if self._pick is None:
            raise UsageError("This needs a model, and none is in use.")
        return self._pick(self.mentioned_model)

    def model(self) -> Model:
        return self.with_settings(self._plain_model)

    def with_settings(self, model: Model) -> Model:
        """The model with the settings of the processors `prop` and `json_format`."""
        fields = dict(self._expanded.model.settings)
        if not fields:
            return model
        settings = {name: fields.pop(name) for name in SETTINGS if name in fields}
        if (wanted := fields.pop("response_format", None)) is not None:
            fields |= _format_fields(model, wanted)
        model = copy.copy(model)
        model.settings = merged(
            model.settings, check_settings(settings | ({"extra_body": fields} if fields else {}))
        )
        return model

    def host(self) -> ToolHost:
        """What `tools_from` needs to load tool files for this chat."""
        return ToolHost(
            read=lambda file, name: self.context.beside(file).read(name),
            model=(lambda: self._plain_model) if self._pick else None,
            load_chat=self._load_chat_tool,
            notify=self._notify,
            loaded=self._loaded,
        )

    def tools(self, more: Iterable[Any] | None = None) -> list[Any]:
        """Load the mentioned tools. Of two with one name the later wins, and `more` come last."""
        mentioned = [tool for item in self._expanded.tools for tool in item.load(self.host())]
        ours, of_the_provider = sort_tools(more)
        return [*{tool.name: tool for tool in (*mentioned, *ours)}.values(), *of_the_provider]

    def state(self, *, to_run: bool) -> ChatState:
        """The state for a `Chat`. Call this only once, since the state shares the transcript's messages."""
        state = state_of(self.transcript, self.document, to_run=to_run)
        state.system = self.system_text(state.system)
        return state

    def system_text(self, written: str | None) -> str | None:
        """The system text with what the processor `json_format` adds to it."""
        wanted = self._expanded.model.settings.get("response_format")
        if not isinstance(wanted, dict):
            return written
        schema = _named_schema(wanted).get("schema")
        rule = "Answer with JSON alone." + (f" It must fit this schema: {to_json(schema)}" if schema else "")
        return "\n\n".join(filter(None, (written, rule)))

    def _load_chat_tool(self, file: Path) -> Tool:
        source = read_text(file)

        async def call(**arguments: Any) -> str:
            return await self._run_sub_chat(file, arguments)

        return tool_for_file(
            file, call, lambda: definition_from_mentions(file, source, self.context), self.host()
        )

    async def _run_sub_chat(self, file: Path, arguments: dict[str, Any]) -> str:
        pick = self._pick
        if pick is None:
            raise UsageError(f"{file.name} needs a model, and none is in use.")
        if _depth.get() >= MAX_NESTED_CHATS:
            raise UsageError(f"Chats may call chats only {MAX_NESTED_CHATS} levels deep.")

        def prepare() -> AsyncChat:
            document = Document(file)
            document.read()
            context = self.context.with_texts(arguments)
            script = Script(
                document, context, lambda own: pick(own or self.mentioned_model), notify=self._notify
            )
            state, tools = with_user_turn(script.state(to_run=True)), script.tools()
            return chat_from(AsyncChat, script.model(), tools, state, document, tc_refs=bool(tools) or None)

        token = _depth.set(_depth.get() + 1)
        try:
            reply = await (await bridge.in_worker(prepare))()
        finally:
            _depth.reset(token)
        if reply.finish_reason == "paused":
            raise UsageError(f"{file.name} called a tool that needs approval, which it cannot ask for.")
        return reply.text


def with_user_turn(state: ChatState) -> ChatState:
    """Providers need a user's message, so a chat that has only system text sends that text as one."""
    if state.hist or state.round or not state.system:
        return state
    return structs.replace(state, system=None, hist=[{"role": "user", "content": state.system}])


def _named_schema(wanted: dict[str, Any]) -> dict[str, Any]:
    named = wanted.get("json_schema", {})
    if not isinstance(named, dict):
        raise UsageError(
            "The json_schema of a response_format must be an object. Use the processor json_format."
        )
    return named


def _format_fields(model: Model, wanted: Any) -> dict[str, Any]:
    """The request's field for a `response_format`. Only OpenAI's protocols have one."""
    protocol = model.protocol
    if protocol == "openai-responses" and isinstance(wanted, dict):
        return {"text": {"format": {"type": wanted.get("type"), **_named_schema(wanted)}}}
    return {"response_format": wanted} if protocol == "openai-chat" else {}
