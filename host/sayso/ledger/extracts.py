"""What of a ledger can be shown without its conversation. The chain of receipts covers exactly this.

A line's extract is the line without its `chain`, and without any text that could quote a prompt, a tool's arguments
or its result. The extract of an extract is itself, so one fold serves a ledger and an export of its receipts.
"""

import json
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache

from sayso.ledger.events import TYPES
from sayso.ledger.lines import START, Position, kind_of
from sayso_approvals.record import JsonObject, Trait
from sayso_approvals.revision import digest

WITHHELD = "[withheld]"
_FREE_TEXT = ("message", "hint", "reason", "what")
_ALWAYS = frozenset(name.encode() for name, kind in TYPES.items() if Trait.EVIDENCE in kind.__traits__)
# A quote inside a JSON string is escaped, so no text can pass for one of these fields.
MAY_BE_EVIDENCE = {
    b"broker/used": re.compile(rb'"power":"(?:http|run)"'),
    b"policy/decided": re.compile(rb'"decision":"denied"'),
}


def is_evidence(line: bytes) -> bool:
    """Whether the chain of receipts covers this line."""
    kind = kind_of(line)
    return kind in _ALWAYS or (kind in MAY_BE_EVIDENCE and bool(MAY_BE_EVIDENCE[kind].search(line)))


def origin_in(request: str) -> str:
    """Where a recorded request went, without its method and its path."""
    return found[0] if (found := re.search(r"\b[a-z]+://[^/\s]+", request)) else WITHHELD


def program_in(command: str) -> str:
    """The program of a recorded command, as it was declared. Such a name has no space."""
    return command.partition(" ")[0]


def extract(line: bytes) -> JsonObject:
    """The fields of a line that is evidence, as far as they can be shown."""
    fields: JsonObject = json.loads(line)
    del fields["chain"]
    if fields["type"] != "extension/blocked":  # That message is the reason for a block, which no session wrote.
        fields |= {name: WITHHELD for name in _FREE_TEXT if fields.get(name)}
    if fields["type"] == "program/started":
        fields["command"] = program_in(fields["command"])
    elif fields["type"] == "broker/used":
        fields["detail"] = (origin_in if fields["power"] == "http" else program_in)(fields["detail"])
    return fields


def compact(fields: JsonObject) -> bytes:
    """The one spelling of an extract that is hashed."""
    return json.dumps(fields, ensure_ascii=False, separators=(",", ":")).encode()


@lru_cache(maxsize=1)  # A receipt that shares a write with its seal is asked about twice.
def extended(evidence: str, line: bytes) -> str:
    """The chain of receipts once `line` has joined it."""
    return digest(evidence.encode() + compact(extract(line)))


def extracts(lines: Iterable[bytes], at: Position = START) -> Iterator[tuple[JsonObject, Position]]:
    """The evidence and the seals among verified lines, each with the place behind it.

    A seal signs the chain value of the line before it. That line may be left out, so the seal brings it as `previous`.
    """
    for line in lines:
        previous, at = at.chain, at.after(line)
        if kind_of(line) == b"seal":
            yield extract(line) | {"previous": previous.decode()}, at
        elif is_evidence(line):
            yield extract(line), at
