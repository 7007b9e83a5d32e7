"""Plays the model's turns of a chat file, and checks that the program asks for them as the file did."""

import os
import re
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from itertools import takewhile
from typing import Any

from byref.chatfile.document import Document
from byref.chatfile.mentions import mentions_in
from byref.chatfile.reader import conversation, read
from byref.chatfile.replay.directives import varying_in
from byref.chatfile.replay.texts import TextPair, nearest, paired, paired_contents
from byref.chatfile.syntax import Block, unescape_mentions
from byref.errors import UsageError
from byref.messages import EXTRA, Content, Message, Reply, ToolCall, added_as, text_of
from byref.models.request import Request
from byref.refs.labels import unlabelled, without_note, without_our_notes
from byref.tools.rendering import show
from byref.tools.tool import instructions_of
from byref.values.credentials import MASK
from byref.values.digests import digest
from byref.values.jsonform import to_json
from byref.values.previews import preview

_NUMBERED = re.compile(r"(?<!\$)\$`(r\d+)\b")
_IN_CODE = re.compile(r"(?<![\w.'\"])r\d+\b(?!['\"])")


class Playback:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._document = document = Document(path)
        document.read()
        self._blocks = conversation(document.text, document.name)
        self._transcript = transcript = read(self._blocks, document.folder.fetch)
        self._varying = varying_in(block for _, block in transcript.comments)
        # A new chat counts its calls from r1, so references are renumbered to match.
        self._new_names = {
            transcript.names[call_id]: f"r{number}"
            for number, call_id in enumerate(transcript.calls, 1)
            if call_id in transcript.names
        }

    def turns(self, *, strict: bool) -> list[Reply | Callable[[Request], Reply]]:
        """For `ScriptedModel`. With `strict`, each first checks its request."""
        turns: list[Reply | Callable[[Request], Reply]] = []
        start = 0
        for position, message in enumerate(self._transcript.messages):
            if message["role"] == "assistant":
                calls = [*map(self._renumbered, message.get("tool_calls", ()))]
                reply = Reply(text=text_of(message["content"]), tool_calls=calls)
                turns.append(partial(self._checked, reply, range(start, position)) if strict else reply)
                start = position + 1
        return turns

    def _renumbered(self, entry: dict[str, Any]) -> ToolCall:
        call, names = ToolCall.from_dict(entry), self._new_names
        if not names:
            return call
        # No call is named r0, so a reference to a deleted round fails.
        arguments = _NUMBERED.sub(lambda found: f"$`{names.get(found[1], 'r0')}", call.arguments)
        if call.name.removeprefix("byref_") == "compute" and any(old != new for old, new in names.items()):
            code = _IN_CODE.sub(lambda found: names.get(found[0], "r0"), call.get_arguments().get("code", ""))
            arguments = to_json({"code": code}) if code else arguments
        return ToolCall(call.id, call.name, arguments)

    def _checked(self, reply: Reply, positions: range, request: Request) -> Reply:
        """`positions` are those of the file's messages between the reply and the one before it."""
        messages = self._transcript.messages
        if messages[0]["role"] == "system":
            block = next(block for block in self._blocks if block.role == "system" and block.text)
            self._compare(block, "system text", self._typed(block, _system_text(request), request))
        expected = [position for position in positions if _counts(messages[position])]
        latest = takewhile(lambda message: message["role"] != "assistant", reversed(request.messages))
        sent = [message for message in latest if _counts(message)][::-1]
        roles = [[message["role"] for message in each] for each in ([messages[at] for at in expected], sent)]
        if roles[0] != roles[1]:
            told = [", ".join(each[:10]) or "nothing" for each in roles]
            place = self._block_at(expected[0]).place() if expected else self._document.name
            raise _strays(place, f"It adds these messages: {told[1]}. The file has: {told[0]}.")
        for position, message in zip(expected, sent, strict=True):
            block = self._block_at(position)
            if message["role"] == "user":
                self._compare(block, "message", self._typed(block, text_of(message["content"]), request))
            else:
                self._compare(block, "result", self._result(messages[position], message, request))
        self._check_tools(reply.tool_calls, request)
        return reply

    def _block_at(self, position: int) -> Block:
        transcript = self._transcript
        return (
            transcript.prompts.get(position)
            or transcript.results[transcript.messages[position]["tool_call_id"]]
        )

    def _typed(self, block: Block, sent: str, request: Request) -> TextPair:
        """The file's mentions are not expanded, so each stands for any text. White space does not count."""
        text, pieces, done = block.text, [], 0
        for mention in mentions_in(block):
            pieces.append(text[done : mention.start])
            done = mention.end
        text = unescape_mentions(MASK.join([*pieces, text[done:]]))
        if block.role == "system":
            text = _without_instructions(text, request)
        else:  # Older files have our notes inside the user's message.
            text, sent = without_our_notes(text), without_our_notes(sent)
        folded = [re.sub(rf" ?{re.escape(MASK)} ?", MASK, " ".join(each.split())) for each in (text, sent)]
        return paired(folded[0], folded[1], self._varying)

    def _result(self, stored: Message, sent: Message, request: Request) -> TextPair:
        was, now = stored.get(EXTRA, {}), sent.get(EXTRA, {})
        # An error may quote names, which are renumbered. Code may have used the time or random numbers.
        if (was.get("error") and now.get("error")) or ("clock" in was and "clock" in now):
            return TextPair()
        texts = self._with_text(stored, unlabelled(sent))
        values = request.references.values if request.references else {}
        if now.get("ref") not in values:
            return texts
        value = values[now["ref"]]
        if noted := was.get("digest") or was.get("stored_digest"):
            if (whole := digest(value)) == noted:
                return TextPair()
            if whole and not (texts.differs or self._varying):
                return TextPair(f"a value with the digest {noted}", f"a value with the digest {whole}")
        if texts.differs:  # One side may be a preview, and the other whole.
            others = show(value, None).content, preview(value)
            return nearest([texts, *(self._with_text(stored, content) for content in others)])
        return texts

    def _with_text(self, stored: Message, content: Content) -> TextPair:
        return paired_contents(stored["content"], content, self._varying)

    def _compare(self, block: Block, what: str, texts: TextPair) -> None:
        if texts.differs:
            raise _strays(block.place(), "\n".join([f"It has another {what}:", *texts.diff()]))

    def _check_tools(self, calls: Sequence[ToolCall], request: Request) -> None:
        offered = {tool.name for tool in request.tools}
        if any(name.endswith("call_tool") for name in offered):  # Then there are tools that it does not list.
            return
        for call in calls:
            if call.name not in offered and call.id not in self._invalid:
                raise _strays(
                    self._transcript.calls[call.id].place(), f"It does not offer the tool {call.name}."
                )

    @cached_property
    def _invalid(self) -> set[str]:
        """The ids of the calls that the file's own chat refused."""
        messages = self._transcript.messages
        return {each["tool_call_id"] for each in messages if each.get(EXTRA, {}).get("failure") == "invalid"}


def _counts(message: Message) -> bool:
    """Whether it is a result, or a message of the user's own."""
    return message["role"] in ("user", "tool") and not added_as(message)


def _system_text(request: Request) -> str:
    first = request.messages[0]
    text = without_note(text_of(first["content"])) if first["role"] == "system" else ""
    return _without_instructions(text, request)


def _without_instructions(system: str, request: Request) -> str:
    for instructions in instructions_of(request.tools):
        system = system.replace(instructions, "")
    return system


def _strays(place: str, how: str) -> UsageError:
    return UsageError(
        f"{place}: The program's request strays from the file. {how}\n"
        "Save the chat again, or play it unchecked with from_chat(path, strict=False)."
    )
