import os
import sys
from pathlib import Path

import pytest

import sayso
from sayso.disk.home import Home
from sayso.sandbox import Access, Boundary, Sandbox, toolchains
from sayso_approvals.errors import Code, SaysoError


def make(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(name)


async def succeeding(shell, commands, **options):
    script = "\n".join(f"({command}) >/dev/null 2>&1 && echo {index}" for index, command in enumerate(commands))
    return [commands[int(index)] for index in (await shell(script, **options)).out.split()]


def test_grants_inside_what_is_protected_are_refused(sandbox, home, workspace):
    code = Path(sayso.__file__).resolve().parent
    for access in (Access(read=(home.key,)), Access(write=(code,)), Access(read=(Path("/proc/1"),))):
        with pytest.raises(SaysoError) as refusal:
            sandbox.boundary.check(access)
        assert refusal.value.code == Code.PERMISSION_DENIED
    sandbox.boundary.check(Access(read=(code, Path("/")), write=(workspace, Path(f"{home.state}-2"))))


def test_an_ordinary_workspace_needs_no_note(sandbox, workspace, home):
    assert sandbox.boundary.notes(Access(write=(workspace,), own_write=(home.scratch,))) == []


async def test_a_workspace_that_is_the_home_folder_works_around_the_state(shell, workspace, monkeypatch):
    monkeypatch.setenv("HOME", str(workspace))
    for name in ("XDG_CONFIG_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    make(workspace, ".local/state/sayso/key", "dotfiles/config/sayso/config.toml", "project/a", "notes")
    (workspace / ".config").symlink_to("dotfiles/config")
    sandbox = Sandbox(Home.locate())
    works = ["ls", "echo more >> notes", "chmod 600 notes", "mkdir project/b && touch project/b/c && rm project/a"]
    fails = ["cat .local/state/sayso/key", "cat .config/sayso/config.toml", "mkdir -p .cache/sayso", "rm .config"]
    fails += ["mv .local project", "mv .local/state .local/old", "mv dotfiles old", "chmod 0 .local/state"]
    fails += ["ln .local/state/sayso/key project/key", "ln -s ../.local/state/sayso/key project/k; chmod 666 project/k"]
    assert await succeeding(shell, works + fails, sandbox=sandbox) == works
    hidden, fixed = sandbox.boundary.notes(Access(write=(workspace,)))
    assert str(workspace / ".local/state/sayso") in hidden
    assert "cannot add, remove or rename" in fixed


async def test_a_link_by_which_sayso_finds_its_home_cannot_be_redirected(shell, workspace, home, monkeypatch):
    (workspace / "link").symlink_to(home.state)
    monkeypatch.setenv("SAYSO_HOME", str(workspace / "link"))
    assert (await shell("rm link")).status == 1
    monkeypatch.delenv("SAYSO_HOME")
    assert (await shell("rm link", sandbox=Sandbox(home))).status == 0


async def test_a_virtual_environment_that_sayso_runs_from_is_read_only(shell, sandbox, workspace, monkeypatch):
    make(workspace, ".venv/lib/module.py", "imported/module.py", "src/app.py")
    monkeypatch.setattr(sys, "prefix", str(workspace / ".venv"))
    monkeypatch.syspath_prepend(workspace / "imported")
    works = ["cat .venv/lib/module.py", "touch src/new.py"]
    fails = ["echo >> .venv/lib/module.py", "touch .venv/lib/a.pth", "mv .venv src", "touch imported/json.py"]
    assert await succeeding(shell, works + fails) == works
    assert str(workspace / ".venv") in sandbox.boundary.notes(Access(write=(workspace,)))[0]


def test_the_folder_of_an_embedding_script_stays_writable_with_a_warning(home, workspace, monkeypatch):
    monkeypatch.setattr(sys.modules["__main__"], "__spec__", None)
    monkeypatch.setattr(sys.modules["__main__"], "__file__", str(workspace / "app.py"), raising=False)
    monkeypatch.syspath_prepend(workspace)
    boundary = Boundary(home)
    assert not boundary.code(workspace / "report.txt")
    [note] = boundary.notes(Access(write=(workspace,)))
    assert "-P" in note


def test_a_grant_of_the_root_leaves_out_the_state_and_the_kernels_folders(sandbox, workspace, home, worker):
    make(workspace, "file")
    plan = sandbox.confinement(Access(read=(Path("/"),)), 512)
    assert worker(plan, "print(open('file').read())").out == "file\n"
    for path in (str(home.key), "/proc/self/status", "/dev/zero"):
        assert "PermissionError" in worker(plan, f"open({path!r})").err


async def test_a_folder_that_the_host_hands_out_cannot_be_made_to_lead_into_the_state(shell, workspace, home):
    make(workspace, "skills/one.md")
    home.skills.symlink_to(workspace / "skills")
    access = Access(own_read=(home.skills,))
    assert (await shell("cat skills/one.md", access=access)).status == 0
    (workspace / "skills").rename(workspace / "old")
    (workspace / "skills").symlink_to(home.state)
    assert "Permission denied" in (await shell("cat skills/key", access=access)).err


async def test_toolchains_are_readable_but_not_the_credentials_beside_them(shell, tmp_path, workspace, monkeypatch):
    person = tmp_path / "person"
    tool, python = ".local/share/uv/tools/tool", "pythons/3"
    programs = [".cargo/bin/cargo", "bin/script", f"{tool}/bin/tool", f"{python}/bin/python3"]
    readable = [*programs, f"{tool}/lib/tool.py", f"{python}/lib/os.py", ".pyenv/versions/3/lib/os.py"]
    readable += [f"{python}/{name}" for name in ("etc/gitconfig", "bin/arm-none-eabi-ld", "arm-none-eabi/stdio.h")]
    closed = [".cargo/credentials.toml", ".ssh/id_ed25519", "diary", "share/diary", ".local/share/app/token", "x/bin/y"]
    closed += [f"{python}/etc/npmrc", f"{python}/my-own-notes/a", "my-own/a"]
    make(person, *readable, *closed, "bin/my-own-ld")
    for program in (*programs, "x/bin/y"):
        (person / program).chmod(0o755)
    (person / ".local/bin").mkdir()
    (person / ".local/bin/tool").symlink_to(person / tool / "bin/tool")
    (person / tool / "bin/python").symlink_to(person / python / "bin/python3")
    (workspace / "bin").mkdir()
    (workspace / "bin/planted").symlink_to(person / "x/bin/y")
    (workspace / "planted").symlink_to(person / "share")
    folders = [person, person / "bin", person / ".cargo/bin", person / ".local/bin", *workspace.iterdir(), os.defpath]
    monkeypatch.setenv("HOME", str(person))
    monkeypatch.setenv("PATH", ":".join(map(str, folders)))
    commands = [f"cat {person / name}" for name in readable + closed]
    assert await succeeding(shell, commands, access=Access(read=(workspace,))) == commands[: len(readable)]


async def test_files_in_etc_that_are_closed_to_other_users_stay_closed(shell, tmp_path, monkeypatch):
    etc = tmp_path / "etc"
    modes = {"hosts": 0o644, "ssh/config": 0o644, "shadow": 0o640, "ssh/host_key": 0o600, "environment": 0o644}
    make(etc, *modes)
    for name, mode in {**modes, "ssh": 0o755}.items():
        (etc / name).chmod(mode)
    monkeypatch.setattr(toolchains, "_ETC", str(etc))
    commands = [f"cat {etc / name}" for name in modes]
    assert await succeeding(shell, commands) == commands[:2]


def test_a_program_is_never_found_where_a_model_can_write(sandbox, tmp_path, workspace, monkeypatch):
    make(tmp_path, "workspace/bin/tool", "safe/tool")
    for folder in (workspace / "bin", tmp_path / "safe"):
        (folder / "tool").chmod(0o755)
    (tmp_path / "into").symlink_to(workspace / "bin")
    (workspace / "out").symlink_to(tmp_path / "safe")
    (tmp_path / "through").symlink_to(workspace / "out")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv(
        "PATH", f"safe:{workspace}/bin:{tmp_path}/into:{workspace}/out:{tmp_path}/through:{tmp_path}/safe"
    )
    assert sandbox.find_program("tool", [workspace]) == tmp_path / "safe/tool"
    assert sandbox.find_program("tool", []) == workspace / "bin/tool"
    assert sandbox.find_program(str(tmp_path / "safe/tool"), [workspace]) == tmp_path / "safe/tool"
    for name in (str(workspace / "bin/tool"), "../safe/tool", "missing"):
        assert sandbox.find_program(name, [workspace]) is None


def test_the_search_path_keeps_what_a_program_can_use(sandbox, workspace, home, monkeypatch):
    monkeypatch.setenv("PATH", f"/usr/bin::.:../up:node_modules/.bin:{home.state}/bin:/usr/bin/")
    assert sandbox.search_path(workspace) == f"/usr/bin:{workspace}/node_modules/.bin"
