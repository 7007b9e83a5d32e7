"""Copies of the working directory, as a kill would have left it."""

import contextlib
import shutil
from pathlib import Path

import pytest


class Kills:
    """`copies` holds each folder with what the list `done` held at that moment."""

    def __init__(self, done):
        self.copies = []
        self._done = done
        self._is_on = False

    def now(self, path=None, torn=b""):
        if self._is_on:
            self.copies.append((target := Path(f"../copy{len(self.copies)}"), self._done.copy()))
            shutil.copytree(".", target)
            if path is not None:
                with open(target / path.resolve().relative_to(Path.cwd()), "ab") as file:  # noqa: PTH123
                    file.write(torn)

    @contextlib.contextmanager
    def at_every_write(self):
        """A copy is taken after each file is replaced, and each append is also cut short."""

        def replace(path, target, original=Path.replace):
            original(path, target)
            self.now()

        def open_(path, mode="r", *arguments, original=Path.open, **options):
            file = original(path, mode, *arguments, **options)
            if mode == "ab":
                write = file.write
                file.write = lambda data: (
                    [self.now(path, data[:cut]) for cut in (0, 30, -20, -19, None)] and write(data)
                )
            return file

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Path, "replace", replace)
            patch.setattr(Path, "open", open_)
            patch.setattr(self, "_is_on", True)
            yield
