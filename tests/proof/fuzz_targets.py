"""The parsers as a fuzzer sees them. Each target takes bytes, and says whether they gave a value.

A coded error means no. Any other exception is a bug. A target is a context that yields that function and its seeds.
"""

import asyncio
import contextlib
import io
import json
import os
import re

import msgpack

from driving import EXAMPLES, extension, install
from history.test_pi import assistant, pi_file, result, user
from ledger.forging import chained, split
from proof import fuzz_network
from proof.test_parsers import SIGNER, read_every_way
from sayso import SaysoError, Session, load_settings
from sayso.extensions.reserved import RESERVED
from sayso.history.pi.conversion import Conversion
from sayso.history.pi.reading import read_branch
from sayso.ledger.lines import parse
from sayso.ledger.store import draft
from sayso.ledger.verify import Verifier
from sayso.providers.scripted import ScriptedModel
from sayso.session import extension_commands as commands
from sayso.session.commands import COMMANDS, execute
from sayso.session.grammar import Outcome, is_command
from sayso.workers.frames import BadFrame, Frame, Parser, Pause
from sayso_approvals.reading import read_manifest
from sayso_worker import wire
from wheels import local_index

_ECHO = extension('''
    @tool
    def echo(text: str = "") -> str:
        """Give it back."""
        return text

    @command("hi")
    def hi(args):
        """Give it back."""
        return args
''')
_TYPED = extension('''
    from typing import Annotated, Literal

    @tool
    def pick(ctx, a: list[dict[str, int | None]], b: Literal["x", 1] = "x", c: Annotated[float, "Size"] = -1.5):
        """Pick one.

        Args:
            a: The choices.
        """
''')


def _frames_in(data, step):
    parser, found = Parser(), []
    try:
        for start in range(0, len(data), step):
            parser.feed(data[start : start + step])
            while (item := parser.next()) is not Pause.NEEDS_DATA:
                found += [item] * isinstance(item, Frame)
    except BadFrame as fault:
        return [*found, str(fault)]
    return found


@contextlib.contextmanager
def frames(folder):
    """The bytes as a stream, whole and in pieces, and as the body of a frame, which msgpack must read alike."""

    def attempt(data):
        assert _frames_in(data, len(data) + 1) == _frames_in(data, 7)
        stream = wire.HEADER.pack(len(data), wire.ASK, 1) + data
        [frame] = _frames_in(stream, len(stream))
        if isinstance(frame, Frame):
            assert frame.value == msgpack.unpackb(data, ext_hook=wire.unpack_integer)
            json.dumps(frame.value, allow_nan=False, default=bytes.hex)
        return isinstance(frame, Frame)

    values = [None, [1.5, -(2**80), "日本語"], {"a": {"b": [[], {}, True]}}, ["http", {"body": b"\xff"}], [0] * 20]
    streams = [b"".join(wire.frame(kind, 1, value)) for kind in (wire.RESULT, wire.ASK) for value in values]
    yield attempt, [*(each[wire.HEADER.size :] for each in streams), *streams, b"".join(streams)]


@contextlib.contextmanager
def ledger(folder):
    """The bytes as a ledger, and as a line that fits the chain of a real one at the seq which it names."""
    bodies = [line[:-77] for line in split()]

    def attempt(data):
        with contextlib.suppress(SaysoError):
            Verifier(None, None).run(io.BytesIO(data))
        named = re.search(rb'"seq":(\d{1,3})', body := data.partition(b"\n")[0])
        seq = min(int(named[1]), len(bodies)) if named else 0
        try:
            parse(chained([body]), seq)
        except SaysoError:
            return False
        full, quick = read_every_way(chained([*bodies[:seq], body]))
        assert full == quick
        return isinstance(full, dict)

    first_of_each_type = {body.split(b'"')[3]: body for body in reversed(bodies)}
    yield attempt, [*first_of_each_type.values(), b"".join(split()[:2])]


@contextlib.contextmanager
def manifest(folder):
    """The bytes as an extension's source. What it offers must be fit to send to a model."""

    def attempt(data):
        try:
            found = read_manifest("fuzzed", data, RESERVED)
        except SaysoError:
            return False
        offer = [found.registration(), [(tool.description, tool.input_schema) for tool in found.tools]]
        json.dumps(offer, allow_nan=False, ensure_ascii=False).encode()
        return True

    granted = extension("", read=["a/"], write=["b"], network=["a.test:81"], run=["git"], timeout_seconds=2.5)
    examples = [path.read_bytes() for path in (EXAMPLES / "extensions").glob("*.py")]
    yield attempt, [_ECHO.encode(), _TYPED.encode(), granted.encode(), *examples]


@contextlib.contextmanager
def slash(folder):
    """The bytes as a line typed into a real session, which is renewed often so that it stays small."""
    (workspace := folder / "workspace").mkdir()
    (workspace / "echo.py").write_text(_ECHO)
    environ = {"SAYSO_HOME": str(folder / "home"), "HOME": str(folder), "PATH": os.defpath} | local_index(workspace)
    stack, session, tries = contextlib.AsyncExitStack(), None, 0

    async def carry_out(line):
        nonlocal session, tries
        if tries % 200 == 0:
            await stack.aclose()
            session = Session(workspace, settings=load_settings(environ), model=ScriptedModel())
            await install(await stack.enter_async_context(session), "echo", _ECHO)
        tries += 1
        try:
            assert isinstance(await execute(session, line), Outcome)
        except SaysoError:
            return False
        return True

    def attempt(data):
        line = data.decode(errors="surrogateescape")
        leaves_the_workspace = "define" in line and re.search("[/~]", line.lstrip()[1:])
        return is_command(line) and not leaves_the_workspace and loop.run(carry_out(line))

    words = {"ID": "echo", "REV": "r1", "FILE": "'echo.py'", "TOOL": "echo", "JSON": '{"text": "a"}', "TURN": "0"}
    rows = (*COMMANDS.values(), *commands.COMMANDS.values())
    lines = [" ".join([f"/{row.name}", *(words.get(name, name) for name in row.parameters)]) for row in rows]
    with asyncio.Runner() as loop:
        try:
            yield attempt, [line.encode() for line in (*lines, "/hi there", "/skill:tidy up", "/ext")]
        finally:
            loop.run(stack.aclose())


@contextlib.contextmanager
def pi(folder):
    """The bytes as a Pi session. Whatever is imported must verify."""

    def attempt(data):
        journal = draft(SIGNER, folder)
        try:
            for event in Conversion(read_branch(io.BytesIO(data))).events:
                journal.record(event)
        except SaysoError:
            return False
        journal.seal()
        Verifier([SIGNER.public.fingerprint], None).run(journal.lines())
        return True

    cut = {"firstKeptEntryIndex": 1, "firstKeptEntryId": "e1", "retainedTail": [user("one")["message"]]}
    stories = [
        [user("one"), assistant("two", "a"), result("a", "three")],
        [user("one"), {"type": "compaction", "summary": "gist"} | cut],
        [{"type": "session_info", "name": "A name"}, {"type": "branch_summary", "summary": "gist"}],
        [{"type": "custom_message", "customType": "note", "content": [{"type": "image"}]}],
    ]
    yield attempt, [pi_file(version, *story) for version in (1, 2, 3, 4) for story in stories]


TARGETS = {target.__name__: target for target in (frames, ledger, manifest, slash, pi)} | fuzz_network.TARGETS
