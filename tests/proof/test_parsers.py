"""Whatever a ledger or a slash command holds, the answer is a value or a coded error."""

import asyncio
import contextlib
import io
import json

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from driving import extension, install
from ledger.forging import chained, facts, forge, parsed, split
from ledger.story import KEY
from proof.effort import effort
from sayso import SaysoError, Session
from sayso.cli.timelines import row_text
from sayso.ledger import events as e
from sayso.ledger.audit import timeline
from sayso.ledger.fork import fork
from sayso.ledger.lines import Damage, read
from sayso.ledger.store import Store, draft
from sayso.ledger.verify import Verifier
from sayso.providers.scripted import ScriptedModel
from sayso.session import extension_commands as commands
from sayso.session.commands import COMMANDS, execute
from sayso.session.grammar import Outcome, is_command
from sayso_approvals.approval import Signer
from sayso_approvals.visible import well_formed

SIGNER, LINES = Signer(KEY), parsed()
ANY_TEXT = st.text(st.characters(codec=None) | st.sampled_from("\ud800\udcff\u2028\x85\0\n\"'\\"), max_size=20)
WORDS = st.sampled_from(["", "r1", "r2", "i1", "greeter", "person", "model", "define", "seal", "extension/started"])
SCALARS = st.none() | st.booleans() | st.integers(-2, 160) | st.integers() | st.floats() | WORDS | st.text(max_size=9)
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner), max_leaves=3)
PLACES = st.sampled_from(range(len(LINES)))


def outcome(reader):
    try:
        return facts(reader().state)
    except SaysoError as error:
        return error.code


def read_every_way(data):
    """Return the verdicts of the full verifier and of the quick replay."""
    with contextlib.suppress(SaysoError):
        for entry in timeline(Verifier(None, None).events(io.BytesIO(data))):
            row_text(entry.row(""))
    with contextlib.suppress(SaysoError):
        fork(io.BytesIO(data), SIGNER, "/workspace")
    full = outcome(lambda: Verifier([SIGNER.public.fingerprint], None).run(io.BytesIO(data)))
    return full, outcome(lambda: Verifier([SIGNER.public.fingerprint], None).run(io.BytesIO(data), quick=True))


@effort(60)
@given(ANY_TEXT)
def test_any_text_is_one_line_and_comes_back(text):
    journal = draft(SIGNER, "/workspace")
    recorded = journal.record(e.Titled(title=text))
    _, (event, _) = read(journal.lines())
    assert event == recorded and event.title == well_formed(text)


@effort(100)
@given(st.integers(0, 4000), st.integers(0, 200), st.binary(max_size=20))
def test_changed_bytes_are_named_at_their_line_or_after(start, length, bytes_):
    original = b"".join(split()[:20])
    data = original[:start] + bytes_ + original[start + length :]
    try:
        Verifier([SIGNER.public.fingerprint], None).run(io.BytesIO(data))
    except Damage as damage:
        same = next(index for index, (old, new) in enumerate(zip(original, data, strict=False)) if old != new)
        assert damage.line == original.count(b"\n", 0, same) + 1
    except SaysoError as error:
        assert error.code == "LEDGER_TOO_NEW"
    else:
        assert data == original


@effort(100)
@given(st.sampled_from([*e.TYPES, ""]), st.binary(max_size=30) | VALUES.map(lambda each: json.dumps(each).encode()))
@example("model/reply", b"[" * 100_000)
@example("turn/started", b"9" * 10_000)
def test_any_line_that_fits_the_chain_gives_a_value_or_a_coded_error(kind, rest):
    line = b'{"type":"%b","seq":2,"turn":%b' % (kind.encode(), rest)
    full, quick = read_every_way(chained([*(each[:-77] for each in split()[:2]), line]))
    assert full == quick
    read_every_way(chained([line]))


@effort(100)
@given(st.data(), PLACES, st.sampled_from(["change", "change", "change", "drop", "move"]), st.booleans())
def test_any_change_to_an_event_gives_a_value_or_a_coded_error(data, seq, how, signed):
    lines = list(LINES)
    if how == "change":
        name = data.draw(st.sampled_from(sorted(lines[seq].keys() - {"seq", "chain", "kept", "approval", "grants"})))
        lines[seq] = lines[seq] | {name: data.draw(WORDS | VALUES)}
    elif seq:
        moved = lines.pop(seq)
        lines[(place := data.draw(PLACES) + 1) : place] = [moved] * (how == "move")

    read_every_way(forge(lines if signed else lines[: seq + 1], KEY if signed else None))


_NAMES = [
    *(f"/{each.name}" for each in (*COMMANDS.values(), *commands.COMMANDS.values())),
    "/ext",
    "/skill:",
    "/hi",
    "/",
]
_SOURCE = extension('''
    @tool
    def echo(text: str = "") -> str:
        """Give it back."""
        return text

    @command("hi")
    def hi(args):
        """Give it back."""
        return args
''')
_ARGUMENTS = st.sampled_from(
    ["echo", "echo", "r1", "r1", "r0", "1", "--always", "echo.py", "'echo.py", "~x", "''", "a" * 300]
)
_JSON = st.dictionaries(st.just("text"), VALUES | ANY_TEXT).map(json.dumps) | st.just("[" * 5000)


@pytest.mark.hypothesis
def test_any_slash_command_gives_an_outcome_or_a_coded_error(workspace):
    (workspace / "echo.py").write_text(_SOURCE)
    session, succeeded = Session(workspace, model=ScriptedModel()), set()

    @effort(400)
    @given(
        st.sampled_from(_NAMES),
        st.lists(_ARGUMENTS | _ARGUMENTS | ANY_TEXT | _JSON, max_size=3),
        st.sampled_from(" \t"),
    )
    def attempt(name, words, space):
        if not session.extensions.commands():
            loop.run(install(session, "echo", _SOURCE))
        if is_command(line := space.join([name, *words])):
            with contextlib.suppress(SaysoError):
                assert isinstance(loop.run(execute(session, line)), Outcome)
                succeeded.add(name)

    with asyncio.Runner() as loop:
        loop.run(session.__aenter__())
        try:
            attempt()
        finally:
            loop.run(session.close())
    assert len(succeeded) > 8
    Store(session.settings.home).verify(session.id)
