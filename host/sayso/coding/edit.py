"""The edit tool: replace one exact piece of a file, and leave every other byte alone."""

import io
from itertools import islice
from pathlib import Path

from sayso.coding import atomic, diff
from sayso.coding.blocking import in_thread
from sayso.coding.files import existing
from sayso.coding.near import near_text
from sayso.coding.reach import PATH_SCHEMA, Reach
from sayso.coding.read import require_text
from sayso.values.messages import ToolSpec
from sayso.values.tool import Action, Effect, Invocation, Output
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.record import JsonObject
from sayso_approvals.revision import digest
from sayso_approvals.visible import well_formed

SPEC = ToolSpec(
    name="edit",
    description=(
        "Replace one piece of text in a file. old_text must match exactly, indentation included, and only once: "
        "read the file first, and take in neighbouring lines until the match is unique."
    ),
    input_schema={
        "type": "object",
        "properties": {
            "path": PATH_SCHEMA,
            "old_text": {"type": "string", "minLength": 1},
            "new_text": {"type": "string"},
        },
        "required": ["path", "old_text", "new_text"],
        "additionalProperties": False,
    },
)

_CHANGED = "The file has changed since you last read it."


def plan(reach: Reach, arguments: JsonObject) -> Action:
    """Plan a call of `edit`. It counts as reading too, since a match tells what the file holds."""
    path, writing = reach.use(Effect.WRITE, arguments["path"])
    _, reading = reach.use(Effect.READ, path)
    old, new = (_with_lf(well_formed(arguments[key]).encode()) for key in ("old_text", "new_text"))
    if old == new:
        message = "old_text and new_text are the same, line ends apart"
        raise SaysoError(Code.TOOL_INVALID_ARGUMENTS, message, "Put the changed text in new_text.")

    async def run(invocation: Invocation) -> Output:
        known = invocation.seen.get(str(path))
        return await in_thread(lambda cancelled: _edit(reach, path, old, new, known))(invocation)

    return Action(run, (reading, writing))


def _edit(reach: Reach, path: Path, old: bytes, new: bytes, known: str | None) -> Output:
    label = reach.label(path)
    with existing(reach, path) as (folder, file):
        before = file.read(atomic.MAX_FILE_BYTES + 1)
        if len(before) > atomic.MAX_FILE_BYTES:
            message = f"{label} is over edit's limit of {atomic.MAX_FILE_BYTES >> 20} MiB"
            raise SaysoError(Code.TOOL_FAILED, message, "Change it with bash.")
        require_text(before, label)
        changed = known not in (None, digest(before))
        try:
            after, line = _splice(before, old, new, label)
        except SaysoError as error:
            error.hint = f"{_CHANGED} {error.hint}" if changed else error.hint
            raise
        atomic.replace(folder, path, after, file)
    text, change = f"Edited {label} at line {line}.", diff.unified(label, before, after)
    if changed:  # An exact match loses nobody's work. The model has still not seen that work, so `write` stays refused.
        return Output(f"{text} {_CHANGED} Those changes are kept: read it again.", diff=change)
    return Output(text, diff=change, seen=(path, digest(after)))


def _splice(data: bytes, old: bytes, new: bytes, label: str) -> tuple[bytes, int]:
    """`data` with `old` changed to `new`, and the line where the change starts. LF stands for either line end."""
    text = _with_lf(data)
    found = _find(text, old, label)
    # What the two texts share at either end stays as it is in the file, which may mix its line ends.
    head, tail = diff.shared_ends(old, new)
    start, end = (_in_original(data, text, position) for position in (found + head, found + len(old) - tail))
    middle = new[head : len(new) - tail]
    if not middle.isascii() and not _is_utf8(data):
        message = f"{label} is not UTF-8, so new_text would mix two encodings"
        raise SaysoError(Code.TOOL_FAILED, message, "Add only ASCII, or convert the file with bash and iconv.")
    nearest = data.find(b"\n", start) + 1 or data.rfind(b"\n") + 1
    if data.endswith(b"\r\n", 0, nearest):
        middle = middle.replace(b"\n", b"\r\n")
    return data[:start] + middle + data[end:], _line(data, start)


def _find(text: bytes, old: bytes, label: str) -> int:
    found = text.find(old)
    if found < 0:
        raise SaysoError(Code.TOOL_FAILED, f"old_text is not in {label}", _why_missing(text, old))
    if (again := text.find(old, found + 1)) >= 0:
        places = f"the first two start at lines {_line(text, found)} and {_line(text, again)}"
        message = f"old_text matches more than one place in {label}: {places}"
        raise SaysoError(Code.TOOL_FAILED, message, "Take in neighbouring lines until it matches only one.")
    return found


def _why_missing(text: bytes, old: bytes) -> str:
    if b"\r" in text and b"\n" not in text:
        return "The file's lines end in a lone CR. Match within one line, or convert the file with bash and tr."
    if not old.isascii() and not _is_utf8(text):
        return "The file is not UTF-8. Match only ASCII, or convert the file with bash and iconv."
    advice = "Read the file again, and copy the text exactly."
    if old.translate(None, b" \t\r\n") in text.translate(None, b" \t\r\n"):
        advice = "It differs in white space only: check tabs, indentation, line ends and blank lines."
    return f"{advice} {near_text(old.decode(), text.decode('utf-8-sig', 'replace')) or ''}".rstrip(" ")


def _in_original(data: bytes, text: bytes, position: int) -> int:
    """The offset in `data` of a position in its LF form, `text`. Lines and columns are the same in both."""
    column = position - (text.rfind(b"\n", 0, position) + 1)
    return sum(map(len, islice(io.BytesIO(data), _line(text, position) - 1))) + column


def _line(data: bytes, position: int) -> int:
    return data.count(b"\n", 0, position) + 1


def _with_lf(data: bytes) -> bytes:
    return data.replace(b"\r\n", b"\n")


def _is_utf8(data: bytes) -> bool:
    return data.decode(errors="replace").encode() == data
