"""What the person typed before, for the Up key."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from prompt_toolkit.history import FileHistory

from sayso.disk.home import private_folder


class PrivateHistory(FileHistory):
    """Earlier input, without keys, in a file that only its owner can read. Sessions work without it."""

    def __init__(self, path: Path, mask: Callable[[str], str]) -> None:
        super().__init__(path)
        self._path = path
        self._mask = mask

    def load_history_strings(self) -> Iterable[str]:
        with suppress(OSError):
            return super().load_history_strings()
        return ()

    def store_string(self, string: str) -> None:
        with suppress(OSError):
            private_folder(self._path.parent)
            os.close(os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o600))
            super().store_string(self._mask(string))
