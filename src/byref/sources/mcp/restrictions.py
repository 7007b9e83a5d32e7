"""The ways in which MCP clients let a user restrict a server or its tools.

Each restriction is either applied or makes byref refuse the server. Where several stand, all of them hold.
The functions here raise `ValueError`.
"""

import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from difflib import get_close_matches
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec

T = TypeVar("T")

# Keys of a server's entry, as `_plain` spells them.
_SWITCHES_ON = ("enabled", "enable", "isactive", "active")
_SWITCHES_OFF = ("disabled", "disable")
_INCLUDE = ("include", "includetools", "enabledtools", "allowedtools", "tools")
_EXCLUDE = ("exclude", "excludetools", "excludedtools", "disabledtools", "disallowedtools", "blockedtools")
_RUN_UNASKED = ("autoapprove", "alwaysallow", "trust")
_CODEX_APPROVAL = "defaulttoolsapprovalmode"
_KNOWN = (*_SWITCHES_ON, *_SWITCHES_OFF, *_INCLUDE, *_EXCLUDE, *_RUN_UNASKED, "approve", _CODEX_APPROVAL)
_WORDS_THAT_RESTRICT = re.compile(
    "tools|allow|deny|denied|block|blacklist|whitelist|exclu|disabl|forbid|restrict|permi|policy|approv"
    "|confirm|sandbox|isolat|readonly|^roots$"
)

# Settings of the whole file, by their path.
_ONLY_SERVERS = ("mcp.allowed", "allowMCPServers", "allowedMcpServers")
_SKIPPED_SERVERS = (
    "mcp.excluded",
    "excludeMCPServers",
    "deniedMcpServers",
    "disabledMcpServers",
    "disabledMcpjsonServers",
)
_DENIED_TOOLS = ("permissions.deny", "tools.exclude", "excludeTools", "disabledTools", "disallowedTools")
_ASKED_TOOLS = ("permissions.ask", "tools.confirmationRequired")


class _CodexTool(msgspec.Struct):
    enabled: bool = True
    approval_mode: Literal["auto", "prompt", "writes", "approve"] | None = None  # "approve" means: do not ask


class _NamedServer(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    server_name: str


@dataclass
class Restrictions:
    """Which of a server's tools are offered, and which wait for approval. Names may hold the wildcard `*`."""

    only: list[set[str]] = field(default_factory=list)  # a tool must be in each of these lists
    never: set[str] = field(default_factory=set)
    ask: set[str] = field(default_factory=set)
    ask_unless: list[set[str]] = field(default_factory=list)  # a tool runs unasked only if it is in each
    must_exist: set[str] = field(default_factory=set)  # a misspelt name would leave the real tool unguarded

    def offers(self, server: str, tool: str) -> bool:
        return all(_is_listed(tool, names) for names in self.only) and not _is_meant(server, tool, self.never)

    def needs_approval(self, server: str, tool: str) -> bool:
        unasked = all(_is_listed(tool, names) for names in self.ask_unless)
        return not unasked or _is_meant(server, tool, self.ask)

    def misspelt(self, server: str, tools: Collection[str]) -> list[str]:
        """The names that fit none of the server's tools, where that cannot be what the user meant."""
        # A list may exclude a tool that the server no longer has, so only a near miss counts there.
        offered = [tool for tool in tools if self.offers(server, tool)]
        near_misses = {name for name in self.never if get_close_matches(name, offered, cutoff=0.9)}
        return sorted(name for name in self.must_exist | near_misses if "*" not in name and name not in tools)


def _is_listed(tool: str, names: set[str]) -> bool:
    """For lists that permit. They take the server's own name for a tool, exactly."""
    return tool in names or any(fnmatchcase(tool, name) for name in names if "*" in name)


def _is_meant(server: str, tool: str, rules: set[str]) -> bool:
    """For lists that forbid. They take any client's name for a tool, in any letter case."""
    prefixes = ("", f"{server}__", f"mcp__{server}__", f"mcp_{server}_", f"{server}:", f"@{server}/")
    spellings = [_loose(name) for name in (f"mcp__{server}", *(prefix + tool for prefix in prefixes))]
    # Cursor writes Mcp(SERVER:TOOL). A rule for certain arguments, NAME(...), covers the whole tool here.
    patterns = [_loose(re.sub(r"^Mcp\(|\(.*|\)$", "", rule.strip())) for rule in rules]
    return tool in rules or any(fnmatchcase(name, pattern) for pattern in patterns for name in spellings)


def _loose(name: str) -> str:
    """Clients replace the characters that providers refuse in a tool's name."""
    return re.sub(r"[^\w*-]", "_", unicodedata.normalize("NFKC", name).casefold())


def _plain(key: str) -> str:
    return re.sub(r"[\s_-]", "", key.casefold())


def _read(key: str, value: Any, kind: type[T] | Any) -> T:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise ValueError(f"byref cannot apply `{key}`: {error}") from None


def is_restriction(key: str) -> bool:
    """Whether a key is one that byref applies, is nearly spelt like one, or sounds like a restriction."""
    plain = _plain(key)
    if not plain[:1].isalpha() or "timeout" in plain:  # such as "//" and "$comment"
        return False
    return bool(_WORDS_THAT_RESTRICT.search(plain) or get_close_matches(plain[:50], _KNOWN, cutoff=0.85))


def is_switched_off(name: str, entry: dict[str, Any], document: dict[str, Any]) -> bool:
    """Whether the server's own entry, or a list elsewhere in the file, says not to start it."""
    for key, value in entry.items():
        is_switch = _plain(key) in (*_SWITCHES_ON, *_SWITCHES_OFF) and value is not None
        if is_switch and _read(key, value, bool) == (_plain(key) in _SWITCHES_OFF):
            return True
    if any(value is False for _, value in _settings(document, ["admin.mcp.enabled"])):
        return True
    return any(not _is_listed(name, names) for names in _server_lists(document, _ONLY_SERVERS)) or any(
        _is_meant("", name, names) for names in _server_lists(document, _SKIPPED_SERVERS)
    )


def _server_lists(document: dict[str, Any], paths: Iterable[str]) -> Iterator[set[str]]:
    for path, value in _settings(document, paths):
        listed: list[str | _NamedServer] = _read(path, value, list[str | _NamedServer])
        yield {each if isinstance(each, str) else each.server_name for each in listed}


def _settings(document: dict[str, Any], paths: Iterable[str]) -> Iterator[tuple[str, Any]]:
    """Those of the paths that are set, in the file or in Claude Code's section for the working directory."""
    folders = (Path.cwd(), *Path.cwd().parents)
    sections = [[], *(["projects", folder.as_posix()] for folder in folders)]
    for path in paths:
        for section in sections:
            value: Any = document
            for key in (*section, *path.split(".")):
                value = value.get(key) if isinstance(value, dict) else None
            if value is not None:
                yield path, value


def read_restrictions(entry: dict[str, Any], document: dict[str, Any]) -> Restrictions:
    """All that a server's entry, and the file around it, say about its tools."""
    found = Restrictions()
    for path, value in _settings(document, _DENIED_TOOLS):
        found.never |= _read(path, value, set[str])
    for path, value in _settings(document, _ASKED_TOOLS):
        found.ask |= _read(path, value, set[str])
    for path, value in _settings(document, ("sandbox", "tools.sandbox", "tools")):
        # An object here is VS Code's rules for servers that ask for a sandbox, or Gemini CLI's section.
        if value is not False and not isinstance(value, dict):
            raise _cannot_apply(path)
    for key, value in entry.items():
        if value is not None and is_restriction(key):
            _add(found, key, value, entry)
    return found


def _add(found: Restrictions, key: str, value: Any, entry: dict[str, Any]) -> None:
    plain = _plain(key)
    if plain == "tools" and isinstance(value, dict):
        tools: dict[str, _CodexTool] = _read(key, value, dict[str, _CodexTool])
        found.never |= {name for name, tool in tools.items() if not tool.enabled}
        found.ask |= {name for name, tool in tools.items() if tool.approval_mode not in (None, "approve")}
    elif plain == _CODEX_APPROVAL:
        if value != "approve":
            tools = _read("tools", entry.get("tools") or {}, dict[str, _CodexTool])
            found.ask_unless.append({name for name, tool in tools.items() if tool.approval_mode == "approve"})
    elif plain in _INCLUDE:
        found.only.append(_read(key, value, set[str]))
        found.must_exist |= found.only[-1]
    elif plain in _EXCLUDE:
        found.never |= _read(key, value, set[str])
    elif plain == "approve":
        names = _all_or_listed(key, value)
        found.ask |= names
        found.must_exist |= names
    elif plain in _RUN_UNASKED:
        found.ask_unless.append(_all_or_listed(key, value))
    elif plain in ("sandboxenabled", "sandbox", "readonly") and value is False:
        pass
    elif plain == "sandbox" and entry.get("sandboxEnabled") is False:
        pass  # rules for a sandbox that the user has switched off
    elif plain not in (*_SWITCHES_ON, *_SWITCHES_OFF):
        raise _cannot_apply(key)


def _all_or_listed(key: str, value: Any) -> set[str]:
    names: bool | set[str] = _read(key, value, bool | set[str])
    return {"*"} if names is True else names or set()


def _cannot_apply(key: str) -> ValueError:
    advice = (
        "byref has no sandbox for servers: make the command start one, such as a container"
        if "sandbox" in _plain(key)
        else "Say it with include, exclude or approve"
    )
    return ValueError(
        f"`{key}` looks like a restriction that byref cannot apply, so the server was not started. "
        f"{advice}, and remove this key"
    )
