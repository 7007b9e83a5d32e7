"""Messages, calls and replies: the plain values that all other parts exchange.

A message is a dict in the Chat Completions shape. What that shape has no place for rides under
`message["byref"]`, which is never sent as it is:

    assistant   native   the turn as its provider sent it, for replay to that provider
                citations  each `Citation` of the text, as a dict
    tool        tool     the tool's name
                error    true if the call failed
                failure  how it failed, as in the event `CallFinished`
                ref      the result's name, with references on
                form     "text" or "json" if the content, less its label, is the whole value
"""

from collections.abc import Iterable, Mapping
from typing import Any, Generic, Literal, Self, TypedDict, Unpack

from msgspec import Struct, ValidationError, convert, field, structs
from typing_extensions import TypeVar

from byref.errors import CallError, UsageError
from byref.files import File, file_in, media_type_in
from byref.foreign_messages import converted, is_foreign
from byref.values.jsonform import NoJsonForm, to_json, to_text
from byref.values.written_json import parse_json

Message = dict[str, Any]
Block = dict[str, Any]  # {"type": "text", "text": ...}, or an `image_url` or `file` as in `files.py`
Content = str | list[Block]
FinishReason = Literal["stop", "tool_calls", "length", "refusal", "max_steps", "budget", "paused", "stopped"]
Exact = Literal["text", "json"]  # how a value can be read back from content that shows all of it
Output = TypeVar("Output", default=Any)

EXTRA = "byref"


class Usage(Struct, frozen=True):
    """Token counts that mean the same for every provider."""

    input_tokens: int = 0
    """What the model read, cached tokens included."""
    output_tokens: int = 0
    """What the model wrote, reasoning included."""
    cached_tokens: int = 0
    """The part of the input that came from the provider's prompt cache."""
    cache_write_tokens: int = 0
    """The part of the input that went into that cache."""
    reasoning_tokens: int = 0
    """The part of the output that was reasoning."""
    requests: int = 0
    """How many requests these counts sum up."""
    saved_tokens: int = 0
    """An estimate, at four characters a token, of what references kept the model from reading and writing.

    Each value counts once, however many requests would have repeated it, and the fixed instructions on
    references do not count. What `read_result` costs is taken off, so the estimate can be negative.
    """
    cost: float | None = None
    """Dollars, from the provider or else from the extra `prices`. None if any request has no known price."""

    @property
    def total_tokens(self) -> int:
        """Input and output together."""
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        if (self.cost is None and self.requests) or (other.cost is None and other.requests):
            cost = None  # A part of it has no known price.
        else:
            cost = other.cost if self.cost is None else self.cost + (other.cost or 0)
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cached_tokens + other.cached_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
            self.reasoning_tokens + other.reasoning_tokens,
            self.requests + other.requests,
            self.saved_tokens + other.saved_tokens,
            cost,
        )

    def to_dict(self) -> dict[str, Any]:
        """The counts by name, and `cost` if it is known."""
        return {name: figure for name, figure in structs.asdict(self).items() if figure is not None}


class ToolCall(Struct, frozen=True, repr_omit_defaults=True):
    """A model's request to run a tool. `problem` says why it must not run, if the reply rules that out."""

    id: str
    """What ties the call to its result."""
    name: str
    """The tool's name."""
    arguments: str = "{}"
    """JSON text, as the model wrote it. `get_arguments()` parses it."""
    problem: str | None = None

    def get_arguments(self) -> dict[str, Any]:
        """The arguments as a fresh dict. Raises `CallError` if the call is not fit to run.

        They are not validated yet, and references in them are still text.
        """
        if self.problem:
            raise CallError(self.problem)
        try:
            arguments = parse_json(self.arguments) if self.arguments.strip() not in ("", "null") else {}
            if isinstance(arguments, str) and arguments.lstrip().startswith("{"):  # it was encoded twice
                arguments = parse_json(arguments)
        except ValueError as error:
            raise CallError(f"The arguments for {self.name} are not valid JSON: {error}") from None
        if not isinstance(arguments, dict):
            raise CallError(f"The arguments for {self.name} must be one JSON object.")
        return arguments

    def __getitem__(self, key: str) -> Any:
        if key == "args":
            return self.get_arguments()
        return {"id": self.id, "name": self.name, "type": "tool_call"}[key]

    def to_dict(self) -> dict[str, Any]:
        """The call as an entry of `tool_calls` in the Chat Completions shape."""
        return {
            "id": self.id,
            "type": "function",
            "function": {"name": self.name, "arguments": self.arguments},
        }

    @classmethod
    def from_dict(cls, entry: Mapping[str, Any]) -> Self:
        """Read one entry of an assistant message's `tool_calls`."""
        function = entry["function"]
        if not isinstance(entry["id"], str) or not isinstance(function["name"], str):
            raise TypeError("a call's id and name must be strings")
        return cls(entry["id"], function["name"], to_text(function.get("arguments") or "{}"))


class Citation(Struct, frozen=True):
    """A source that the provider gives for a part of a reply's text, such as a page from its web search."""

    url: str | None = None
    """Where the source is. None for a document that has no address."""
    title: str = ""
    """The source's title or file name."""
    quote: str = ""
    """The source's own words, if the provider gives them."""
    start: int = 0
    """Where the part begins, so that it is `reply.text[start:end]`."""
    end: int = 0
    """Where the part ends. It equals `start` if the provider marks only a place."""

    def to_dict(self) -> dict[str, Any]:
        """The fields by name."""
        return structs.asdict(self)


def citations_of(message: Message) -> tuple[Citation, ...]:
    """The citations that `Reply.to_message` kept. An edit that has damaged them costs only these."""
    try:
        return convert(message.get(EXTRA, {}).get("citations", ()), tuple[Citation, ...])
    except ValidationError:
        return ()


class ReplyChanges(TypedDict, total=False):
    text: str
    tool_calls: list[ToolCall]
    finish_reason: FinishReason
    usage: Usage
    id: str
    model: str
    reasoning: str
    citations: tuple[Citation, ...]
    native: dict[str, Any] | None
    billed: float | None
    output: Any


class Reply(Struct, Generic[Output], kw_only=True, repr_omit_defaults=True):
    """What a model answered.

    `finish_reason` is "stop", "tool_calls", "length" or "refusal". A chat adds "max_steps", "budget",
    "paused" and "stopped".
    """

    text: str = ""
    """What the model said, without its reasoning."""
    tool_calls: list[ToolCall] = field(default_factory=list)
    """The calls that it asked for, in order."""
    finish_reason: FinishReason = "stop"
    usage: Usage = Usage()
    """The tokens spent. From a chat, the sum over all requests for the message."""
    id: str = ""
    """The provider's id for the response, if it gave one."""
    model: str = ""
    """The name of the model that answered."""
    reasoning: str = ""
    """The reasoning, as far as the provider shows it."""
    citations: tuple[Citation, ...] = ()
    """The sources that the provider gives for parts of `text`."""
    native: dict[str, Any] | None = None
    """The provider's own form of the turn, as JSON. It is sent back to that provider only."""
    billed: float | None = None
    """The US dollars for one request, if the provider says so, as OpenRouter does. None from a chat."""
    # `Any` stands for None, so that a type checker asks for no check of that.
    output: Output | Any = None
    """The answer of the type that `output=` asked for, or the value of a `Stop`. Otherwise None."""

    @property
    def content(self) -> str:
        """The same as `text`, under LangChain's name for it."""
        return self.text

    @property
    def has_tool_calls(self) -> bool:
        """Whether `tool_calls` holds any call."""
        return bool(self.tool_calls)

    def replace(self, **changes: Unpack[ReplyChanges]) -> "Reply":
        """A copy in which the named fields have other values.

        They are `text`, `tool_calls`, `finish_reason`, `usage`, `id`, `model`, `reasoning`, `citations`,
        `native`, `billed` and `output`.
        """
        return structs.replace(self, **changes)

    def to_message(self) -> Message:
        """The reply as an assistant message in the Chat Completions shape, to add to a history."""
        message: Message = {"role": "assistant", "content": self.text}
        if self.tool_calls:
            message["content"] = self.text or None
            message["tool_calls"] = [call.to_dict() for call in self.tool_calls]
        if self.native:
            message[EXTRA] = {"native": self.native}
        if self.citations:
            message.setdefault(EXTRA, {})["citations"] = [each.to_dict() for each in self.citations]
        return message

    def __str__(self) -> str:
        return self.text

    def _repr_html_(self) -> str:
        from html import escape

        calls = "".join(
            f"<pre>{escape(call.name)}({escape(call.arguments)})</pre>" for call in self.tool_calls
        )
        facts = "".join(
            f"<li>{name}: {escape(str(getattr(self, name)))}</li>"
            for name in ("id", "model", "finish_reason", "usage")
        )
        return (
            f'<div style="white-space: pre-wrap">{escape(self.text)}</div>{calls}'
            f"<details><summary>Details</summary><ul>{facts}</ul></details>"
        )


class Chunk(Struct, frozen=True, gc=False):
    """A piece of a streamed reply. Each call appears once, when its arguments are complete."""

    delta: str = ""
    """The next piece of the text."""
    reasoning: str = ""
    """The next piece of the reasoning."""
    tool_calls: tuple[ToolCall, ...] = ()
    """The calls that have just become complete."""

    @property
    def has_tool_calls(self) -> bool:
        """Whether `tool_calls` holds any call."""
        return bool(self.tool_calls)


class ToolChoice(Struct, frozen=True):
    """Whether the model may ("auto"), must ("required") or must not ("none") call, or which "function"."""

    type: Literal["auto", "none", "required", "function"] = "auto"
    """One of those four modes."""
    name: str | None = None
    """With the type "function", the tool that the model has to call."""

    def __post_init__(self) -> None:
        if self.type not in ("auto", "none", "required", "function"):
            raise UsageError(f"ToolChoice type must be auto, none, required or function, not {self.type!r}.")
        if (self.type == "function") != bool(self.name):
            raise UsageError('A name goes with type "function": ToolChoice("function", name="my_tool").')

    @classmethod
    def of(cls, choice: "ToolChoice | str | Mapping[str, Any]") -> "ToolChoice":
        """Read a mode, a tool's name, or the Chat Completions dict."""
        if isinstance(choice, ToolChoice):
            return choice
        if isinstance(choice, Mapping):
            return cls(choice.get("type", "function"), choice.get("function", choice).get("name"))
        if not isinstance(choice, str):
            raise UsageError(f"tool_choice takes auto, none, required or a tool's name, not {choice!r:.80}.")
        if choice == "auto" or choice == "none" or choice == "required":
            return cls(choice)  # type: ignore[arg-type]
        return cls("required") if choice == "any" else cls("function", choice)


class ToolResponse:
    """A tool's result made of texts and files. Its value, for references, is the list of blocks.

    Args:
        content: Strings, `File`s, the bytes of an image, a PDF or audio, and Chat Completions `text` or
            `image_url` parts.
    """

    def __init__(self, content: Iterable[Block | str | bytes | File] | bytes | File) -> None:
        parts = [content] if isinstance(content, str | bytes | File | Mapping) else content
        self.content = [to_block(part) for part in parts]

    def __repr__(self) -> str:
        return f"ToolResponse({self.content!r})"


def to_block(part: Any) -> Block:
    """A content block from a string, a `File`, the bytes of an image, a PDF or audio, or a block."""
    if isinstance(part, str):
        return {"type": "text", "text": part}
    if isinstance(part, bytes):
        if not media_type_in(part):
            raise UsageError(
                "Bytes in a message must be a PDF, audio, or a PNG, JPEG, GIF or WebP image. "
                "For a text, write File(data, name=...)."
            )
        part = File(part)
    if isinstance(part, File):
        return part.to_block()
    if not _is_block(part):
        raise UsageError(
            f"A part of a message is a string, a File such as File(Path(...)), or a block: {part!r:.80}"
        )
    return dict(part)


def _is_block(part: Any) -> bool:
    match part:
        case {"type": "text", "text": str()} | {"type": "image_url", "image_url": {"url": str()}}:
            return True
    return file_in(part) is not None


def to_content(content: Any) -> Content:
    """The content of a message, from a string or from parts."""
    if isinstance(content, str):
        return content
    return [to_block(part) for part in (content if isinstance(content, list | tuple) else [content])]


def text_of(content: Content | None) -> str:
    """The text of a message's content, without its images and files."""
    if isinstance(content, list):
        return "\n".join(block["text"] for block in content if block.get("type") == "text")
    return content or ""


def added_as(message: Message) -> str | None:
    """Why byref added this message in the user's role, such as "retry". None if byref did not add it."""
    kind: str | None = message.get(EXTRA, {}).get("added")
    return kind


class _Message(dict[str, Any]):
    """A message dict whose keys can be read as attributes too."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None


class SystemMessage(_Message):
    """The system text, as a message dict."""

    def __init__(self, content: str) -> None:
        super().__init__(role="system", content=content)


class HumanMessage(_Message):
    """What the user says, as a message dict. `content` is a string, or strings, files and blocks."""

    def __init__(self, content: Any) -> None:
        super().__init__(role="user", content=to_content(content))


class ToolMessage(_Message):
    """The result of a call, as a message dict.

    Args:
        content: A string, a `File`, a `ToolResponse` or content blocks. Any other value is sent as JSON.
        tool_call_id: The id of the call.
        name: The tool's name.
        status: "error" tells the model that the call failed.
    """

    def __init__(
        self,
        content: Any,
        tool_call_id: str,
        name: str | None = None,
        status: Literal["success", "error"] = "success",
    ) -> None:
        if isinstance(content, ToolResponse):
            content = content.content
        elif isinstance(content, File):
            content = [content.to_block()]
        elif not (isinstance(content, list) and content and all(map(_is_block, content))):
            try:
                content = to_text(content)
            except NoJsonForm:
                content = str(content)
        super().__init__(role="tool", tool_call_id=tool_call_id, content=content)
        if extra := {key: value for key, value in (("tool", name), ("error", status == "error")) if value}:
            self[EXTRA] = extra


_ROLES = {"human": "user", "ai": "assistant", "developer": "system"} | {
    role: role for role in ("system", "user", "assistant", "tool")
}


def to_message(item: Any) -> Message:
    """A message from a dict, a `Reply`, a `(role, text)` pair, or a string or `File` from the user.

    It also takes a message of LangChain or of a vendor's SDK.
    """
    if is_foreign(item):
        item, *more = list(converted([item])) or [item]
        if more:
            raise UsageError("This stands for several messages. Give it in a list, such as hist=[...].")
    return _own_message(item)


def _own_message(item: Any) -> Message:
    match item:
        case Reply():
            return item.to_message()
        case str():
            return {"role": "user", "content": item}
        case File():
            return {"role": "user", "content": [item.to_block()]}
        case (str() as role, content):
            item = {"role": role, "content": to_content(content)}
    if not isinstance(item, dict) or item.get("role") not in _ROLES:
        raise UsageError(f"A message needs the role system, user, assistant or tool: {item!r:.80}")
    role = _ROLES[item["role"]]
    if role == "tool" and not isinstance(item.get("tool_call_id"), str):
        raise UsageError(f"A tool message needs a tool_call_id: {item!r:.80}")
    if not isinstance(extra := item.get(EXTRA, {}), dict) or not isinstance(extra.get("ref", ""), str):
        raise UsageError(f"The {EXTRA!r} key of a message is damaged: {extra!r:.80}")
    if isinstance(content := item.get("content"), list):
        if not all(
            isinstance(part, dict) and (part.get("type") != "text" or _is_block(part)) for part in content
        ):
            raise UsageError(
                f"The parts of a message must be blocks in the Chat Completions shape: {item!r:.80}"
            )
    elif not isinstance(content, str | None):
        item = {**item, "content": to_json(content)}
    return item if type(item) is dict and role == item["role"] else {**item, "role": role}


def to_messages(messages: Any) -> list[Message]:
    """A new list of messages from one message or many."""
    is_one = isinstance(messages, str | dict | Reply | File) or is_foreign(messages)
    return [_own_message(item) for item in converted([messages] if is_one else messages)]
