"""The note that a span is open. It is on disk before anything may write, so a resume can close the span."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal, Self

from sayso_approvals.record import Value

Kind = Literal["change", "undo", "redo"]


class Note(Value):
    """An open span: since the snapshot `before`, changes belong to `step`."""

    step: str
    before: str
    paths: tuple[str, ...] | None = None
    """The only paths that can change, in hex, since they need not be text. None means any."""
    kind: Kind = "change"
    turn: int | None = None

    @classmethod
    def left_by(cls, folder: Path, session: str) -> Iterator[tuple[Path, Self]]:
        """The notes of a session, the oldest first. One that is torn was never relied on, and is removed."""
        for path in sorted(folder.glob(f"{session}.*.open")):
            with suppress(OSError):
                try:
                    yield path, cls.model_validate_json(path.read_bytes())
                except ValueError:
                    path.unlink()

    def write(self, path: Path) -> None:
        with path.open("wb") as file:
            file.write(self.model_dump_json().encode())
            file.flush()
            os.fsync(file.fileno())

    @property
    def names(self) -> list[str] | None:
        return None if self.paths is None else [os.fsdecode(bytes.fromhex(path)) for path in self.paths]
