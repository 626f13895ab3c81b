"""One look at git's files: take them as the person's, or hold them to the last look. This blocks, so use a thread."""

import os
from collections.abc import Sequence
from pathlib import Path

from sayso.disk.files import locked
from sayso.disk.home import private_folder
from sayso.disk.scratch import remove_tree
from sayso.git.activity import Processes, at_rest
from sayso.git.config import Configs
from sayso.git.folders import Folders
from sayso.git.records import Other, Record, Standing
from sayso.git.survey import Restored, Survey, Trusted
from sayso.sandbox.boundary import KERNEL
from sayso.sandbox.paths import inside, outermost


class Inspector:
    """What one session trusts. Sessions keep their records on `shelf`, and what is removed goes to `kept`."""

    def __init__(self, configs: Configs, workspace: str, private: Sequence[str], shelf: Path, kept: Path) -> None:
        self.standing = Standing()
        self._configs = configs
        self._workspace = workspace
        self._shelf = shelf
        self._kept = kept
        self._private = private
        self._folders = Folders([*private, *KERNEL])
        self._record = Record(shelf)
        self._trusted = Trusted((), {})
        self._walked = False

    def at_stake(self, file: Path) -> list[str]:
        """The folders to watch while one file is written. For a file that means nothing to git there are none."""
        if inside(str(file), self._private):  # The shell's own folders, where the person runs no git.
            return []
        around = [str(each) for each in file.parents if each.name.lower() == ".git" or os.path.lexists(each / "HEAD")]
        if not around and file.name.lower() not in (".git", "head"):
            with self._folders.refreshed(self._unwalked()):
                survey = Survey(self._configs, self._workspace, [str(file)], [], self._kept)
                survey.run(self._folders.sites)
            name = str(file).lower()
            if name not in map(str.lower, survey.visited) and not inside(name, map(str.lower, survey.hook_folders)):
                return []
        return [self._workspace] if file.is_relative_to(self._workspace) else around[-1:] or [str(file.parent)]

    def look(self, roots: Sequence[str], processes: Processes | None, restored: list[Restored], mid_call: bool) -> None:
        """Settle what could be written since the last look, and add to `restored` what that took.

        From now on `roots` can be written by `processes`, or with None by a call that is in progress.
        """
        before, blamed = self.standing, self.standing.may_have_written()
        activity = None if processes is None else at_rest(processes)
        with locked(private_folder(self._shelf)):
            others = list(self._record.others([self._workspace, *roots, *before.roots]))
            ended = [other for other in others if other.ended]
            scope = outermost([*roots, *before.roots, *(root for other in ended for root in other.standing.roots)])
            with self._folders.refreshed([*scope, *self._unwalked()] if scope else []):
                survey = self._survey(scope, others, blamed, restored, mid_call)
            failed = any(each.problem for each in survey.restored)
            self._trusted = Trusted(scope if failed else outermost(roots), survey.files)
            self.standing = Standing(self._trusted.roots, processes or (), None if failed else activity)
            self._record.save(self._trusted, self.standing)
            for other in ended:
                remove_tree(other.folder)

    def close(self) -> None:
        """Give up the record."""
        self._record.close()

    def _survey(
        self, scope: Sequence[str], others: list[Other], blamed: bool, restored: list[Restored], mid_call: bool
    ) -> Survey:
        """Files count as the person's only if nothing that could write them ran before they had all been read."""
        suspects, survey = list[Other](), None
        while True:
            found = [other for other in others if other in suspects or other.ended or other.standing.may_have_written()]
            if survey and found == suspects and (blamed or not self.standing.may_have_written()):
                return survey
            suspects, blamed = found, blamed or self.standing.may_have_written()
            trusted = [self._trusted] * blamed + [other.trusted() for other in suspects]
            survey = Survey(self._configs, self._workspace, scope, trusted, self._kept)
            try:
                survey.run(self._folders.sites if scope else (), mid_call=mid_call)
            finally:
                restored += survey.restored

    def _unwalked(self) -> list[str]:
        """Once, all of the workspace: a repository anywhere in it can have a hook that leads to what is written."""
        walked, self._walked = self._walked, True
        return [] if walked else [self._workspace]
