"""The read tool: one page of a text file, or an image."""

import codecs
import os
import threading
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

from sayso.coding.blocking import in_thread
from sayso.coding.files import existing, version
from sayso.coding.reach import PATH_SCHEMA, Reach
from sayso.values.messages import MAX_IMAGE_BYTES, ToolSpec, image_in
from sayso.values.tool import MAX_SHOWN_BYTES, MAX_SHOWN_LINES, Action, Effect, Output
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.record import JsonObject

SPEC = ToolSpec(
    name="read",
    description=(
        "Read a text file, or look at an image (PNG, JPEG, GIF, WebP). A long file comes a page at a time, "
        "with a last line in brackets that gives the next offset. To list or search files, use bash."
    ),
    input_schema={
        "type": "object",
        "properties": {
            "path": PATH_SCHEMA,
            "offset": {"type": "integer", "minimum": 0, "description": "The first line to show, counting from 1."},
            "limit": {"type": "integer", "minimum": 1, "description": "The most lines to show."},
        },
        "required": ["path"],
        "additionalProperties": False,
    },
)

# What is left over holds the footer.
_PAGE_BYTES = MAX_SHOWN_BYTES - 512
_PAGE_LINES = MAX_SHOWN_LINES - 2
_CHUNK_BYTES = 1024 * 1024


def plan(reach: Reach, arguments: JsonObject) -> Action:
    """Plan a call of `read`."""
    path, use = reach.use(Effect.READ, arguments["path"])
    offset = int(arguments.get("offset") or 1)
    limit = min(int(arguments.get("limit") or _PAGE_LINES), _PAGE_LINES)
    return Action(in_thread(lambda cancelled: _read(reach, path, offset, limit, cancelled)), (use,))


def require_text(data: bytes, label: str) -> None:
    """Refuse a file whose start holds a NUL, as UTF-8 text does not."""
    if b"\0" in data[:8192]:
        message = f"{label} is not UTF-8 text: it is binary, or saved as UTF-16"
        raise SaysoError(Code.TOOL_FAILED, message, "Inspect or convert it in a shell, with file, xxd or iconv.")


def _read(reach: Reach, path: Path, offset: int, limit: int, cancelled: threading.Event) -> Output:
    label = reach.label(path)
    with existing(reach, path) as (_, file):
        seen = path, version(file)  # First, so that a change during the reading counts as one after it.
        start = file.read(8192)
        if image_in(start):
            return replace(_image(start + file.read(MAX_IMAGE_BYTES), label), seen=seen)
        require_text(start, label)
        file.seek(len(codecs.BOM_UTF8) if start.startswith(codecs.BOM_UTF8) else 0)
        skipped = _skip(file, offset - 1, cancelled)
        if page := _page(file, offset, limit):
            return Output(page, seen=seen)
    if not skipped:
        return Output("[The file is empty.]", seen=seen)
    message = f"offset {offset} is past the end of {label}, whose last line is {skipped}"
    raise SaysoError(Code.TOOL_FAILED, message, "Give a smaller offset.")


def _image(data: bytes, label: str) -> Output:
    if len(data) > MAX_IMAGE_BYTES or not (image := image_in(data)):
        message = f"{label} is over the limit of {MAX_IMAGE_BYTES:,} bytes for an image"
        raise SaysoError(Code.TOOL_FAILED, message, "Make a smaller copy with bash, and read that.")
    return Output(f"[{image.media_type}, {len(data):,} bytes]", images=(image,))


def _skip(file: BinaryIO, lines: int, cancelled: threading.Event) -> int:
    """Move past `lines` lines, however long they are. Return how many there were."""
    skipped, unended = 0, False
    while skipped < lines and not cancelled.is_set() and (chunk := file.read(_CHUNK_BYTES)):
        count = chunk.count(b"\n")
        if skipped + count >= lines:
            file.seek(-len(chunk.split(b"\n", lines - skipped)[-1]), os.SEEK_CUR)
            return lines
        skipped, unended = skipped + count, not chunk.endswith(b"\n")
    return skipped + unended


def _page(file: BinaryIO, first: int, limit: int) -> str:
    """As many whole lines as fit, and a footer for whatever they do not show."""
    lines: list[bytes] = []
    notes: dict[str, None] = {}
    room = _PAGE_BYTES
    while (raw := file.readline(_PAGE_BYTES + 1)) and len(lines) < limit:
        line = raw.decode(errors="replace").encode()
        if len(line) > room:
            if not lines:
                start = line[:room].decode(errors="ignore")
                advice = f"See the rest of it with bash and cut -b. Any later lines start at offset={first + 1}."
                return f"{start}\n[Line {first} is too long to show whole. {advice}]"
            break
        if line != raw:
            notes["Bytes that are not UTF-8 are shown as U+FFFD."] = None
        if line.endswith(b"\r\n"):
            notes["Lines end in CRLF, which edit keeps."] = None
        lines.append(line)
        room -= len(line)
    if raw:
        size, following = os.fstat(file.fileno()).st_size, first + len(lines)
        notes[f"Lines {first}-{following - 1} of a file of {size:,} bytes. Continue with offset={following}."] = None
    text = b"".join(lines).decode().replace("\r\n", "\n")
    return text.removesuffix("\n") + f"\n[{' '.join(notes)}]" if notes else text
