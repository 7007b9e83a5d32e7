"""Running a chat file: what `run_chat` and `byref run` share."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Awaitable, Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, Unpack

from msgspec import structs

from byref.chat.base import CHAT_OPTION_NAMES
from byref.chat.chats import Chat
from byref.chat.options import NO_TYPE, ChatOptions, MessageOptions
from byref.chat.state import ChatState
from byref.chatfile.context import Context
from byref.chatfile.document import Document, is_chat_name
from byref.chatfile.folder import writing
from byref.chatfile.saver import FileSaver
from byref.chatfile.script import Script, picker, with_user_turn
from byref.chatfile.states import chat_from
from byref.errors import UsageError
from byref.messages import EXTRA, Output, Reply, text_of
from byref.models.model import Model
from byref.models.request import Request
from byref.refs.expanding import Expander
from byref.workspace.base import BaseWorkspace
from byref.workspace.hooks import Stop
from byref.workspace.options import Config

if TYPE_CHECKING:
    from typing_extensions import TypeForm


@contextlib.contextmanager
def opened(
    path: str | os.PathLike[str],
    *,
    save: bool,
    create: bool = False,
    notify: Callable[[str], None] = lambda text: None,
) -> Iterator[Document]:
    """The file, read. To `save`, it is also locked, and brought up to date at the end.

    With `create` too, a NAME.chat that does not exist starts empty.
    """
    document = Document(path, notify)
    create = create and save and is_chat_name(document.path)
    if save:
        document.check_is_chat()
    with (
        document.folder.locked() if create or (save and document.path.is_file()) else contextlib.nullcontext()
    ):
        if create and not document.path.exists():
            document.folder.drop_journal()  # of a chat that was deleted or moved away
            with writing(document.path):
                document.path.touch()
            notify(f"{document.name} is a new file.")
        document.read()
        if save:
            document.repair()
        try:
            yield document
        finally:
            if save:
                document.catch_up(more_follows=False)


class ChatFileRun:
    """A script's chat, ready to go on. `user` is the message as it was given to the script."""

    def __init__(
        self,
        script: Script,
        tools: Iterable[Any] | None,
        *,
        user: str | None,
        save: bool,
        step: bool,
        **options: Any,
    ) -> None:
        state = script.state(to_run=True)
        if script.prompt is None and not save:
            state = with_user_turn(state)
        hist, round_ = state.hist, state.round
        if script.prompt is None and not hist and not round_:
            raise UsageError(f"{script.name} has no message to answer. Add a line such as 'user: Hello'.")
        self.prompt = script.prompt
        self.answer: Reply | None = None  # the file's own, if there is nothing to go on from
        if self.prompt is None and not round_ and hist[-1]["role"] == "assistant":
            text = text_of(hist[-1]["content"])
            self.answer = Reply(
                text=_expanded(text, state, script) if options.get("expand_answers") else text
            )
            return
        calls = [*round_.calls, *round_.children.values()] if round_ else []
        started = [call for call in calls if call.status in ("starting", "running")]
        self.interrupted = [call.name for call in started if not call.read_only]
        self.proposed: Reply | None = None  # a step's reply, whose calls have not run
        self._stepped = round_ is not None and self.prompt is None  # Then its calls are the step.
        if step:
            if options.get("around_request"):
                raise UsageError("step=True cannot go with around_request.")
            options["around_request"] = self._one_step
        offered = script.tools(tools)
        if round_ or any(map(callable, offered)):  # A provider's own tools take no references.
            options.setdefault("tc_refs", True)
        state = structs.replace(state, references=bool(script.transcript.names))
        self.chat = chat_from(Chat, script.model(), offered, state, script.document, **options)
        self._saver = FileSaver(self.chat, script.document, user) if save and script.document else None
        self.chat.savers += filter(None, [self._saver])

    async def _one_step(self, request: Request, send: Callable[[Request], Awaitable[Reply]]) -> Reply:
        if self._stepped:
            raise Stop
        self._stepped = True
        reply = await send(request)
        if not reply.tool_calls or any(call.problem for call in reply.tool_calls):
            return reply  # calls that were cut off must fail now, since the file cannot mark them
        self.proposed = reply
        if self._saver is not None:
            message = reply.to_message()
            if self.chat.conversation.workspace.references:  # The calls refer to each other by these names.
                names = {call.id: self.chat.results.name_at(at) for at, call in enumerate(reply.tool_calls)}
                message[EXTRA] = message.get(EXTRA, {}) | {"names": names}
            self._saver.append([message])
        raise Stop


def _expanded(answer: str, state: ChatState, script: Script) -> str:
    """A file's last answer as it was shown. That takes its results, and no tool or model."""
    blobs = script.document.folder.blobs if script.document else None
    workspace = BaseWorkspace(Config(tools={}, blobs=blobs), references=True)
    workspace.restore(state, state.hist)
    return Expander(workspace.results).add(answer, last=True)


class RunChatOptions(ChatOptions[Any], MessageOptions, total=False):
    """The options of a chat and of a message together."""


def run_chat(
    text_or_path: str | os.PathLike[str],
    context: Context | None = None,
    *,
    model: Model | str | None = None,
    tools: Iterable[Any] | None = None,
    user: str | None = None,
    save: bool = False,
    step: bool = False,
    output: TypeForm[Output] = NO_TYPE,
    deps: Any = None,
    **options: Unpack[RunChatOptions],
) -> Reply[Output]:
    """Go on with a chat until the model answers. A string of one line that ends in `.chat` is a path.

    Args:
        text_or_path: The chat's text, or its file.
        context: What mentions mean, from `make_context`.
        model: Takes the place of the one that the chat mentions.
        tools: They join those that the chat mentions.
        user: A message to add first.
        save: Whether to append to the file.
        step: Make one request only, or only run the calls at the end.
        output: The type of the answer.
        deps: Your own object, for a tool's `CallContext` and for hooks.
        **options: Those of a message: `max_steps`, `token_budget`, `cost_budget`, `tool_choice`,
            `parallel_tool_calls`, `values` and the model's `Settings`. And those of `Chat`: `system`,
            `tc_refs`, `record`, `compact_at`, `around_request`, `on_event`, `concurrent`, `max_concurrency`,
            `inline_limit`,
            `max_result_bytes`, `compute`, `max_items`, `reachable`, `approve`, `around_call`, `checkpoint`,
            `blobs`, `executor` and `expand_answers`. The file takes the place of `hist` and `state`.
    """
    text = text_or_path if isinstance(text_or_path, str) and not _is_path(text_or_path) else None
    if save and text is not None:
        raise UsageError("save=True needs the path of a chat file, not its text.")
    of_message: dict[str, Any] = dict(options)
    of_chat = {name: of_message.pop(name) for name in CHAT_OPTION_NAMES & options.keys()}
    file = opened(text_or_path, save=save, create=bool(user))
    with file if text is None else contextlib.nullcontext(text) as source:
        script = Script(source, context, picker(model), user=user)
        session = ChatFileRun(script, tools, user=user, save=save, step=step, deps=deps, **of_chat)
        if session.answer is not None:
            return session.answer
        reply = session.chat(session.prompt, output=output, **of_message)
        return session.proposed or reply


def _is_path(text: str) -> bool:
    return "\n" not in text and text.lower().endswith(".chat") and ": " not in text
