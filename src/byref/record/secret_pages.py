"""Keeps pages of secrets out of records. No I/O.

`read_result` can show values without the name of their field: a page from the middle of a CSV text, or of
`r1[*].password`. Masking by name cannot find those. So a page is left out if it names no fields, and either
its reference names a secret or the result's preview showed a secret field in that part.
"""

import json
import re
from contextlib import suppress

from byref.messages import EXTRA, Message, text_of
from byref.refs.labels import read_value_notes, unlabelled
from byref.refs.syntax import splits
from byref.tools import read_result
from byref.values.credential_patterns import find, is_secret_name, is_suspect
from byref.values.credential_tables import names_in_path, secrets_in_tables
from byref.values.credentials import MASK

_QUOTED_NAME = re.compile(r'"([\w-]+)"')
# Where columns are named: of a table, also one inside an outline, or in the first of several lists.
_HEADS = re.compile(r"(?:columns: |\[\*\]\[\*\]: |^\[0\]: \[).*", re.MULTILINE)
# A line of a page that says which field its values belong to: a path with a key in it, or a whole object.
_NAMES_ITS_FIELDS = re.compile(r'(?:\[\d+\])*(?:\.\w|\["|: \{)(?!.*first match in row)')


class SecretPages:
    """Follows one chat's results and calls, in order."""

    def __init__(self) -> None:
        self._previews: dict[str, str] = {}  # by name and call id; empty if it surely holds no secret
        self._arguments: dict[str, str] = {}  # of each call of `read_result`, by its id

    def note_call(self, call_id: str, tool: str, arguments: str) -> None:
        if tool == read_result.NAME:
            self._arguments[call_id] = arguments

    def result(self, call_id: str, name: str | None, text: str, failed: bool) -> str:
        """What to record of a call's result."""
        if name is None or failed:
            return text
        if call_id in self._arguments and self._is_secret_page(self._arguments[call_id], text):
            text = f"{MASK}\n{text.rpartition(chr(10))[2]}"  # the last line says which page it was
        if name not in self._previews:
            self._previews[name] = self._previews[call_id] = _if_suspect(text)
        return text

    def message(self, message: Message) -> Message:
        """What to record of a message: itself, or a copy without the page."""
        content, extra = message.get("content"), message.get(EXTRA, {})
        for call in message.get("tool_calls") or ():
            self.note_call(call["id"], call["function"]["name"], call["function"]["arguments"])
        if message["role"] == "user":
            for name, preview in read_value_notes(text_of(content)):
                self._previews[name] = _if_suspect(preview)
        elif message["role"] == "tool" and "ref" in extra and isinstance(content, str):
            text = text_of(unlabelled(message))
            recorded = self.result(message["tool_call_id"], extra["ref"], text, bool(extra.get("error")))
            if recorded != text:
                extra = {key: value for key, value in extra.items() if key != "form"} | {"masked": True}
                return message | {"content": content.removesuffix(text) + recorded, EXTRA: extra}
        return message

    def may_hold_secret_fields(self, name: str) -> bool:
        """Whether a value that is taken from this result without its field's name could be a secret."""
        preview = self._previews.get(name)
        if preview is None or preview.startswith(MASK):
            return True
        return bool(find(preview).names) or any(map(is_secret_name, _QUOTED_NAME.findall(preview)))

    def _is_secret_page(self, arguments: str, page: str) -> bool:
        target = ""
        with suppress(ValueError, LookupError, TypeError):
            target = str(json.loads(arguments)["reference"]).strip("$` ")
        ways = splits(target)
        name, path = next((way for way in ways if way[0] in self._previews), ways[0])
        keys = names_in_path(path.replace("'", '"'))
        if any(map(is_secret_name, [name, *keys])):
            return "\n" in page
        lines, preview = page.split("\n")[:-1], self._previews.get(name, "")
        is_text = page.rpartition("\n")[2].startswith("[Characters")
        if not is_text and (page.startswith("columns: ") or all(map(_NAMES_ITS_FIELDS.match, lines))):
            return False
        if keys:
            preview = "\n".join(line for line in preview.split("\n") if keys[-1] in line.partition(": ")[0])
        return preview.startswith(MASK) or _shows_secret_fields(preview) or _has_secret_head(page)


def _if_suspect(text: str) -> str:
    has_pairs = ".value: " in text.lower()  # A list of names and values may name a secret in its data.
    return text if has_pairs or text.startswith(MASK) or is_suspect(text.encode("ascii", "replace")) else ""


def _shows_secret_fields(preview: str) -> bool:
    return _has_secret_head(preview) or bool(secrets_in_tables(find(preview)))


def _has_secret_head(text: str) -> bool:
    return any(find(head).names for head in _HEADS.findall(text))
