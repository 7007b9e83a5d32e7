"""Keeps secrets that have lost their names out of records. No I/O.

`read_result` can show values without the name of their field: a page from the middle of a CSV text, or of
`r1[*].password`. Masking by name cannot find those. So a page is left out if it names no fields, and either
its reference names a secret or the result's preview showed a secret field in that part.

Code can do the same, as in `r1[3]["password"]`. Its result is then left out too, and so is all that the
built-in tools make from a result that was left out.
"""

import json
import math
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from byref.events import ApprovalNeeded, CallFinished, CallStarted
from byref.messages import EXTRA, Message, text_of
from byref.record.secret_code import names_a_secret, reads_only_harmless_fields
from byref.refs.labels import read_value_notes, unlabelled
from byref.refs.marking import may_hold_references
from byref.refs.results import number_of
from byref.refs.syntax import REFERENCE, splits
from byref.tools import read_result
from byref.values.credential_patterns import find, is_secret_name, is_suspect
from byref.values.credential_tables import names_in_path, secrets_in_tables
from byref.values.credentials import MASK
from byref.values.jsonform import map_texts, to_json

_QUOTED_NAME = re.compile(r'"([\w-]+)"')
# Where columns are named: of a table, also one inside an outline, or in the first of several lists.
_HEADS = re.compile(r"(?:columns: |\[\*\]\[\*\]: |^\[0\]: \[).*", re.MULTILINE)
# A line of a page that says which field its values belong to: a path with a key in it, or a whole object.
_NAMES_ITS_FIELDS = re.compile(r'(?:\[\d+\])*(?:\.\w|\["|: \{)(?!.*first match in row)')
_FOOTER = re.compile(r"\n\[[A-Z].*\]\Z")  # It says which page this is, unless there is only one.
_NO_TEXT = re.compile(r"[-\d.]+|true|false|None")
_SHOWS_ARGUMENTS = "\nIt got "  # in an error


class SecretPages:
    """Follows one chat's results and calls, in order.

    `left_out` names the results that an earlier process left out. If that is not known, any may have been.
    """

    def __init__(self, left_out: Iterable[str] | None = None) -> None:
        self.left_out = set(left_out or ())
        # Nothing is known of the results that are numbered below this.
        self._first_known = math.inf if left_out is None else 0
        self._highest_number = 0
        self._previews: dict[str, str] = {}  # by name and call id; empty if it surely holds no secret
        self._calls: dict[str, tuple[str, str]] = {}  # by id: the tool's name and the arguments
        self._passes_secrets: dict[str, bool] = {}  # by id, for the calls that have child calls

    def note_call(self, call_id: str, tool: str, arguments: str) -> None:
        tool = tool.removeprefix("byref_")
        if tool in ("compute", read_result.NAME) or may_hold_references(arguments):
            self._calls[call_id] = tool, arguments

    def arguments(self, event: ApprovalNeeded | CallStarted | CallFinished) -> str:
        """What to record of a call's arguments. Those of a child call are values, not references."""
        parent_id, arguments = event.parent_id, event.call.arguments
        if parent_id is None:
            self.note_call(event.id, event.name, arguments)
            self._note_name(event.ref)
            return arguments
        if parent_id not in self._passes_secrets:
            self._passes_secrets[parent_id] = self._works_on_secrets(parent_id)
        if not self._passes_secrets[parent_id]:
            return arguments
        return to_json(dict.fromkeys(_as_object(arguments), MASK))

    def _note_name(self, name: str | None) -> None:
        self._highest_number = max(self._highest_number, number_of(name or "") or 0)

    def result(self, call_id: str, name: str | None, text: str, failed: bool) -> str:
        """What to record of a call's result."""
        if name is None:
            return text
        self._note_name(name)
        tool, arguments = self._calls.get(call_id, ("", ""))
        if tool in ("compute", "call_each") and self._works_on_secrets(call_id, text):
            text = MASK
            self.left_out |= {name, call_id}
        elif failed:
            if _SHOWS_ARGUMENTS in text and any(
                map(self._may_give_a_secret, _targets(_as_object(arguments)))
            ):
                text = f"{text.partition(_SHOWS_ARGUMENTS)[0]}{_SHOWS_ARGUMENTS}{MASK}"
        elif tool == read_result.NAME and self._is_secret_page(arguments, text):
            footer = _FOOTER.search(text)
            text = MASK + (footer[0] if footer else "")
            self.left_out |= {name, call_id}
        if name not in self._previews:
            self._first_known = min(self._first_known, number_of(name) or math.inf)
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
                extra = {key: value for key, value in extra.items() if key not in ("form", "digest")}
                extra["masked"] = True
                return message | {"content": content.removesuffix(text) + recorded, EXTRA: extra}
        return message

    def may_hold_secret_fields(self, name: str) -> bool:
        """Whether a value that is taken from this result without its field's name could be a secret."""
        preview = self._previews.get(name)
        if preview is None or preview.startswith(MASK):
            return True
        return bool(find(preview).names) or any(map(is_secret_name, _QUOTED_NAME.findall(preview)))

    def was_left_out(self, name: str) -> bool:
        if name in self.left_out:
            return True
        return (number_of(name) or math.inf) < self._first_known

    def _name_and_path(self, target: str) -> tuple[str, str]:
        ways = splits(target)
        return next((way for way in ways if way[0] in self._previews), ways[0])

    def _may_give_a_secret(self, target: str) -> bool:
        name, path = self._name_and_path(target)
        if self.was_left_out(name) or any(map(is_secret_name, [name, *keys_in(path)])):
            return True
        return not names_its_value(path) and self.may_hold_secret_fields(name)

    def _works_on_secrets(self, call_id: str, result: str | None = None) -> bool:
        """Whether a built-in tool may have secrets without their names in its result or its child calls."""
        tool, arguments = self._calls.get(call_id, ("", ""))
        if tool == "compute":
            return self._code_takes_secrets(str(_as_object(arguments).get("code")), result)
        if tool not in ("call_each", "call_tool"):
            return False
        items = _as_object(arguments).get("arguments")
        if isinstance(items, str):  # It gives objects, and those keep the names of their fields.
            return any(self.was_left_out(self._name_and_path(target)[0]) for target in _targets(items))
        return any(map(self._may_give_a_secret, _targets(items)))

    def _code_takes_secrets(self, code: str, result: str | None) -> bool:
        words = set(re.findall(r"\w+", code))
        given_out = range(1, self._highest_number)  # A higher name is a variable of the code's own.
        names = [word for word in words if word in self._previews or (number_of(word) or 0) in given_out]
        if names_a_secret(code) or any(self.was_left_out(name) or is_secret_name(name) for name in names):
            return True
        if reads_only_harmless_fields(code) or not any(map(self.may_hold_secret_fields, names)):
            return False
        # A result that still names its secret fields is masked as any other is.
        return result is None or not (_NO_TEXT.fullmatch(result) or find(result).names)

    def _is_secret_page(self, arguments: str, page: str) -> bool:
        name, path = self._name_and_path(str(_as_object(arguments).get("reference", "")).strip("$` "))
        keys = keys_in(path)
        if name in self.left_out:
            return True
        if any(map(is_secret_name, [name, *keys])):
            return "\n" in page
        lines, preview = page.split("\n")[:-1], self._previews.get(name, "")
        is_text = page.rpartition("\n")[2].startswith("[Characters")
        if not is_text and (page.startswith("columns: ") or all(map(_NAMES_ITS_FIELDS.match, lines))):
            return False
        if keys:
            preview = "\n".join(line for line in preview.split("\n") if keys[-1] in line.partition(": ")[0])
        return preview.startswith(MASK) or _shows_secret_fields(preview) or _has_secret_head(page)


def keys_in(path: str) -> list[str]:
    return names_in_path(path.replace("'", '"'))


def names_its_value(path: str) -> bool:
    """Whether a path says what it gives. The key "value" does not, as in {"name": "API_KEY", "value": 1}."""
    keys = keys_in(path)
    return not path or bool(keys and keys[-1].lower() != "value" and path.rstrip("\"' ]").endswith(keys[-1]))


def _as_object(arguments: str) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if isinstance(parsed := json.loads(arguments), dict):
            return parsed
    return {}


def _targets(value: Any) -> list[str]:
    """What each reference in a JSON value points to."""
    targets: list[str] = []

    def note(text: str) -> str:
        targets.extend(found[2] for found in REFERENCE.finditer(text))
        return text

    map_texts(value, note)
    return targets


def _if_suspect(text: str) -> str:
    has_pairs = ".value: " in text.lower()  # A list of names and values may name a secret in its data.
    return text if has_pairs or text.startswith(MASK) or is_suspect(text.encode("ascii", "replace")) else ""


def _shows_secret_fields(preview: str) -> bool:
    return _has_secret_head(preview) or bool(secrets_in_tables(find(preview)))


def _has_secret_head(text: str) -> bool:
    return any(find(head).names for head in _HEADS.findall(text))
