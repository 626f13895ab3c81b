"""Where each declared program lies: on the person's PATH, in the workspace, or among the extension's own packages."""

import json
import os
from collections.abc import Sequence
from pathlib import Path

from sayso.extensions.power import undeclared
from sayso.extensions.scope import Scope
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.next_step import command
from sayso_approvals.permissions import Grants, is_format_1
from sayso_approvals.review import Subject


def in_workspace(name: str, workspace: Path) -> Path | None:
    """The place of a program that is declared by its path in the workspace. Its links are the model's, so they stay."""
    path = Path(os.path.normpath(workspace / name))
    return path if "/" in name and path.is_relative_to(workspace) else None


def installed(name: str, paths: Grants, scope: Scope) -> Path | None:
    """The place of a program that neither the model nor the extension can change."""
    return scope.sandbox.find_program(name, [scope.workspace, *map(Path, paths.write)], scope.program_folders)


def bound_places(bound: Sequence[str]) -> dict[str, str]:
    """Where each program was when it was approved. One that was not installed has no place, nor has any in format 1."""
    return dict(each.split("=", 1) for each in bound)


def undeclared_program(name: str, declared: Sequence[str]) -> SaysoError:
    """The refusal of a program that `run` does not name."""
    return undeclared(f"running {name[:200]}", f"run = {json.dumps([*declared, name[:200]])}")


class Places:
    """The programs of one approved revision."""

    def __init__(self, scope: Scope, subject: Subject, declared: Sequence[str], packages: Path | None) -> None:
        self._scope = scope
        self._subject = subject
        self._declared = declared
        self._packages = None if is_format_1(subject.grants) else packages

    def choose(self, name: str, path: str) -> tuple[str, Path]:
        """The entry of `run`, and its place, for what `subprocess` found at `path` when it was asked for `name`."""
        found, bare = Path(os.path.normpath(path)), name == os.path.basename(path)
        if bare and name in self._declared:
            return name, self.of(name)
        if self._packages and found.is_relative_to(self._packages):
            if found.name in self._declared and os.path.isfile(found):
                return found.name, found
            raise undeclared_program(found.name, self._declared)
        spelling = self._spelling(found)
        for entry in self._declared:
            if entry == spelling or ("/" in entry and Path(os.path.normpath(self._scope.workspace / entry)) == found):
                return entry, self.of(entry)
        raise undeclared_program(spelling, self._declared)

    def _spelling(self, found: Path) -> str:
        """The shortest entry that declares a program."""
        if found.is_relative_to(self._scope.workspace):
            inside = str(found.relative_to(self._scope.workspace))
            return inside if "/" in inside else f"./{inside}"
        on_path = installed(found.name, self._subject.grants, self._scope) if found.name else None
        return found.name if on_path and os.path.realpath(on_path) == os.path.realpath(found) else str(found)

    def of(self, name: str) -> Path:
        """The place of an entry of `run`, if that is still the one that was approved."""
        target, grants = self._subject.target, self._subject.grants
        review = f"The person can review it again with: {command('inspect', target)}"
        if own := in_workspace(name, self._scope.workspace):
            if is_format_1(grants):
                message = f"{name} is in the workspace, which an approval of an earlier release does not allow"
                raise SaysoError(Code.PERMISSION_DENIED, message, review)
            if not os.path.isfile(own):
                raise SaysoError(Code.HANDLER_FAILED, f"there is no program {name} in the workspace", "Install it.")
            return own
        approved = bound_places(grants.of("run")).get(name, "")
        if self._packages and not approved and "/" not in name and os.path.isfile(self._packages / "bin" / name):
            return self._packages / "bin" / name
        if not (program := installed(name, grants, self._scope)):
            hint = 'Install it, or add its package to dependencies. Name a program of the project as ".venv/bin/name".'
            raise SaysoError(Code.HANDLER_FAILED, f"there is no program {name} outside the workspace", hint)
        if approved not in ("", str(program)):
            raise SaysoError(Code.PERMISSION_DENIED, f"{name} is now {program}, which was not approved", review)
        return program
