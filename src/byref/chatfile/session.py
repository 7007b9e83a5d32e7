"""Running a chat file: what `run_chat` and `byref run` share."""

import contextlib
import inspect
import os
from collections.abc import Awaitable, Callable, Iterable, Iterator
from typing import Any

from byref.chat.base import BaseChat
from byref.chat.chats import Chat
from byref.chatfile.context import Context
from byref.chatfile.document import Document, is_chat_name
from byref.chatfile.folder import writing
from byref.chatfile.keeper import Keeper
from byref.chatfile.script import Script, picker, with_user_turn
from byref.errors import UsageError
from byref.events import Event, RoundFinished
from byref.messages import EXTRA, Reply, text_of
from byref.models.model import Model
from byref.models.request import Request
from byref.workspace.hooks import Stop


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


class Session:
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
        hist, round_ = state["hist"], state["round"]
        if script.prompt is None and not hist and not round_:
            raise UsageError(f"{script.name} has no message to answer. Add a line such as 'user: Hello'.")
        self.prompt = script.prompt
        self.answer: Reply | None = None  # the file's own, if there is nothing to go on from
        if self.prompt is None and not round_ and hist[-1]["role"] == "assistant":
            self.answer = Reply(text=text_of(hist[-1]["content"]))
            return
        calls = zip(round_["message"]["tool_calls"], round_["calls"], strict=True) if round_ else ()
        self.interrupted: list[str] = [call["function"]["name"] for call, job in calls if job.get("started")]
        self.proposed: Reply | None = None  # a step's reply, whose calls have not run
        self._stepped = False
        if step:
            if options.get("around_request"):
                raise UsageError("step=True cannot go with around_request.")
            options["around_request"] = self._one_step
        offered = script.tools(tools)
        if offered or round_:
            options.setdefault("tc_refs", True)
        self.chat = Chat(
            script.model(), offered, state=state | {"references": bool(script.transcript.names)}, **options
        )
        self._keeper = Keeper(self.chat, script.document, user) if save and script.document else None
        self.chat._observers.append(self._observe)

    def _observe(self, event: Event) -> None:
        self._stepped |= type(event) is RoundFinished and self.prompt is None

    async def _one_step(self, request: Request, send: Callable[[Request], Awaitable[Reply]]) -> Reply:
        if self._stepped:
            raise Stop
        self._stepped = True
        reply = await send(request)
        if not reply.tool_calls or any(call.problem for call in reply.tool_calls):
            return reply  # calls that were cut off must fail now, since the file cannot mark them
        self.proposed = reply
        if self._keeper is not None:
            message = reply.to_message()
            if self.chat._conversation.references:  # the calls refer to each other by these names
                names = {call.id: self.chat.results.name_at(at) for at, call in enumerate(reply.tool_calls)}
                message[EXTRA] = message.get(EXTRA, {}) | {"names": names}
            self._keeper.append([message])
        raise Stop


def run_chat(
    text_or_path: str | os.PathLike[str],
    context: Context | None = None,
    *,
    model: Model | str | None = None,
    tools: Iterable[Any] | None = None,
    user: str | None = None,
    save: bool = False,
    step: bool = False,
    **options: Any,
) -> Reply:
    """Go on with a chat until the model answers. A string of one line that ends in `.chat` is a path.

    `user` adds a message, and `save` appends to the file. `step` makes one request, or runs the calls at
    the end. Other options are those of `Chat` and of its call, such as `approve` or `max_steps`.
    """
    text = text_or_path if isinstance(text_or_path, str) and not _is_path(text_or_path) else None
    if save and text is not None:
        raise UsageError("save=True needs the path of a chat file, not its text.")
    own = {name: options.pop(name) for name in inspect.signature(BaseChat).parameters if name in options}
    file = opened(text_or_path, save=save, create=bool(user))
    with file if text is None else contextlib.nullcontext(text) as source:
        script = Script(source, context, picker(model), user=user)
        session = Session(script, tools, user=user, save=save, step=step, **own)
        if session.answer is not None:
            return session.answer
        reply = session.chat(session.prompt, **options)
        return session.proposed or reply


def _is_path(text: str) -> bool:
    return "\n" not in text and text.lower().endswith(".chat") and ": " not in text
