"""Snapshots, against real git and against a walk of the whole workspace."""

import os
import random
import shutil
import threading
from contextlib import closing, suppress

import pytest

from killing import killed_at
from sayso.disk.home import Home
from sayso.sandbox import Boundary
from sayso.undo import scanning
from sayso.undo.changes import entries_of
from sayso.undo.snapshots import Coverage, Snapshots

PATTERNS = r"""
*.o
!keep.o
/top
build/
doc/*.txt
a/**/z
**/deep/x
all/**
!all/kept
[a-c]?.tmp
[!a-z]up
[[:digit:]]n
\#hash
\!bang
#comment
space\ 
trailing   
 leading
un[closed
é*
x**y
sub/only/
"""  # noqa: W291
PATHS = """m.o keep.o sub/m.o sub/keep.o top sub/top build/f sub/build/f lib/build doc/a.txt doc/d/a.txt sub/doc/a.txt
a/z a/b/c/z a/bz q/deep/x deep/x deep/xy all/f all/kept all/d/f b1.tmp d1.tmp Xup xup 1n an #hash !bang
#comment trailing leading un[closed été ete xaay x/y sub/only/f sub/local sub/in/local
local sub/back.o""".split()  # noqa: SIM905


@pytest.fixture
def snapshots(workspace, sayso_home):
    def make(folder=workspace):
        coverage = Coverage(Boundary(Home.locate(sayso_home)), 1 << 30, 60)
        return closing(Snapshots(folder, sayso_home / "saved", "session", coverage))

    return make


def covered(taking):
    entries = entries_of(taking.objects, taking.whole(threading.Event()))
    return {path: taking.objects.get(it.content) for path, it in entries.items() if not (it.left_out or it.is_folder)}


@pytest.mark.parametrize(
    ("setup", "start", "ending"),
    [
        ("git init -q", "", "\n"),
        ("git init -q; git config index.version 4", "\ufeff", "\r\n"),
        ("git init -q --object-format=sha256 --separate-git-dir store", "", "\n"),
    ],
)
def test_a_snapshot_covers_what_git_does_not_ignore(snapshots, workspace, sh, setup, start, ending):
    for path in (*PATHS, "space ", " leading", "build/forced", "forced.o", "build/" + "n" * 200):
        (workspace / path).parent.mkdir(parents=True, exist_ok=True)
        (workspace / path).touch()
    (workspace / ".gitignore").write_bytes((start + PATTERNS.lstrip("\n").replace("\n", ending)).encode())
    (workspace / "sub/.gitignore").write_text("/local\n!back.o")
    sh(f"{setup}; git add -f build/n* doc; git add -Nf build/forced forced.o")
    for folder in (workspace, workspace / "sub"):
        with snapshots(folder) as taking:
            theirs = sh(f"cd {folder}; git ls-files -zco --exclude-standard -x /store").split("\0")[:-1]
            assert sorted(covered(taking)) == sorted(theirs)


def test_awkward_files_neither_hang_a_snapshot_nor_hide_others(snapshots, workspace, sh):
    (workspace / ".gitignore").write_text("*a" * 40 + "*b\n")
    (workspace / ("a" * 200)).touch()
    sh("mkdir -p .git piped $(printf 'd/%.0s' $(seq 300)); mkfifo .git/index piped/.gitignore; touch piped/f")
    with snapshots() as taking:
        assert sorted(covered(taking)) == [".gitignore", "a" * 200, "piped/f"]
        assert taking.beyond == ["d/" * 101]


@pytest.mark.slow
def test_quick_snapshots_miss_nothing_whatever_is_moved(snapshots, workspace, picture):
    chance = random.Random(7)

    def place():
        return workspace.joinpath(*chance.choices("abc", k=chance.randint(1, 3)))

    def swap(one, other):
        one.rename(aside := workspace / "aside")
        other.rename(one)
        aside.rename(other)

    acts = [
        *[lambda: place().mkdir(parents=True)] * 2,
        *[lambda: (place() / "f").write_text(str(chance.randint(100, 999)))] * 4,
        *[lambda: swap(place(), place())] * 2,
        lambda: place().rename(place()),
        lambda: shutil.rmtree(place()),
        lambda: os.link(place() / "f", place() / "g"),
    ]
    with snapshots() as taking:
        for _ in range(400):
            for act in chance.choices(acts, k=4):
                with suppress(OSError):
                    act()
            assert covered(taking) == {path: held for path, (_, held) in picture().items() if held is not None}
        assert taking.cheap


def test_a_kill_in_the_middle_of_a_snapshot_spoils_neither_the_last_nor_the_next(snapshots, workspace):
    (workspace / "z").write_text("old")
    with snapshots() as taking:
        first = taking.whole(threading.Event())
    files = {name: os.urandom(12 << 20) for name in "ab"} | {"z": b"new"}  # More than SQLite keeps in memory.
    for name, data in files.items():
        (workspace / name).write_bytes(data)

    def take():
        read = scanning.read
        scanning.read = lambda name, *rest: os.fsync(0) if name == "z" else read(name, *rest)
        with snapshots() as taking:
            covered(taking)

    assert killed_at(0, take) and taking.objects.path.stat().st_size > 1 << 20
    with snapshots() as taking:
        assert taking.objects.get(entries_of(taking.objects, first)["z"].content) == b"old"
        assert covered(taking) == files
