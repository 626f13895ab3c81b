"""The extensions in a workspace's `.agents/extensions/`, and what the signatures beside them allow."""

import asyncio
import contextlib
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from sayso.disk.files import open_folder
from sayso.extensions.ahead import Terms
from sayso.extensions.scope import Scope
from sayso.library.files import read_unlinked
from sayso.library.signed_guards import SignedGuards
from sayso_approvals.errors import SaysoError
from sayso_approvals.manifest import Manifest
from sayso_approvals.permissions import Grants, real_path
from sayso_approvals.revision import MAX_SOURCE_BYTES, check_id, digest

FOLDER = Path(".agents/extensions")
MOST_FILES = 64


class WorkspaceFiles:
    """The files of one session's workspace. No link is followed to one, so the model gets nothing else read."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._folder = scope.workspace / FOLDER

    def sources(self) -> Iterator[tuple[str, bytes]]:
        """The id and the bytes of each. The person is told of whatever is left out."""
        names = []
        try:
            if os.path.lexists(self._folder):
                with open_folder(self._folder):
                    names = sorted(name for name in os.listdir(self._folder) if name.endswith(".py") and name[0] != ".")
        except OSError as error:
            self._scope.tell(f"{FOLDER} is left out. It must be a folder, reached by no link: {error.strerror}.")
        if len(names) > MOST_FILES:
            self._scope.tell(
                f"{FOLDER} has more than {MOST_FILES} files. From {names[MOST_FILES]} on they are left out."
            )
        for name in names[:MOST_FILES]:
            try:
                yield check_id(name.removesuffix(".py")), read_unlinked(self._folder / name, MAX_SOURCE_BYTES)
            except SaysoError as error:
                self._scope.tell(f"{FOLDER / name} is left out: {error}")
            except OSError as error:
                self._scope.tell(f"{FOLDER / name} is left out. It must be a file, and no link: {error.strerror}.")

    def source(self, extension: str) -> bytes | None:
        """The bytes under one id, if they can be read."""
        with contextlib.suppress(OSError, SaysoError):
            return read_unlinked(self._folder / f"{extension}.py", MAX_SOURCE_BYTES)
        return None

    def is_signed(self, extension: str) -> bool:
        """Whether anything claims to be its signatures."""
        return os.path.lexists(self._folder / f"{extension}.py.sig")

    async def terms(self, extension: str, hash: str, manifest: Manifest) -> Terms | None:
        """What signatures allow, if these are a signed file's bytes. A guard that they approve is remembered.

        NOT_APPROVED means that they do not suffice, and any other error that this cannot be told.
        """
        source = self.source(extension) if self.is_signed(extension) else None
        if source is None or digest(source) != hash:
            return None
        from sayso.library.endorsing import endorse  # Most sessions meet no signature.

        terms = await asyncio.to_thread(endorse, self._scope, self._folder / f"{extension}.py", source, manifest)
        time = max(each.time for each in terms.signers or ())
        SignedGuards(self._scope.home, self._scope.workspace).admit(extension, hash, time, guard=manifest.guards)
        return replace(terms, seen=self._as_spelled(manifest))

    def _as_spelled(self, manifest: Manifest) -> Grants:
        """The signers read the names of its paths, so no link in this workspace may lead one elsewhere."""
        workspace, permissions = self._scope.workspace, manifest.permissions
        paths = (workspace / path for path in (*permissions.read, *permissions.write))
        return Grants(
            read=tuple(real_path(path) if self._scope.out_of_reach(path) else os.path.normpath(path) for path in paths)
        )
