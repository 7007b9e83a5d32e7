"""How to reach a server and what to take from it, as arguments or as an `mcpServers` JSON file."""

import json
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

import msgspec

from byref.errors import UsageError
from byref.sources.mcp.restrictions import Restrictions, is_restriction, is_switched_off, read_restrictions

CALL_SECONDS = 120.0
START_SECONDS = 60.0  # npx and uvx may have to download the server first
OPEN_FILES = "BYREF_MCP_FILES"  # tells a server which files led to its start

Seconds = Annotated[float, msgspec.Meta(gt=0)]

_OTHER_NAMES = {"serverUrl": "url", "httpUrl": "url"}  # what other clients call the same setting
_VARIABLE = re.compile(r"\$\{(?:env:)?(?P<name>\w+|input:[^}]*)(?::-(?P<default>[^}]*))?\}")


class ServerConfig(msgspec.Struct, kw_only=True):
    name: str = ""
    command: str = ""
    args: list[str | int] = []
    env: dict[str, str | int] = {}
    cwd: str | None = None
    url: str = ""
    type: str = ""
    headers: dict[str, str] = {}
    restrictions: Restrictions = msgspec.field(default_factory=Restrictions)
    prefix: str = ""
    trusted: bool = False
    concurrent: bool | None = None
    timeout: Seconds = CALL_SECONDS
    start_timeout: Seconds = START_SECONDS

    def __post_init__(self) -> None:
        if bool(self.command) == bool(self.url):
            raise ValueError("give either a command or a URL")
        if self.command and self.headers:
            raise ValueError("headers are for a URL. Give a command its keys with env")
        address = urlsplit(self.url)
        if self.url and not (address.scheme in ("http", "https") and address.hostname):
            raise ValueError("the URL must start with http:// or https:// and a host")
        self.headers = {name: value.strip() for name, value in self.headers.items()}
        for name, value in self.headers.items():
            if not (value.isascii() and value.isprintable()):  # the HTTP library would quote the value
                raise ValueError(f"the header {name} holds a line break or a character that is not ASCII")
        # Messages use this name, and the rest of a command or a URL can hold a key.
        self.name = self.name or Path(self.command).name or address.netloc.rpartition("@")[2]

    def __repr__(self) -> str:
        return f"<MCP server {self.name}>"


def to_server(settings: dict[str, Any], where: str, document: dict[str, Any] | None = None) -> ServerConfig:
    """`where` starts an error's message, and `document` is the file that the settings come from."""
    try:
        restrictions = read_restrictions(settings, document or {})
        server = msgspec.convert(settings, ServerConfig)
    except (ValueError, msgspec.ValidationError) as error:
        raise UsageError(f"{where}: {str(error).replace('`$.', '`')}.") from None
    server.restrictions = restrictions
    return server


def read_config(path: Path) -> list[ServerConfig]:
    """The file's servers, less those that are switched off."""
    real_path = path.resolve()
    opened = os.environ.get(OPEN_FILES, "").splitlines()
    if str(real_path) in opened:
        raise UsageError(f"{path} starts a server that reads it again. Give `byref mcp` a file of its own.")
    folder = path.absolute().parent
    folder = folder.parent if folder.name in (".vscode", ".cursor") else folder
    variables = {**os.environ, "workspaceFolder": str(folder), "userHome": str(Path.home())}
    document = _document(path)
    servers = []
    for name, entry in _entries(document, path).items():
        where = f"{path}, server {name}"
        if not isinstance(entry, dict):
            raise UsageError(f'{where}: expected an object with "command" or "url".')
        try:
            if is_switched_off(name, entry, document):
                continue
        except ValueError as error:
            raise UsageError(f"{where}: {error}.") from None
        settings = {_OTHER_NAMES.get(key) or str(key): value for key, value in entry.items()}
        settings = {
            key: _expanded(value, variables, where)
            for key, value in settings.items()
            if value is not None and (key in ServerConfig.__struct_fields__ or is_restriction(key))
        }
        prefix = re.sub(r"[^A-Za-z0-9_-]", "_", name) + "__"
        server = to_server({"prefix": prefix, **settings, "name": name}, where, document)
        server.cwd = str(folder / Path(server.cwd or "").expanduser())
        server.env[OPEN_FILES] = "\n".join([*opened, str(real_path)])
        servers.append(server)
    return servers


def _document(path: Path) -> Any:
    try:
        return _parsed(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not valid JSON: {str(error).replace('<string>:', 'line ')}") from None


def _entries(document: Any, path: Path) -> dict[str, Any]:
    match document:
        case {"mcpServers": dict(entries)} | {"servers": dict(entries)}:
            return entries
    raise UsageError(
        f'{path} lists no MCP servers. Expected: {{"mcpServers": {{"NAME": {{"command": "..."}}}}}}'
    )


def _parsed(text: str) -> Any:
    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError:  # editors allow comments and trailing commas here
        import json5

        return json5.loads(text, object_pairs_hook=_without_repeats)


def _without_repeats(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """A JSON parser keeps only the last value of a repeated key, and the first may hold a restriction."""
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found and found[key] != value and not isinstance(found[key], str):
            raise ValueError(f"the key {key!r} occurs twice in one object. Join the two.")
        found[key] = value
    return found


def _expanded(value: Any, variables: dict[str, str], where: str) -> Any:
    def value_of(found: re.Match[str]) -> str:
        if found["default"] is not None:
            return variables.get(found["name"]) or found["default"]
        if found["name"] not in variables:
            raise UsageError(f"{where}: {found[0]} has no value. Use an environment variable that is set.")
        return variables[found["name"]]

    if isinstance(value, list):
        return [_expanded(item, variables, where) for item in value]
    if isinstance(value, dict):
        return {key: _expanded(item, variables, where) for key, item in value.items()}
    return _VARIABLE.sub(value_of, value) if isinstance(value, str) else value
