"""The guards that signatures have approved. The model can change their files, so private state remembers them."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sayso.config.pins import belongs
from sayso.config.settings import Pin
from sayso.disk.files import identity, locked, replace_file
from sayso.disk.home import Home, private_folder
from sayso.library.files import on_disk
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.record import Value


class SignedGuard(Pin):
    """It names a workspace, an id and a hash as a pin does, and approves nothing."""

    time: str
    """When it was last signed."""


class _File(Value):
    guards: list[SignedGuard] = []  # noqa: RUF012


class SignedGuards:
    """Those of one workspace, which keeps them if it is renamed."""

    def __init__(self, home: Home, workspace: Path) -> None:
        self._path = home.library / "signed-guards.json"
        self._workspace = workspace

    def remembered(self) -> list[SignedGuard]:
        """The guards that every session here must have."""
        return [each for each in self._read() if belongs(each, self._workspace)]

    def admit(self, extension: str, hash: str, time: str, *, guard: bool) -> None:
        """Note bytes that have enough signatures. Only a guard that was signed later may follow a guard."""
        if not guard and not self._read():
            return
        with self._changing() as guards:
            known = [each for each in guards if each.extension == extension and belongs(each, self._workspace)]
            for each in known:
                if each.hash == hash:
                    time = max(time, each.time)
                elif not guard or time <= each.time:
                    why = "was signed before it" if guard else "guards nothing"
                    message = f"it would take the place of the guard with the hash {each.hash}, and {why}"
                    raise SaysoError(
                        Code.NOT_APPROVED, message, f"If you mean that: sayso extension forget {extension}"
                    )
            if guard:
                place = {"workspace": str(self._workspace), "folder": identity(self._workspace)}
                new = SignedGuard.model_validate(place | {"extension": extension, "hash": hash, "time": time})
                if known != [new]:
                    guards[:] = [*(each for each in guards if each not in known), new]

    def forget(self, extension: str) -> bool:
        """Stop counting on a guard. Return whether it was remembered."""
        if known := [each for each in self.remembered() if each.extension == extension]:
            with self._changing() as guards:
                guards[:] = [each for each in guards if each not in known]
        return bool(known)

    def _read(self) -> list[SignedGuard]:
        try:
            with on_disk(), suppress(FileNotFoundError):
                return _File.model_validate_json(self._path.read_bytes()).guards
        except ValueError:
            hint = "It lists the signed guards that sessions must have. Restore it, or delete it to give them up."
            raise SaysoError(Code.FILE_UNREADABLE, f"{self._path} is damaged", hint) from None
        return []

    @contextmanager
    def _changing(self) -> Iterator[list[SignedGuard]]:
        with on_disk(), locked(private_folder(self._path.parent)):
            before = self._read()
            yield (guards := before.copy())
            if guards != before:
                replace_file(self._path, _File(guards=guards).model_dump_json(exclude_defaults=True).encode())
