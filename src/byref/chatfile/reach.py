"""Which files a mention may reach, and how its name finds one of them."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from byref.errors import UsageError
from byref.reading import TOOL_FILE, read_text, shown, visible_names

_SECRET_NAME = re.compile(
    r"(.*\.(env|pem|key|p12|pfx|jks|keystore|kdbx|ppk|tfvars|tfstate)|id_(rsa|dsa|ecdsa|ed25519)(_\w+)?"
    r"|(.*[._-])?(secrets?|credentials?|passwords?|api[_-]?keys?)"
    r"(\.(json|ya?ml|toml|ini|cfg|conf|txt|csv|xml|properties))?"
    r"|(client_secret.*|service[_-]?account.*|token)\.json|kubeconfig)"
    r"(\.(bak|backup|old|orig|local)|~)?",  # also a copy of one
    re.IGNORECASE,
)
_PRIVATE_KEY = re.compile(r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(?:\s|\\n)+[\w+/:-]{10}")


def _short_names(file_name: str) -> set[str]:
    """The names that find a file: `wx.tool.py` is also `wx.tool` and `wx`, but a schema is never `wx`."""
    if file_name.endswith(".schema.json"):
        return {file_name, file_name.removesuffix(".json")}
    return {file_name.rsplit(".", cut)[0] for cut in range(3)}


class ReachableFolders:
    """The folders that mentions may reach, in the order in which they are searched.

    In the methods, `within` holds the files that include the mention, outermost first.
    """

    def __init__(self, roots: Iterable[Path]) -> None:
        self.roots = list(dict.fromkeys(root.resolve() for root in roots))
        self._listings: dict[Path, dict[str, list[str]]] = {}

    def find(self, name: str, within: Sequence[str] = ()) -> Path | None:
        """The file for a name. Raises `UsageError` if there is one that a mention must not reach."""
        if not name or "\0" in name or len(name) > 1000:
            return None
        including = [Path(file).resolve() for file in within if not file.startswith("@@")]
        base = Path(name).name
        for folder in self._places(name, including):
            names = [base] if base.startswith(".") else self._listing(folder).get(base, ())
            if files := [folder / each for each in names if os.path.isfile(folder / each)]:  # noqa: PTH113
                files.sort(
                    key=lambda file: (
                        file.name != base,
                        not TOOL_FILE.fullmatch(file.name),
                        file in including,
                    )
                )
                self.check(files[0])
                return files[0]
        return None

    def names(self, near: str, within: Sequence[str] = ()) -> Iterator[str]:
        including = [Path(file).resolve() for file in within if not file.startswith("@@")]
        for folder in self._places(near, including):
            if any(folder.is_relative_to(root) for root in self.roots):
                yield from (str(Path(near).parent / name) for name in self._listing(folder))

    def check(self, file: Path) -> None:
        """Refuse a file that is out of reach, by its own name or by where its links lead."""
        real = file.resolve()
        inside = [real.relative_to(root) for root in self.roots if real.is_relative_to(root)]
        if not inside:
            raise UsageError(
                f"{shown(real)} is outside the chat's folder and the working directory. "
                "To allow its folder, give it with --path."
            )
        if file.name.startswith(".") or all(
            any(part.startswith(".") for part in path.parts) for path in inside
        ):
            raise UsageError(
                f"{shown(file)} is a dotfile or lies in a dot folder, which mentions never reach."
            )
        if _SECRET_NAME.fullmatch(file.name) or _SECRET_NAME.fullmatch(real.name):
            raise UsageError(f"{shown(file)} has the name of a secret, which mentions never reach.")

    def read_text(self, file: Path) -> str:
        text = read_text(file)
        if _PRIVATE_KEY.search(text):
            raise UsageError(f"{shown(file)} holds a private key, which mentions never reach.")
        return text

    def _places(self, name: str, including: list[Path]) -> Iterable[Path]:
        starts = [*(file.parent for file in reversed(including)), *self.roots]
        return dict.fromkeys(Path(os.path.normpath(start / name)).parent for start in starts)

    def _listing(self, folder: Path) -> dict[str, list[str]]:
        if folder not in self._listings:
            listing = self._listings[folder] = {}
            for file_name in visible_names(folder):
                for name in _short_names(file_name):
                    listing.setdefault(name, []).append(file_name)
        return self._listings[folder]
