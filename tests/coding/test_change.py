"""The write and edit tools."""

import os
import resource
import shutil
import subprocess

import pytest

from sayso.values.tool import MAX_SHOWN_BYTES, Effect
from sayso_approvals.errors import SaysoError

BOM = b"\xef\xbb\xbf"


async def test_write_creates_folders_and_writes_exactly(call, workspace):
    output = await call("write", path="a b/c/é.txt", content="é\r\n\ud800")
    assert (workspace / "a b/c/é.txt").read_bytes() == "é\r\n\ufffd".encode()
    assert (output.text, output.diff) == ("Created a b/c/é.txt (7 bytes).", None)


async def test_write_over_a_file_shows_the_change(call, workspace):
    (workspace / "a").write_text("old\n")
    assert (await call("write", path="a", content="new\n")).diff == "--- a\n+++ a\n@@ -1 +1 @@\n-old\n+new\n"


async def test_a_long_diff_says_that_it_is_cut(call, workspace):
    (workspace / "a").write_text("".join(f"{number}\n" for number in range(50_000)))
    diff = (await call("write", path="a", content="x" * 99 + "\nnew" * 50_000)).diff
    assert len(diff) < MAX_SHOWN_BYTES + 100
    assert diff.endswith("too long to show.]\n")


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"alpha\nbeta\n", "alpha\nbeta", "a\nb\nc", b"a\nb\nc\n"),
        (b"alpha\r\nbeta\r\n", "alpha\nbeta", "a\nb\nc", b"a\r\nb\r\nc\r\n"),
        (BOM + b"alpha\r\nbeta", "alpha\nbeta", "a\nb\nc", BOM + b"a\r\nb\r\nc"),
        (b"alpha\r\nbeta\r\n", "alpha\r\nbeta", "a\r\nb", b"a\r\nb\r\n"),
        (b"a\r\nb", "b", "b\nc", b"a\r\nb\r\nc"),
        (b"a\r\nb\r\nc\r\n", "\nb", "", b"a\r\nc\r\n"),
        (b"a\r\nb\r\nc\r\n", "b\n", "", b"a\r\nc\r\n"),
        (b"a\r\nb\nc\r\nd\n", "a\nb\nc\nd", "a\nB\nB\nc\nd", b"a\r\nB\nB\nc\r\nd\n"),
        (b"one\ncaf\xe9\n", "one", "two", b"two\ncaf\xe9\n"),
        ("x\nété\n".encode(), "été", "ètè", "x\nètè\n".encode()),
        (b"a.*\\1\n", ".*", "\\g<0>", b"a\\g<0>\\1\n"),
    ],
)
async def test_edit_changes_the_matched_bytes_only(call, workspace, before, old, new, after):
    (workspace / "a").write_bytes(before)
    await call("edit", path="a", old_text=old, new_text=new)
    assert (workspace / "a").read_bytes() == after


@pytest.mark.parametrize(
    ("before", "old", "new", "said"),
    [
        (b"a\n", "b", "c", "not in a\nRead the file again"),
        (b"\tif a:\n", "    if a:", "c", "white space only"),
        (b"a\rb\r", "a\nb", "c", "lone CR"),
        (b"x\ny\nx\n", "x", "c", "lines 1 and 3"),
        (b"aaa", "aa", "c", "more than one place"),
        (b"a\n", "a", "a", "are the same"),
        (b"caf\xe9 a\n", "café", "tea", "not UTF-8"),
        (b"caf\xe9 x\n", "x", "é", "mix two encodings"),
        ("a".encode("utf-16"), "a", "b", "UTF-16"),
        pytest.param(b"a" + b" " * (16 << 20), "a", "b", "16 MiB", id="huge"),
    ],
)
async def test_a_refused_edit_says_why_and_changes_nothing(call, workspace, before, old, new, said):
    (workspace / "a").write_bytes(before)
    with pytest.raises(SaysoError, match=said):
        await call("edit", path="a", old_text=old, new_text=new)
    assert (workspace / "a").read_bytes() == before


@pytest.mark.parametrize("line", [0, 2, 2500, 4997, 4999])
@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
async def test_git_can_undo_the_diff_of_an_edit(call, workspace, line):
    before = "\n".join(f"<{number}>" for number in range(5000))
    (workspace / "a").write_text(before)
    output = await call("edit", path="a", old_text=f"<{line}>", new_text="one\ntwo")
    assert output.text == f"Edited a at line {line + 1}."
    assert f"@@ -{max(line - 2, 1)}," in output.diff
    subprocess.run(["git", "apply", "-R", "-p0"], input=output.diff.encode(), cwd=workspace, check=True)
    assert (workspace / "a").read_text() == before


async def test_edit_keeps_mode_owner_attributes_and_the_link_to_the_file(call, workspace):
    path = workspace / "a"
    path.write_text("old")
    owner = (1234, 4321) if os.getuid() == 0 else (os.getuid(), os.getgid())
    os.chown(path, *owner)
    path.chmod(0o751)
    os.setxattr(path, "user.note", b"kept")
    (workspace / "link").symlink_to("a")
    await call("edit", path="link", old_text="old", new_text="new")
    status = path.stat()
    assert (path.read_text(), status.st_mode & 0o7777, (status.st_uid, status.st_gid)) == ("new", 0o751, owner)
    assert os.getxattr(path, "user.note") == b"kept"
    assert (workspace / "link").is_symlink()


async def test_a_read_only_file_stays(call, workspace):
    (workspace / "a").write_text("old")
    (workspace / "a").chmod(0o444)
    with pytest.raises(SaysoError, match="read-only"):
        await call("write", path="a", content="new")
    assert (workspace / "a").read_text() == "old"


async def test_a_write_that_fails_halfway_leaves_the_old_file_and_no_litter(call, workspace):
    (workspace / "a").write_text("old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(SaysoError, match="File too large"):
            await call("write", path="a", content="x" * 2000)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert {path.name: path.read_text() for path in workspace.iterdir()} == {"a": "old"}


def test_planning_does_nothing_and_an_edit_counts_as_a_read(call, workspace):
    assert [use.effect for use in call.plan("write", path="a/b", content="").uses] == [Effect.WRITE]
    uses = call.plan("edit", path="a/b", old_text="a", new_text="b").uses
    assert [use.effect for use in uses] == [Effect.READ, Effect.WRITE]
    assert not any(workspace.iterdir())
