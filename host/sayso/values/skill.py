"""Read one SKILL.md."""

import io
import re
import textwrap
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.visible import inert

MAX_FILE_BYTES = 256 * 1024

_MAX_HEADER = 16 * 1024
_MAX_DESCRIPTION = 1024
_FENCE = re.compile(r"^---[ \t]*$", re.MULTILINE)
_NAME = re.compile(r"[\w.-]{1,64}")
_EXAMPLE = "Start the file with the lines ---, name: NAME, description: WHEN TO USE IT, and ---."


@dataclass(frozen=True)
class Skill:
    """A skill as it is listed. Its instructions stay in the file at `path` until someone asks for them."""

    name: str
    description: str
    path: Path
    for_model: bool = True
    """Whether the model is told of it. Otherwise only the person can bring it in."""


def decode(data: bytes) -> str:
    """The text of a file of instructions."""
    if len(data) > MAX_FILE_BYTES:
        raise SaysoError(Code.FILE_UNREADABLE, "it is over the limit of 256 KiB", "Move details to other files.")
    try:
        text = io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig").read()
    except UnicodeDecodeError:
        text = None
    if text is None or "\0" in text:
        raise SaysoError(Code.FILE_UNREADABLE, "it is not UTF-8 text", "Save it as UTF-8.")
    return text


def parse(text: str, path: Path) -> tuple[Skill, str]:
    """The skill that `text` describes, and its instructions. A skill without a name takes its folder's."""
    pieces = _FENCE.split(text.lstrip(), maxsplit=2)
    if len(pieces) < 3 or pieces[0]:
        raise SaysoError(Code.FILE_UNREADABLE, "it does not start with a header between two --- lines", _EXAMPLE)
    if len(pieces[1]) > _MAX_HEADER:
        raise SaysoError(Code.FILE_UNREADABLE, "its header is over the limit of 16 KiB", "Move text below the header.")
    header = textwrap.dedent(pieces[1])
    name, description = _field(header, "name") or path.parent.name, _field(header, "description")
    if not description:
        raise SaysoError(Code.FILE_UNREADABLE, "its header has no description", _EXAMPLE)
    if not _NAME.fullmatch(name):
        message = f"{name[:80]!r} cannot follow /skill:"
        raise SaysoError(Code.FILE_UNREADABLE, message, "Give it a name of up to 64 letters, digits and hyphens.")
    for_model = _field(header, "disable-model-invocation").lower() in ("", "false", "no", "off", "0")
    return Skill(name, description[:_MAX_DESCRIPTION], path, for_model), pieces[2].strip()


def _field(header: str, key: str) -> str:
    """One top-level value, as a line of text.

    People write `description: Set up: hooks`, which is not YAML, so a value that is no YAML scalar is taken as
    written. Only a few parser events are read and no object is built, so aliases and nesting cost nothing.
    """
    import yaml  # Most workspaces have no skill, and need not wait for this.

    entry = re.search(rf"""^["']?{key}["']?[ \t]*:(.*(?:\n(?:[ \t].*)?)*)""", header, re.MULTILINE)
    if entry is None:
        return ""
    value = entry[1]
    try:
        events = list(islice(yaml.parse(f"key: {value}", getattr(yaml, "CBaseLoader", yaml.BaseLoader)), 6))
    except yaml.YAMLError:
        events = []
    match events[4:]:
        case [yaml.ScalarEvent() as scalar, yaml.MappingEndEvent()]:
            value = scalar.value
    return inert(" ".join(value.split()))
