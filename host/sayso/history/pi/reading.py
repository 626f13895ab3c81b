"""Read a Pi file of version 1 to 4, and pick out the branch on which its conversation stands."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, BinaryIO

from pydantic import ValidationError

from sayso.config.masking import Mask
from sayso.history.pi.entries import Entry
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.record import JsonObject

_MAX_LINE_BYTES = 64 << 20
_MAX_DEPTH = 64
_PLAIN = ("kind", "type", "id", "parentId", "lane", "leafId", "fact", "name", "customType")
_MEND = "Mend or delete that line in a copy of the file, and import the copy."
_WHERE = "Give a file with one JSON object a line, as Pi keeps them in ~/.pi/agent/sessions."


@dataclass
class Branch:
    """The entries from the root to the current leaf, and a count of all that is not imported."""

    entries: list[Entry] = field(default_factory=list)
    title: str | None = None
    left_out: Counter[str] = field(default_factory=Counter)


def read_branch(file: BinaryIO, keys: Iterable[str] = ()) -> Branch:
    """The current branch of the session in `file`, with `keys` masked."""
    branch = Branch()
    lines = _objects(file, branch, Mask(keys))
    version = _version(next(lines, (0, {}))[1])
    tree: dict[str, tuple[int, Entry]] = {}
    leaf: str | None = None
    for index, (number, fields) in enumerate(lines, 1):
        entry = _entry(number, fields)
        if version == 1:  # A plain list, whose header has index 0.
            links = {"id": str(index), "parent_id": leaf, "first_kept_entry_id": str(entry.first_kept_entry_index)}
            entry = entry.model_copy(update=links)
        if entry.fact == "name" or entry.type == "session_info":
            branch.title = entry.name
        if entry.kind == "entry":
            if entry.id is None or entry.id in tree:
                raise _bad(number, "has no id of its own")
            tree[entry.id] = number, entry
            if entry.lane in (None, "main"):
                leaf = entry.id
        elif (entry.kind, entry.lane) == ("lane", "main"):
            leaf = entry.leaf_id
        elif entry.fact != "name":
            branch.left_out["bookkeeping records"] += 1

    while leaf in tree:  # Taking each entry out also ends a ring of parents.
        number, entry = tree.pop(leaf or "")
        branch.entries.append(entry)
        leaf = entry.parent_id
    branch.entries.reverse()
    if leaf is not None:
        branch.left_out["links to an entry that is missing"] += 1
    if tree:
        branch.left_out["entries off the current branch"] += len(tree)
    return branch


def _objects(file: BinaryIO, branch: Branch, mask: Mask) -> Iterator[tuple[int, JsonObject]]:
    first = True
    for number, line in enumerate(iter(lambda: file.readline(_MAX_LINE_BYTES + 1), b""), 1):
        if len(line) > _MAX_LINE_BYTES:
            raise _bad(number, f"is over the limit of {_MAX_LINE_BYTES >> 20} MiB")
        try:
            if not (text := line.decode("utf-8-sig")).strip():
                continue
            value = _clean(json.loads(text), mask, _MAX_DEPTH)
        except RecursionError:
            raise _bad(number, f"is nested deeper than the limit of {_MAX_DEPTH}") from None
        except ValueError as error:
            if not first and not line.endswith(b"\n"):  # What a crash leaves.
                branch.left_out["unfinished last line"] += 1
                return
            if isinstance(error, UnicodeDecodeError) or b"\0" in line:
                raise _bad(number, "is not UTF-8 text", "Save the file as UTF-8, and import it again.") from None
            if b"\r" in line.strip():
                raise _bad(number, "ends in a lone CR", "Save the file with LF or CRLF, and import it again.") from None
            raise _bad(number, "is not one whole JSON object", _WHERE if first else _MEND) from None
        if not isinstance(value, dict):
            raise _bad(number, "is not a JSON object", _WHERE if first else _MEND)
        first = False
        yield number, value


def _clean(value: Any, mask: Mask, depth: int) -> Any:
    """Pi's shell sees the person's keys, and JavaScript writes half a surrogate pair when it cuts a string."""
    if isinstance(value, str):
        return mask(value)
    if not isinstance(value, dict | list):
        return value
    if not depth:
        raise RecursionError
    if isinstance(value, list):
        return [_clean(each, mask, depth - 1) for each in value]
    return {mask(name): _clean(each, mask, depth - 1) for name, each in value.items()}


def _version(header: JsonObject) -> int:
    if header.get("type") == "session" and "chain" in header:
        raise SaysoError(Code.FILE_UNREADABLE, "it is a ledger of sayso's", "Check it with: sayso audit verify FILE")
    if header.get("type") != "session" and header.get("kind") != "header":
        why = "it does not begin with the header of a Pi session" if header else "it is empty"
        raise SaysoError(Code.FILE_UNREADABLE, why, _WHERE)
    version = header.get("version", 1)
    if version not in (1, 2, 3, 4):
        message = f"its version is {json.dumps(version)[:20]}"
        raise SaysoError(Code.FILE_UNREADABLE, message, "sayso reads Pi's versions 1 to 4, written as a number.")
    return int(version)


def _entry(number: int, fields: JsonObject) -> Entry:
    if fields.get("type") not in ("message", "custom_message", "compaction", "branch_summary"):
        # Other types may use the same field names in their own ways.
        fields = {name: value for name, value in fields.items() if isinstance(value, str) and name in _PLAIN}
    try:
        return Entry.model_validate(fields)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        raise _bad(number, f"is not as Pi writes it: {'.'.join(map(str, error['loc']))}: {error['msg']}") from None


def _bad(number: int, why: str, hint: str = _MEND) -> SaysoError:
    return SaysoError(Code.FILE_UNREADABLE, f"line {number} {why}", hint)
