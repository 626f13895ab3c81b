"""Complete `@path`, and slash commands with their ids, revisions, hashes, tools and files."""

import os
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import get_args

from prompt_toolkit.completion import CompleteEvent, Completer, Completion, PathCompleter
from prompt_toolkit.document import Document

from sayso.cli.terminal.entries import mention_at_end
from sayso.cli.terminal.rows import tame
from sayso.config.providers import Effort
from sayso.providers.catalog import suggestions
from sayso.session import commands
from sayso.session import extension_commands as extension
from sayso.session.grammar import is_command
from sayso.session.session import Session
from sayso.session.view import SessionView

REVIEW = ("review", "Decide about the revisions that are waiting.")
"""The one command that only the terminal has."""

_COMMANDS = {command.name: command for command in (*extension.COMMANDS.values(), *commands.COMMANDS.values())}
_GROUPS = {"extension": "Inspect, approve, run and stop extensions.", "constraint": "Set rules for every request."}
_NOT_LISTED = ("node_modules", "__pycache__", "venv")
_MOST_LISTED, _MOST_OFFERED, _LISTING_SECONDS = 20_000, 50, 5


class Commands(Completer):
    """Completes for whichever `session` is open."""

    session: Session | None = None
    _files: tuple[float, Sequence[str]] = (float("-inf"), ())
    """When the workspace was last listed, and its files then."""

    def _deeper(self, begun: str) -> Iterator[Completion]:
        """The files anywhere in the workspace whose path holds what is typed. A name that begins so comes first."""
        if time.monotonic() - self._files[0] > _LISTING_SECONDS:
            self._files = time.monotonic(), [*islice(_files(), _MOST_LISTED)]
        wanted = begun.casefold()
        found = [path for path in self._files[1] if wanted in path.casefold()]
        found.sort(key=lambda path: not os.path.basename(path).casefold().startswith(wanted))
        for path in found[:_MOST_OFFERED]:
            yield Completion(path.replace(" ", "\\ "), -len(begun.replace(" ", "\\ ")), display=tame(path))

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterator[Completion]:
        text = document.text_before_cursor.lstrip()
        if (path := mention_at_end(text)) is not None and not is_command(text):
            yield from [*_paths(path, complete_event, str.isprintable, space="\\ ")] or self._deeper(path)
        if self.session is None or not is_command(text):
            return
        *before, begun = text[1:].split(" ")
        words = [word for word in before if word]
        words[:1] = map(commands.own_name, words[:1])
        if words[:2] == ["extension", "define"]:
            path = " ".join([*words[2:], begun])  # It may hold spaces.
            yield from _paths(path, complete_event, lambda name: name.endswith((".py", "/")))
            return
        for word, about in _candidates(self.session, words).items():
            if word.startswith(begun):
                yield Completion(word, -len(begun), display_meta=tame(" ".join(about.split())))


def _files() -> Iterator[str]:
    """The files of the current folder, the nearest first. No link to a folder is followed."""
    folders = deque([""])
    for _ in range(_MOST_LISTED):
        if not folders:
            return
        with suppress(OSError), os.scandir((folder := folders.popleft()) or ".") as entries:
            for entry in sorted(entries, key=lambda each: each.name):
                if not entry.is_dir(follow_symlinks=False):
                    yield from filter(str.isprintable, [folder + entry.name])
                elif not entry.name.startswith(".") and entry.name not in _NOT_LISTED:
                    folders.append(f"{folder}{entry.name}/")


def _paths(begun: str, event: CompleteEvent, wanted: Callable[[str], bool], space: str = " ") -> Iterator[Completion]:
    for path in PathCompleter(expanduser=True).get_completions(Document(begun), event):
        if wanted(path.display_text):
            rest = path.text.replace(" ", space) + "/" * path.display_text.endswith("/")
            yield Completion(rest, display=tame(path.display_text))


def _candidates(session: Session, words: list[str]) -> dict[str, str]:
    """What may follow `words`, each with a few words about it."""
    if not words:
        plain = {commands.spelled(session, name): each.summary for name, each in _COMMANDS.items() if " " not in name}
        skills = {f"skill:{skill.name}": skill.description for skill in SessionView(session).skills()}
        offered = {name: f"From an extension: {doc}" for name, doc in session.extensions.commands().items()}
        return offered | _GROUPS | dict([REVIEW]) | plain | skills
    size = 2 if words[0] in _GROUPS else 1
    if len(words) < size:
        group = f"{words[0]} "
        return {name.removeprefix(group): each.summary for name, each in _COMMANDS.items() if name.startswith(group)}
    command, given = _COMMANDS.get(" ".join(words[:size])), words[size:]
    if command is None or len(given) >= len(command.parameters):
        return {}
    views = session.extensions.inspect()
    revisions = [each for view in views if [view.id] == given[:1] for each in reversed(view.revisions)]
    match words[0], command.parameters[len(given)]:
        case "extension", "ID":
            return {view.id: f"{view.running} is running" if view.running else "" for view in views}
        case "extension", "REV":
            return {each.revision: each.status for each in revisions}
        case "extension", "HASH":
            return {each.hash: "" for each in revisions if each.revision == given[1]}
        case "extension", "TOOL":
            manifests = SessionView(session).controls.running().values()
            return {tool.name: tool.description for manifest in manifests for tool in manifest.tools}
        case "extension", "--always":
            return {"--always": "Start it in every session of this workspace."}
        case "extension", "--clear":
            return {"--clear": "Delete all that it has stored."}
        case "constraint", "ID":
            return session.constraints
        case "effort", "LEVEL":
            return dict.fromkeys(get_args(Effort), "")
        case "model", "NAME":
            return dict.fromkeys(suggestions(session.settings.environ), "")
    return {}
