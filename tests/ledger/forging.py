"""Put ledgers into a home, rewrite them as a forger would, and compare what sayso makes of them."""

import json
from contextlib import contextmanager
from pathlib import Path
from resource import RLIMIT_FSIZE, getrlimit, setrlimit
from unittest import mock

from blake3 import blake3
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from ledger.outsider import approval_statement, encoded
from ledger.story import KEY
from sayso.disk.home import Home
from sayso.ledger.store import Store

_FOLDER = Path(__file__).with_name("format-1")
LEDGER, ANCHOR, CLOSING = ((_FOLDER / name).read_bytes() for name in ("ledger.jsonl", "anchor", "closing.jsonl"))
SESSION = json.loads(LEDGER.partition(b"\n")[0])["id"]


def plant(home, ledger=LEDGER, anchor=ANCHOR):
    """Make `home` hold the fixture's session with these bytes, and return its store."""
    for name, data in ((f"sessions/{SESSION}.jsonl", ledger), (f"seals/{SESSION}", anchor), ("key", KEY)):
        (home / name).parent.mkdir(exist_ok=True)
        (home / name).write_bytes(data)
    return Store(Home.locate(home))


def split(data=LEDGER):
    return data.splitlines(keepends=True)


def parsed(data=LEDGER):
    return [json.loads(line) for line in split(data)]


def find(kind, **fields):
    """The seq of the fixture's first line of this type that has these fields."""
    return next(line["seq"] for line in parsed() if line["type"] == kind and fields.items() <= line.items())


def chained(bodies):
    """A ledger whose lines are these, each given without its chain and closing brace."""
    chain, lines = b"", []
    for body in bodies:
        chain = blake3(chain + body).hexdigest().encode()
        lines.append(b'%b,"chain":"%b"}\n' % (body, chain))
    return b"".join(lines)


def forge(lines, key=None):
    """Renumber and chain events. With a `key`, sign every seal anew, and each approval that is not marked `copied`."""
    places = {line["seq"]: seq for seq, line in reversed(list(enumerate(lines))) if "seq" in line}
    signer, chain, bodies = key and Ed25519PrivateKey.from_private_bytes(key), "", []
    for seq, given in enumerate(lines):
        line = {"type": "", "seq": 0, "time": "2026-01-01T00:00:00.000Z"} | given | {"seq": seq}
        line |= {name: places.get(line[name], line[name]) for name in ("approval", "kept") if name in line}
        line.pop("chain", None)
        if signer and line["type"] == "seal":
            line["signature"] = signer.sign(encoded("sayso/seal", lines[0]["id"], seq, chain)).hex()
        elif signer and line["type"] == "extension/approved" and not line.pop("copied", False):
            line["signature"] = signer.sign(encoded(*approval_statement(line))).hex()
        bodies.append(json.dumps(line, ensure_ascii=False, separators=(",", ":")).encode()[:-1])
        chain = blake3(chain.encode() + bodies[-1]).hexdigest()
    return chained(bodies)


def facts(state):
    """All of a session's state, in a form that compares by value. What a live session looks up is no state."""
    if type(state).__eq__ is not object.__eq__ or not hasattr(state, "__dict__"):
        return state
    return {name: facts(value) for name, value in vars(state).items() if not callable(value)}


def files_of(session):
    """A session's ledger and anchor as they are now, which is how a crash would leave them."""
    return {path: path.read_bytes() for path in (session.ledger, session.ledger.parent.parent / "seals" / session.id)}


async def crash(session, files, torn=b""):
    """Close the session, and put its files back as they were."""
    await session.close()
    for path, data in files.items():
        path.write_bytes(data + torn * (path == session.ledger))


@contextmanager
def disk_with_room(ledger, room):
    """No file of this process can grow beyond the size of `ledger` and `room` more bytes."""
    before = getrlimit(RLIMIT_FSIZE)
    setrlimit(RLIMIT_FSIZE, (ledger.stat().st_size + room, before[1]))
    try:
        with mock.patch("sys.dont_write_bytecode", True):  # Python would cache half of a module, without a word.
            yield
    finally:
        setrlimit(RLIMIT_FSIZE, before)
