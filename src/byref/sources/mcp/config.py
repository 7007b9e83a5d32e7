"""How to reach a server and what to take from it, as arguments or as an `mcpServers` JSON file."""

import contextlib
import io
import json
import os
import re
import shlex
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

import msgspec

from byref.errors import UsageError
from byref.reading import read_text, shown
from byref.sources.mcp.restrictions import Restrictions, is_restriction, is_switched_off, read_restrictions

CALL_SECONDS = 120.0
START_SECONDS = 60.0  # npx and uvx may have to download the server first
OPEN_FILES = "BYREF_MCP_FILES"  # tells a server which files led to its start

Seconds = Annotated[float, msgspec.Meta(gt=0)]

MAX_SECONDS_IN_FILE = 3_600  # the most that clients which count in seconds allow. Others count milliseconds

_OTHER_NAMES = {"serverUrl": "url", "httpUrl": "url"}  # what other clients call the same setting
_CLIENT_FOLDERS = (".vscode", ".cursor", ".gemini", ".roo")  # each lies in the folder of its project
_VARIABLE = re.compile(
    r"\$\{(?:env:)?(?P<name>\w+|/|(?:input|config|command|workspaceFolder):[^}]*)(?::-(?P<default>[^}]*))?\}"
)
_LOOPBACK_ADDRESS = re.compile(r"http://(localhost|127\.0\.0\.1|\[::1\]):\d+(/[^\s{}]*)?")
_BARE_VARIABLE = re.compile(r"(?<!\S)\$(\w+)$")  # as in "$TOKEN" and "Bearer $TOKEN"


class OAuthSettings(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    """What a login needs where the server's own metadata is not enough."""

    client_id: str = ""
    client_secret: str = ""
    issuer: str = ""
    scopes: list[str] | str | None = None
    callback_port: Annotated[int, msgspec.Meta(ge=0, le=65_535)] = 0
    redirect_uri: str = ""

    def __post_init__(self) -> None:
        if self.client_secret and not self.client_id:
            raise ValueError("a client_secret needs its client_id")
        if self.redirect_uri and not _LOOPBACK_ADDRESS.fullmatch(self.redirect_uri):
            raise ValueError("the redirect_uri must be like http://localhost:8080/callback")

    def __repr__(self) -> str:
        return "<OAuth settings>"


class ServerConfig(msgspec.Struct, kw_only=True):
    name: str = ""
    command: str = ""
    args: list[str | int | float] = []
    env: dict[str, str | int] = {}
    cwd: str | None = None
    url: str = ""
    type: str = ""
    headers: dict[str, str] = {}
    oauth: bool | OAuthSettings = True
    auth: Any = None  # an `httpx2.Auth` of the user's
    login_command: str = "byref login URL"
    restrictions: Restrictions = msgspec.field(default_factory=Restrictions)
    prefix: str = ""
    trusted: bool = False
    defer: bool = False
    use_instructions: bool = True
    concurrent: bool | None = None
    timeout: Seconds = CALL_SECONDS
    start_timeout: Seconds = START_SECONDS

    def __post_init__(self) -> None:
        if bool(self.command) == bool(self.url):
            raise ValueError("give either a command or a URL")
        if self.command and self.headers:
            raise ValueError("headers are for a URL. Give a command its keys with env")
        if self.command and (self.auth is not None or isinstance(self.oauth, OAuthSettings)):
            raise ValueError("oauth and auth are for a URL. Give a command its keys with env")
        if isinstance(self.oauth, OAuthSettings):  # the command line would not know these settings
            self.login_command = "byref.sources.mcp.log_in(url, oauth=...)"
        address = urlsplit(self.url)
        if self.url and not (address.scheme in ("http", "https") and address.hostname):
            raise ValueError("the URL must start with http:// or https:// and a host")
        self.headers = {name: value.strip() for name, value in self.headers.items()}
        for name, value in self.headers.items():
            if not (value.isascii() and value.isprintable()):  # the HTTP library would quote the value
                raise ValueError(f"the header {name} holds a line break or a character that is not ASCII")
        # Messages use this name, and the rest of a command or a URL can hold a key.
        self.name = self.name or Path(self.command).name or address.netloc.rpartition("@")[2]

    @property
    def uses_oauth(self) -> bool:
        """A login would replace credentials that the user has given in another way."""
        has_own = self.auth is not None or "authorization" in map(str.lower, self.headers)
        return bool(self.url and self.oauth) and not has_own and "@" not in urlsplit(self.url).netloc

    def __repr__(self) -> str:
        return f"<MCP server {self.name}>"


def is_url(target: str) -> bool:
    return target.lower().startswith(("http://", "https://"))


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
    folder = folder.parent if folder.name in _CLIENT_FOLDERS else folder
    variables = _variables(folder)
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
        prefix = re.sub(r"[^A-Za-z0-9_-]", "_", name) + "__"
        settings = _settings(entry, folder, variables, where)
        server = to_server({"prefix": prefix, **settings, "name": name}, where, document)
        server.cwd = str(folder / Path(server.cwd or "").expanduser())
        server.login_command = shlex.join(["byref", "login", shown(path.absolute()), name])
        _split_command_line(server)
        server.env[OPEN_FILES] = "\n".join([*opened, str(real_path)])
        servers.append(server)
    return servers


def _variables(folder: Path) -> dict[str, str]:
    folders = dict.fromkeys(
        ("workspaceFolder", "workspaceRoot", f"workspaceFolder:{folder.name}"), str(folder)
    )
    return {
        **os.environ,
        **folders,
        "workspaceFolderBasename": folder.name,
        "cwd": str(Path.cwd()),
        "userHome": str(Path.home()),
        "pathSeparator": os.sep,
        "/": os.sep,
    }


def _settings(entry: dict[str, Any], folder: Path, variables: dict[str, str], where: str) -> dict[str, Any]:
    """An entry as any client spells it, in the terms of `ServerConfig`."""
    settings = {_OTHER_NAMES.get(key) or str(key): value for key, value in entry.items() if value is not None}
    cursors_oauth = settings.pop("auth", None)
    if isinstance(oauth := settings.get("oauth", cursors_oauth), dict) and "url" in settings:
        settings["oauth"] = _oauth_settings(oauth)
    for key in ("env", "headers"):
        if isinstance(values := settings.get(key), dict):
            settings[key] = {name: _as_text(value) for name, value in values.items() if value is not None}
    settings = {
        key: _expanded(value, variables, where)
        for key, value in settings.items()
        if key in (*ServerConfig.__struct_fields__, "envFile") or is_restriction(key)
    }
    if (name := settings.pop("envFile", None)) and isinstance(settings.setdefault("env", {}), dict):
        settings["env"] = _read_env_file(folder / Path(str(name)).expanduser(), where) | settings["env"]
    if isinstance(timeout := settings.get("timeout"), int | float) and timeout > MAX_SECONDS_IN_FILE:
        settings["timeout"] = timeout / 1_000
    return settings


def _oauth_settings(given: dict[str, Any]) -> dict[str, Any] | bool:
    """Clients write clientId or CLIENT_ID. The endpoints that some of them list are discovered instead."""
    names = {name.replace("_", ""): name for name in OAuthSettings.__struct_fields__} | {"scope": "scopes"}
    plain = {key.lower().replace("_", ""): value for key, value in given.items() if value is not None}
    return plain.get("enabled") is not False and {names[key]: plain[key] for key in plain.keys() & names}


def _as_text(value: Any) -> Any:
    if isinstance(value, str):  # Gemini CLI's spelling. It may be a password, so it counts only if it is set
        return _BARE_VARIABLE.sub(
            lambda found: f"${{{found[1]}}}" if found[1] in os.environ else found[0], value
        )
    return json.dumps(value) if isinstance(value, bool | int | float) else value


def _read_env_file(path: Path, where: str) -> dict[str, str]:
    from dotenv import dotenv_values

    try:
        values = dotenv_values(stream=io.StringIO(read_text(path)), interpolate=False)
    except UsageError as error:
        raise UsageError(f"{where}, envFile: {error}") from None
    return {name: value for name, value in values.items() if value is not None}


def _split_command_line(server: ServerConfig) -> None:
    """Cursor takes a program together with its arguments, as in `"command": "npx -y server"`."""
    program = Path(server.cwd or "") / Path(server.command).expanduser()
    if " " in server.command and not (shutil.which(program) or shutil.which(server.command)):
        with contextlib.suppress(ValueError):  # it is then reported as a program that cannot be run
            server.command, *words = split_words(server.command)
            server.args = [*words, *server.args]


def split_words(command: str) -> list[str]:
    """A command's words, as a shell would find them. Raises `ValueError`."""
    return shlex.split(command.replace("\\", "\\\\") if os.name == "nt" else command)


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
        case {"mcpServers": dict(entries)} | {"servers": dict(entries)} | {"mcp": {"servers": dict(entries)}}:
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
