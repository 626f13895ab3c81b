"""The bytes of a ledger: one JSON object a line, each ending in a hash of the line before and of itself.

    {"type":"…","seq":N,…,"chain":"<64 hex digits>"}

`chain` is BLAKE3 of the previous line's 64 digits, then of this line up to `,"chain"`. The hash covers bytes, so no
canonical JSON is needed, and a line can be checked without being parsed.
"""

import codecs
import json
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from blake3 import blake3
from pydantic import ValidationError

from sayso.ledger.events import FORMAT, TYPES, Header, Upgraded
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.record import Event

_OPENING = len(b'{"type":"')
_CLOSING = len(b',"chain":""}\n') + 64


class Position(NamedTuple):
    """The place of the next line, and the chain value that it must build on."""

    seq: int = 0
    offset: int = 0
    chain: bytes = b""

    def after(self, line: bytes) -> "Position":
        """The place behind `line`."""
        return Position(self.seq + 1, self.offset + len(line), chain_of(line))


START = Position()


class Damage(SaysoError):
    """The first line of a ledger that cannot be trusted. The header is line 1."""

    def __init__(self, line: int, why: str) -> None:
        super().__init__(Code.LEDGER_DAMAGED, f"line {line}: {why}")
        self.line = line


def _too_new(what: str) -> SaysoError:
    hint = "Upgrade sayso to open it. If no newer sayso has had this session, someone has edited the ledger."
    return SaysoError(Code.LEDGER_TOO_NEW, f"{what}, and this sayso reads up to format {FORMAT}", hint)


def chain_of(line: bytes) -> bytes:
    """The chain value that `line` claims."""
    return line[-67:-3]


def kind_of(line: bytes) -> bytes:
    """The `type` of `line`, without parsing it."""
    return line[_OPENING : line.find(b'"', _OPENING)]


def encode(event: Event, previous: bytes) -> bytes:
    """The line for `event`."""
    return chained(event.__pydantic_serializer__.to_json(event, exclude_none=True), previous)


def chained(json_object: bytes, previous: bytes) -> bytes:
    """The line for a JSON object."""
    return json_object[:-1] + _closing(previous, json_object[:-1])


def _closing(previous: bytes, body: bytes) -> bytes:
    return b',"chain":"%b"}\n' % blake3(previous + body).hexdigest().encode()


def scan(lines: Iterable[bytes], position: Position = START) -> Iterator[bytes]:
    """Yield each line that fits the chain, and raise Damage at the first that does not.

    A last line without its newline is what a crash leaves. If it is whole it is yielded with one, and otherwise not.
    """
    chain = position.chain
    for number, line in enumerate(lines, position.seq + 1):
        torn = line[-1] != 10
        if torn:
            line += b"\n"
        if number == 1:
            _check_format(line)
        if not line.endswith(_closing(chain, line[:-_CLOSING])):
            if torn:
                return
            raise Damage(number, f"it does not fit the hash chain: {_misfit(line)}")
        chain = line[-67:-3]
        yield line
        if torn:  # Its writer may be alive, and what it adds is the end of this line, not another.
            return


def _misfit(line: bytes) -> str:
    if line.startswith(codecs.BOM_UTF8):
        return "it begins with a byte order mark, as if an editor had saved it"
    if line.endswith(b"\r\n"):
        return "it ends in CRLF, as if it had been sent or saved as text"
    return "a line was edited, dropped, added or moved"


def _check_format(line: bytes) -> None:
    """A later format may chain its lines otherwise, so this comes before the chain."""
    try:
        header = json.loads(line)
        version, ours = header["format"], header["type"] == "session"
    except (ValueError, TypeError, KeyError, RecursionError):
        version, ours = None, False
    if not ours or type(version) is not int or version < 1:
        raise Damage(1, "it is not the header of a sayso ledger")
    if version > FORMAT:
        raise _too_new(f"the ledger has format {version}")


def parse(line: bytes, seq: int) -> Event:
    """The event on a line that `scan` yielded, which must be number `seq`.

    The line fits the chain, so a type or a field that is unknown here is taken for the work of a newer sayso.
    """
    name = kind_of(line).decode(errors="replace")
    kind = TYPES.get(name)
    if not line.startswith(b'{"type":"') or (kind is Header) != (seq == 0):
        raise Damage(seq + 1, "it is no event that can stand there")
    if kind is None:
        raise _too_new(f"line {seq + 1} has the unknown type {name[:40]!r}")
    try:
        event: Event = kind.__pydantic_validator__.validate_json(line[:-_CLOSING] + b"}")
    except ValidationError as invalid:
        error = min(invalid.errors(), key=lambda each: each["type"] != "extra_forbidden")
        place = ".".join(map(str, error["loc"]))
        if error["type"] == "extra_forbidden":
            raise _too_new(f"line {seq + 1} has the unknown field {place[:80]!r}") from None
        raise Damage(seq + 1, f"it is not a valid event: {place}: {error['msg']}") from None
    if type(event) is Upgraded and event.format > FORMAT:
        raise _too_new(f"from line {seq + 1} on, the ledger has format {event.format}")
    if event.seq != seq:
        raise Damage(seq + 1, f"its seq is {event.seq}, not {seq}")
    return event


def read(lines: Iterable[bytes], position: Position = START) -> Iterator[tuple[Event, Position]]:
    """Yield each event with the place behind it, from where reading can go on later. It checks no signature."""
    for line in scan(lines, position):
        event, position = parse(line, position.seq), position.after(line)
        yield event, position
