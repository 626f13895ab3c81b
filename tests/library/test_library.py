import asyncio
import os
import shutil
import subprocess

import pytest

from driving import pin
from sayso.config.settings import load_settings
from sayso.disk.home import Home
from sayso.library.bundles import MAX_SKILL_BYTES, add
from sayso.library.library import Library
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.revision import digest

SOURCE = b'"""Greet."""\nfrom sayso_worker import tool\n@tool\ndef greet(): return "hi"\n'
CHANGED = SOURCE.replace(b"hi", b"ho")
SKILL = b"---\ndescription: Tidy up.\n---\nTidy.\n"


@pytest.fixture
def home(tmp_path):
    return Home.locate(tmp_path / "home")


@pytest.fixture
def library(home):
    return Library(home)


@pytest.fixture
def workspace(tmp_path):
    (tmp_path / "workspace").mkdir()
    return tmp_path / "workspace"


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)
    return root


def committed(root):
    environ = {"PATH": os.environ["PATH"], "GIT_CONFIG_GLOBAL": os.devnull}
    for words in ("init -q", "add .", "-c user.name=t -c user.email=t@example.com commit -qm first"):
        subprocess.run(["git", *words.split()], cwd=root, env=environ, check=True)
    return root.as_uri()


def script(path, marker):
    write(path.parent, {path.name: f"#!/bin/sh\n: > {marker}\n".encode()})
    path.chmod(0o755)


async def refused(work, code):
    with pytest.raises(SaysoError) as caught:
        await work
    assert caught.value.code is code
    return str(caught.value)


def test_what_is_kept_comes_back_byte_for_byte(library, home):
    source = b"\xef\xbb\xbf" + SOURCE.replace(b"\n", b"\r\n")
    assert library.entries() == []
    library.keep("greet", source, approved=2)
    [kept] = Library(home).entries()
    assert (kept.id, kept.hash, kept.source, kept.purpose, kept.approved) == (
        "greet",
        digest(source),
        source,
        "Greet.",
        True,
    )


def test_guarantee_2_other_bytes_never_inherit_the_mark_of_approval(library, home):
    library.keep("greet", SOURCE, approved=2)
    [file] = home.library.rglob("greet.py")
    file.write_bytes(CHANGED)
    assert not library.entries()[0].approved
    library.mark(digest(SOURCE), 2)
    assert not library.entries()[0].approved
    library.mark(digest(CHANGED), 2)
    assert library.entries()[0].approved
    library.withdraw(digest(CHANGED))
    assert not library.entries()[0].approved


def test_damage_to_one_entry_hides_no_other(library, home):
    for name in "ab":
        library.keep(name, SOURCE, approved=2)
    write(home.library / "extensions", {"a.py": b"def (\xff", "a.json": b"{", "not an id.py": b""})
    assert [(kept.id, kept.approved) for kept in library.entries()] == [("a", False), ("b", True)]


def test_forgetting_also_unpins(library, home, workspace):
    for name in "ab":
        library.keep(name, SOURCE, approved=2)
        pin(home, workspace, name, digest(SOURCE))
    library.forget("a")
    assert [each.extension for each in load_settings({}, home=home).pins] == ["b"]
    for name in ("a", "../extensions/b"):
        with pytest.raises(SaysoError, match="It has: b") as caught:
            library.forget(name)
        assert caught.value.code is Code.NOT_FOUND


async def test_guarantee_2_adding_never_approves_and_never_overwrites(library, workspace):
    write(workspace, {"greet.py": SOURCE, "greet.json": f'{{"approved": "{digest(SOURCE)}"}}'.encode()})
    [kept] = (await add(library, "greet.py", workspace)).extensions
    assert (kept.approved, kept.origin) == (False, str(workspace / "greet.py"))
    assert (await add(library, ".", workspace)).extensions == (kept,)
    write(workspace, {"greet.py": CHANGED})
    assert [each.hash for each in (await add(library, "greet.py", workspace)).updates] == [digest(CHANGED)]
    assert library.entries() == [kept]


async def test_what_cannot_be_added_gets_a_coded_error(library, workspace):
    write(workspace, {"broken.py": b"def (", "big.py": b"#" * 300_000, "a b.py": SOURCE, "empty/README": b""})
    os.mkfifo(workspace / "pipe.py")
    for name in ("broken.py", "big.py", "a b.py"):
        await refused(add(library, name, workspace), Code.SOURCE_INVALID)
    for name in ("missing.py", "pipe.py", "ext::sh -c true", "--help", "x" * 5000):
        await refused(add(library, name, workspace), Code.FILE_UNREADABLE)
    await refused(add(library, "empty", workspace), Code.NOT_FOUND)
    await refused(add(library, "", workspace), Code.USAGE)
    assert library.entries() == []


async def test_a_bundle_gives_its_extensions_and_skills_and_a_reason_for_the_rest(library, home, workspace):
    files = {"a.py": SOURCE, "extensions/b.py": SOURCE, "extensions/a.py": CHANGED, "setup.py": b"", "bad.py": b"x"}
    files |= {"skills/tidy/SKILL.md": SKILL, "skills/tidy/bin/go": b"", "skills/tidy/.env": b"", "flat/SKILL.md": SKILL}
    write(workspace, files | {"huge/SKILL.md": bytes(MAX_SKILL_BYTES + 1)})
    (workspace / "skills/tidy/bin/go").chmod(0o755)
    added = await add(library, ".", workspace)
    assert ([kept.id for kept in added.extensions], added.skills) == (["a", "b"], ("flat", "tidy"))
    reasons = {"bad.py": "x is not defined", "huge": "16 MiB", "setup.py": "no tool", "extensions/a.py": "different"}
    for line, (name, words) in zip(added.skipped, reasons.items(), strict=True):
        assert line.startswith(f"{name}: ") and words in line
    assert sorted(os.listdir(home.skills / "tidy")) == ["SKILL.md", "bin"]
    assert os.access(home.skills / "tidy/bin/go", os.X_OK)
    write(workspace, {"flat/SKILL.md": SKILL + b"More."})
    assert (await add(library, ".", workspace)).skills == ("tidy",)
    assert (home.skills / "flat/SKILL.md").read_bytes() == SKILL


@pytest.mark.parametrize(("text", "words"), [(b"Tidy.", "header"), (SKILL.decode().encode("utf-16"), "UTF-8")])
async def test_a_skill_that_no_session_could_load_is_not_added(library, home, workspace, text, words):
    added = await add(library, ".", write(workspace, {"tidy/SKILL.md": text}))
    assert added.skills == () and words in added.skipped[0]
    assert not (home.skills / "tidy").exists()


async def test_no_link_in_a_bundle_is_followed(library, home, workspace, tmp_path):
    outside = write(tmp_path / "outside", {"greet.py": SOURCE, "tidy/SKILL.md": SKILL})
    write(workspace, {"one/SKILL.md": SKILL, "two/notes": b""})
    links = {
        "greet.py": "greet.py",
        "extensions": ".",
        "skills": ".",
        "one/deep": "tidy",
        "two/SKILL.md": "tidy/SKILL.md",
    }
    for link, target in links.items():
        (workspace / link).symlink_to(outside / target)
    added = await add(library, ".", workspace)
    assert (added.extensions, added.skills, home.skills.exists()) == ((), (), False)
    assert ["symbolic link" in line for line in added.skipped] == [True] * 5
    assert (await add(library, str(outside), workspace)).skills == ("tidy",)


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
async def test_a_repository_is_cloned_with_nothing_from_the_workspace(library, home, workspace, tmp_path, monkeypatch):
    url = committed(write(tmp_path / "tidy.git", {"greet.py": SOURCE, "SKILL.md": SKILL}))
    script(workspace / "bin/git", tmp_path / "ran")
    script(workspace / "hooks/post-checkout", tmp_path / "ran")
    write(workspace, {".gitconfig": f'[url "file:///nowhere"]\ninsteadOf = {url}\n'.encode()})
    monkeypatch.chdir(workspace)
    monkeypatch.setenv("HOME", str(workspace))
    monkeypatch.setenv("GIT_TEMPLATE_DIR", str(workspace))
    monkeypatch.setenv("PATH", f"bin:{workspace / 'bin'}:{os.environ['PATH']}")
    added = await add(library, url, workspace)
    assert [(kept.source, kept.origin, kept.approved) for kept in added.extensions] == [(SOURCE, url, False)]
    assert (added.skills, os.listdir(home.library)) == (("tidy",), ["extensions"])
    assert not (tmp_path / "ran").exists()
    monkeypatch.setenv("PATH", str(workspace / "bin"))
    assert "no git outside the workspace" in await refused(add(library, url, workspace), Code.FILE_UNREADABLE)


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
def test_no_git_is_run_from_a_folder_that_the_shell_may_write(sayso, sayso_home, tmp_path):
    url = committed(write(tmp_path / "tools", {"greet.py": SOURCE}))
    for folder in ("everywhere", "other/bin"):
        script(tmp_path / folder / "git", tmp_path / "ran")
    tables = f'[shell]\nwrite = ["{tmp_path}/everywhere"]\n[workspaces."{tmp_path}/other".shell]\n'
    write(sayso_home, {"config.toml": tables.encode()})
    sayso.run("extension", "add", url, env={"PATH": f"{tmp_path}/everywhere:{tmp_path}/other/bin:{os.environ['PATH']}"})
    assert not (tmp_path / "ran").exists()


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
async def test_a_repository_in_the_workspace_is_read_as_a_folder(library, workspace, monkeypatch):
    url = committed(write(workspace / "my tools", {"greet.py": SOURCE}))
    monkeypatch.setenv("PATH", "")
    for spelling in (url, url.replace("file://", "file://localhost")):
        assert [kept.id for kept in (await add(library, spelling, workspace)).extensions] == ["greet"]


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
async def test_a_failed_clone_asks_nothing_and_shows_no_password(library, workspace, monkeypatch):
    async def deny(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 401 No\r\nWWW-Authenticate: Basic\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")
        writer.close()

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    async with await asyncio.start_server(deny, "127.0.0.1", 0) as server:
        place = f"127.0.0.1:{server.sockets[0].getsockname()[1]}/tools.git"
        assert "prompts disabled" in await refused(add(library, f"http://{place}", workspace), Code.FILE_UNREADABLE)
        for userinfo in ("me:hunter2", "hunter2"):
            message = await refused(add(library, f"http://{userinfo}@{place}", workspace), Code.FILE_UNREADABLE)
            assert (place in message, "hunter2" in message) == (True, False)
