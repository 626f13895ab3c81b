"""The key that signs for a home, and the public halves of all that it has had. Only a writer makes one."""

import contextlib
import os
from collections.abc import Callable, Iterable

from sayso.disk.files import publish
from sayso.disk.home import Home
from sayso_approvals.approval import PublicKey, Signer
from sayso_approvals.errors import Code, SaysoError


class Keys:
    """The keys of one home."""

    def __init__(self, home: Home) -> None:
        self._home = home

    def present(self) -> Signer | None:
        """The key, unless it is lost."""
        with contextlib.suppress(OSError, ValueError):
            return Signer(self._home.key.read_bytes())
        return None

    def fingerprints(self) -> set[str]:
        """Those of the present key and of the earlier ones."""
        known = {path.name.replace("-", ":") for path in self._home.known_keys.glob("[!.]*")}
        return known | {signer.public.fingerprint} if (signer := self.present()) else known

    def for_writing(self, in_ledgers: Callable[[], Iterable[PublicKey]]) -> Signer:
        """The key, which is made if there is none. A home that has lost track of all its keys takes `in_ledgers`."""
        if not os.path.lexists(self._home.key):
            for earlier in () if self.fingerprints() else set(in_ledgers()):
                self.remember(earlier)
            with contextlib.suppress(FileExistsError):
                os.close(publish(self._home.key, [os.urandom(32)]))
        if len(seed := self._home.key.read_bytes()) != 32:
            hint = "Restore it from a backup. If you delete it instead, sessions go on under a new key."
            raise SaysoError(Code.FILE_UNREADABLE, f"{self._home.key} is not a signing key", hint)
        self.remember((signer := Signer(seed)).public)
        return signer

    def remember(self, key: PublicKey) -> None:
        """Count `key` as one that this home has had."""
        if not (path := self._home.known_keys / key.fingerprint.replace(":", "-")).exists():
            with contextlib.suppress(FileExistsError):
                os.close(publish(path, [f"{key.hex}\n".encode()]))
