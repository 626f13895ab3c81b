"""Find the ledgers of one home, and open them as files. Nothing here reads a line, or needs a key."""

import contextlib
import glob
import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from sayso.disk.home import Home
from sayso_approvals.errors import Code, SaysoError

_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}")


class LedgerFiles:
    """The folder of sessions."""

    def __init__(self, home: Home) -> None:
        self.home = home
        self._sessions, self._seals = str(home.sessions), str(home.seals)

    def __contains__(self, session: str) -> bool:
        return bool(_ID.fullmatch(session)) and os.path.lexists(self.files_of(session)[0])

    def path(self, session: str) -> Path:
        """The ledger of an existing session."""
        return Path(self._existing(session))

    def _existing(self, session: str) -> str:
        """Its name as text. A search opens a ledger for each hit, and making a `Path` would be a tenth of that."""
        if session not in self:
            raise SaysoError(
                Code.SESSION_NOT_FOUND, f"there is no session {session[:80]!r}", "See: sayso sessions list"
            )
        return self.files_of(session)[0]

    def files_of(self, session: str) -> tuple[str, str]:
        """Where a session's ledger and its outside seal would lie."""
        return f"{self._sessions}/{session}.jsonl", f"{self._seals}/{session}"

    def ids(self) -> list[str]:
        """The ids of all sessions."""
        names = (name.removesuffix(".jsonl") for name in glob.iglob("*.jsonl", root_dir=self._sessions))
        return sorted(filter(_ID.fullmatch, names))

    def reader(self, session: str) -> BinaryIO:
        """A ledger, open for reading without a lock."""
        return os.fdopen(self._open(session, os.O_RDONLY), "rb", buffering=1 << 16)

    def _open(self, session: str, mode: int) -> int:
        path = self._existing(session)
        with reporting(path):
            if not stat.S_ISREG(os.lstat(path).st_mode):
                raise SaysoError(Code.LEDGER_DAMAGED, f"{path} is not a regular file", "A ledger is never a link.")
            return os.open(path, mode | os.O_NOFOLLOW | os.O_NONBLOCK)


@contextlib.contextmanager
def reporting(path: Path | str, code: Code = Code.FILE_UNREADABLE) -> Iterator[None]:
    """Turn the system's error about `path` into one that says what to do."""
    try:
        yield
    except OSError as error:
        hint = "Check that the folder is yours and the disk has room, or set SAYSO_HOME to another."
        raise SaysoError(code, f"cannot use {path}: {error.strerror}", hint) from None
