"""What a person reads before approving: a revision in plain words, with nothing hidden."""

import difflib
import itertools
import json
import operator
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from sayso_approvals.manifest import HOOKS, Hook, Manifest, ToolHandler
from sayso_approvals.next_step import command
from sayso_approvals.permissions import Grants, Permissions
from sayso_approvals.record import JsonObject
from sayso_approvals.revision import Target
from sayso_approvals.visible import hidden, visible, visible_line

_READ, _WRITE = "Read {}", "Read, change and delete {}"
_LONG_GAP = 100
_MOST_LINE_PAIRS = 2000 * 2000


@dataclass(frozen=True)
class Subject:
    """A revision, with all that its approval would bind."""

    target: Target
    source: bytes
    manifest: Manifest
    grants: Grants
    packages: tuple[str, ...] | None = None
    """The locked packages as name==version, or None if the dependencies have not been resolved."""
    lock: str | None = None

    @property
    def unresolved(self) -> bool:
        """Whether its dependencies must be resolved before it can be approved."""
        return bool(self.manifest.dependencies) and self.packages is None


@dataclass(frozen=True)
class Power:
    """One thing that a revision may do. It is `new` if the last approved revision could not."""

    text: str
    new: bool


@dataclass(frozen=True)
class Item:
    """A tool, prompt, hook or command: its heading, and what is said about it."""

    heading: str
    text: str


@dataclass(frozen=True)
class Review:
    """Everything to show about a revision. Hidden characters in every text are already spelled out."""

    target: Target
    status: str
    author: str
    purpose: str
    powers: tuple[Power, ...]
    dropped: tuple[str, ...]
    limits: str
    warnings: tuple[str, ...]
    tools: tuple[Item, ...]
    prompts: tuple[Item, ...]
    hooks: tuple[Item, ...]
    commands: tuple[Item, ...]
    checks: tuple[str, ...]
    source: str
    baseline: str | None
    """The last approved revision, which `diff` and `new` compare with."""
    diff: str | None
    sandbox: tuple[str, ...]
    grants: Grants
    lock: str | None
    unresolved: bool
    """Whether its dependencies must be resolved before it can be approved."""

    @property
    def approve_command(self) -> str:
        """The exact command that approves this revision."""
        return command("approve", self.target, self.target.hash)


def review(
    subject: Subject,
    baseline: Subject | None,
    *,
    status: str,
    author: str,
    workspace: Path,
    sandbox: Sequence[str],
    notes: Sequence[str] = (),
    absent: Sequence[str] = (),
) -> Review:
    """Put `subject` into words, against the last approved revision if there is one. `absent` paths say so."""
    manifest, permissions = subject.manifest, subject.manifest.permissions
    now, before = list(_powers(subject)), list(_powers(baseline)) if baseline else []
    remarks = {_READ.format(path): " (does not exist)" for path in absent}
    remarks |= {_WRITE.format(path): " (will be created)" for path in absent}
    powers = [
        Power(visible_line(text + remarks.get(text, "")), baseline is not None and text not in before) for text in now
    ]
    warnings = [*_risks(subject, workspace), *notes, *_disguises(subject), *manifest.warnings]
    if baseline and _allows_more(permissions, old := baseline.manifest.permissions):
        warnings.append(f"It raises the limits of {baseline.target.revision}, which had {_limits(old)}.")
    return Review(
        target=subject.target,
        status=status,
        author=author,
        purpose=visible(manifest.purpose),
        powers=tuple(sorted(powers, key=lambda power: not power.new)),
        dropped=tuple(visible_line(text) for text in before if text not in now),
        limits=_limits(permissions),
        warnings=tuple(map(visible_line, warnings)),
        tools=tuple(Item(visible_line(_signature(tool)), visible(_details(tool))) for tool in manifest.tools),
        prompts=tuple(Item(prompt.name, visible(prompt.text)) for prompt in manifest.prompts),
        hooks=tuple(Item(hook.name, HOOKS[Hook(hook.name)]) for hook in manifest.hooks),
        commands=tuple(Item(f"/{each.name}", visible(each.doc)) for each in manifest.commands),
        checks=tuple(visible(check.name) for check in manifest.checks),
        source=shown(subject.source),
        baseline=baseline.target.revision if baseline else None,
        diff=diff(baseline.source, subject.source, (baseline.target.revision, subject.target.revision))
        if baseline
        else None,
        sandbox=tuple(sandbox),
        grants=subject.grants,
        lock=subject.lock,
        unresolved=subject.unresolved,
    )


def shown(source: bytes) -> str:
    """Source, with its hidden characters spelled out."""
    return visible(_text(source))


def _text(source: bytes) -> str:
    """Source as Python reads it. A lone CR ends a line there, so it does here too."""
    return source.decode("utf-8-sig", "replace").replace("\r\n", "\n").replace("\r", "\r\n")


def _limits(permissions: Permissions) -> str:
    return f"{permissions.timeout_seconds:g} s a call, {permissions.memory_mib} MiB of memory"


def _allows_more(new: Permissions, old: Permissions) -> bool:
    return new.timeout_seconds > old.timeout_seconds or new.memory_mib > old.memory_mib


def diff(old: bytes, new: bytes, names: tuple[str, str]) -> str:
    """The changes from one source to another, with hidden characters spelled out."""
    return visible(_diff(old, new, names))


def _diff(old: bytes, new: bytes, names: tuple[str, str]) -> str:
    """Lines are compared as they are: spelled out, a hidden character would equal the text that stands for it."""
    before, after = (re.findall(r"(?!\Z)(.*)\n?", _text(each)) for each in (old, new))
    if before == after or len(before) * len(after) <= _MOST_LINE_PAIRS:
        return "\n".join(difflib.unified_diff(before, after, *names, lineterm=""))
    # Matching lines can take quadratic time or worse, so all that lies between a shared start and end is one change.
    start = _shared(before, after)
    end = _shared(before[start:][::-1], after[start:][::-1])
    removed, added = before[start : len(before) - end], after[start : len(after) - end]
    span = f"@@ -{start + bool(removed)},{len(removed)} +{start + bool(added)},{len(added)} @@"
    changes = [*(f"-{line}" for line in removed), *(f"+{line}" for line in added)]
    return "\n".join([f"--- {names[0]}", f"+++ {names[1]}", span, *changes])


def _shared(one: list[str], other: list[str]) -> int:
    """How many lines both begin with."""
    return sum(itertools.takewhile(bool, map(operator.eq, one, other)))


def _powers(subject: Subject) -> Iterator[str]:
    permissions = subject.manifest.permissions
    yield from map(_READ.format, subject.grants.read)
    yield from map(_WRITE.format, subject.grants.write)
    for permission, declared in permissions.granted():
        yield from permission.words(declared, subject.grants.of(permission.key))
    for hook in subject.manifest.hooks:
        yield f"Hook {hook.name}: {HOOKS[Hook(hook.name)]}"
    for timer in subject.manifest.timers:
        yield f"Run {timer.name} every {timer.seconds:g} s, unasked, and give the model text that you do not review"
    if subject.packages is None:
        yield from (f"Import the package {name} (not resolved yet)" for name in subject.manifest.dependencies)
    else:
        yield from (f"Import the package {package}" for package in subject.packages)


def _risks(subject: Subject, workspace: Path) -> Iterator[str]:
    permissions, grants = subject.manifest.permissions, subject.grants
    granted = list(permissions.granted())
    if any(each.sends for each, _ in granted):
        sees = ["reads files"] * bool(grants.paths) + [each.sees for each, _ in granted if each.sees]
        if sees := sees + ["sees the conversation"] * bool(subject.manifest.hooks):
            yield f"It {', '.join(sees)} and reaches the network, so it could send away what it sees."
        if grants.write:
            yield "It reaches the network and writes files, so it could save whatever a server sends."
    for permission, declared in granted:
        yield from permission.warnings(declared)
    escapes = permissions.escapes(grants, workspace)
    for declared, path in zip((*permissions.read, *permissions.write), grants.paths, strict=True):
        if declared in escapes:
            yield f'"{declared}" looks local, but a symbolic link leads it out of the workspace, to {path}.'
        elif not Path(path).is_relative_to(workspace):
            yield f"{path} is outside the workspace."


def _disguises(subject: Subject) -> Iterator[str]:
    """Ways in which the text could look like something other than it is."""
    text = subject.source.decode("utf-8-sig").replace("\r\n", "\n")
    manifest = subject.manifest
    told = [manifest.purpose, *(prompt.text for prompt in manifest.prompts), *map(_details, manifest.tools)]
    told += [each.doc for each in manifest.commands]
    told += _strings([tool.input_schema for tool in manifest.tools])
    if characters := hidden("".join([text, *told])):
        yield f"It holds hidden characters, shown here in angle brackets: {', '.join(characters[:12])}."
    last = 0
    for number, line in enumerate(text.replace("\r", "\n").split("\n"), 1):
        if number <= 2 and (cookie := re.match(r"[ \t\f]*#.*?coding[:=][ \t]*([-\w.]+)", line)):
            yield f"line {number}: the coding line ({cookie[1]}) is ignored. The file runs as UTF-8, as shown."
        if " " * _LONG_GAP in line.expandtabs().rstrip():
            yield f"line {number}: a long run of blanks pushes text far to the right."
        if line.strip():
            if number - last > _LONG_GAP:
                yield f"line {number}: a long run of blank lines pushes text far down."
            last = number


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for part in value.items() if isinstance(value, dict) else value:
            yield from _strings(part)


def _signature(tool: ToolHandler) -> str:
    required = tool.input_schema.get("required", [])
    parameters = (
        f"{name}{'' if name in required else '?'}: {_type(schema)}"
        for name, schema in tool.input_schema["properties"].items()
    )
    return f"{tool.name}({', '.join(parameters)})"


def _type(schema: JsonObject | bool) -> str:
    if not isinstance(schema, dict):
        return "any" if schema else "never"
    if "enum" in schema:
        return " | ".join(json.dumps(value, ensure_ascii=False) for value in schema["enum"])
    if "anyOf" in schema:
        return " | ".join(map(_type, schema["anyOf"]))
    kind = schema.get("type", "any")
    if kind == "array":
        return f"[{_type(schema.get('items', True))}]"
    return " | ".join(kind) if isinstance(kind, list) else str(kind)


def _details(tool: ToolHandler) -> str:
    properties = tool.input_schema["properties"].items()
    notes = [
        f"{name}: {spec['description']}"
        for name, spec in properties
        if isinstance(spec, dict) and "description" in spec
    ]
    return "\n".join([tool.description, *notes]).strip()
