"""Keeping, with its mark and its pin, happens whole or not at all."""

import errno
import itertools
import multiprocessing

import pytest

from driving import extension, install
from killing import killed_at
from powers import failure
from sayso import Code, SaysoError
from sayso.config.settings import Pin
from sayso.disk.home import Home
from sayso.library.library import Library
from sayso_approvals.revision import digest


def guard(number):
    return extension(f'@hook("tool_call")\ndef guard(event):\n    return "guard {number}"')


def keep(home, number, *, always=True):
    source = guard(number).encode()
    pin = Pin(workspace="/", extension="guard", hash=digest(source), guard=True) if always else None
    Library(home).keep("guard", source, approved=2, pin=pin)


def whole(home):
    """The source that is kept, which must also be what is marked, and what is pinned if anything is."""
    entries, pins = Library(home).with_pins()
    assert all(kept.approved for kept in entries)
    assert not pins or [each.hash for each in pins] == [kept.hash for kept in entries]
    return [kept.source.decode() for kept in entries], len(pins)


async def test_guarantee_8_a_keep_that_cannot_pin_changes_nothing(session, open_session, sayso_home, monkeypatch):
    def read_only(path, content):
        raise OSError(errno.EROFS, "Read-only file system")

    await install(session, "guard", guard(1))
    await session.extensions.keep("guard", always=True)
    await install(session, "guard", guard(2))
    before = {path: path.read_bytes() for path in (sayso_home / "library").rglob("*.*")}
    monkeypatch.setattr("sayso.config.settings.replace_file", read_only)
    assert (await failure(session.extensions.keep("guard", always=True))).code is Code.SETTINGS_INVALID
    assert {path: path.read_bytes() for path in (sayso_home / "library").rglob("*.*")} == before
    assert (await open_session()).extensions.inspect()[0].running and whole(session.settings.home) == ([guard(1)], 1)


@pytest.mark.parametrize("always", [True, False])
@pytest.mark.parametrize("earlier", [True, False])
def test_guarantee_8_a_keep_that_is_killed_at_any_step_is_whole_or_absent(tmp_path, earlier, always):
    seen = []
    for step in itertools.count():
        home = Home.locate(tmp_path / str(step))
        if earlier:
            keep(home, 1, always=always)
        before = whole(home)
        killed = killed_at(step, lambda: keep(home, 2, always=always))  # noqa: B023
        seen.append(state := whole(home))
        assert state in (before, ([guard(2)], always))
        Library(home).withdraw("0" * 64)  # The next writer finishes it or drops it, and nobody can tell.
        assert whole(home) == state and not (home.library / "keeping.json").exists()
        if not killed:
            break
    assert seen[0] == before and seen[-3:] == [([guard(2)], always)] * 3


def test_a_library_that_cannot_be_written_keeps_nothing_and_leaves_no_pin_standing(tmp_path, monkeypatch):
    def full(path, content):
        raise OSError(errno.ENOSPC, "No space left on device")

    keep(home := Home.locate(tmp_path), 1)
    monkeypatch.setattr("sayso.library.library.replace_file", full)
    with pytest.raises(SaysoError, match="No space"):
        keep(home, 2)
    assert whole(home) == ([guard(1)], 1)
    with pytest.raises(SaysoError, match="No space"):
        Library(home).withdraw(digest(guard(1).encode()))
    assert whole(home)[1] == 0


def test_guarantee_8_the_pin_names_the_kept_bytes_while_four_processes_keep_one_id(tmp_path):
    home = Home.locate(tmp_path)
    keep(home, 0)
    context = multiprocessing.get_context("fork")

    def keep_often(number):
        for round in range(10):
            keep(home, f"{number}.{round}")

    keepers = [context.Process(target=keep_often, args=(number,)) for number in range(4)]
    for each in keepers:
        each.start()
    while any(each.is_alive() for each in keepers):
        assert whole(home)[1] == 1
    assert [each.exitcode for each in keepers] == [0] * 4 and whole(home)[0][0].count(".9")
