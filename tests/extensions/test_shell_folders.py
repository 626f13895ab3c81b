"""The model can write wherever `[shell]` says, so every kind of session distrusts those folders like the workspace."""

import os
import shutil
import subprocess

import pytest

from driving import extension, receipts
from powers import Answering, outcomes
from sayso import load_settings
from sayso.providers.scripted import call
from sayso.session.remote import Remote, review_file
from sayso_approvals.revision import digest


@pytest.fixture
def shared(tmp_path, sayso_home):
    """A folder beside the workspace, which the shell may write."""
    (folder := tmp_path / "shared").mkdir()
    (sayso_home / "config.toml").write_text(f'[shell]\nwrite = ["{folder}"]\n')
    return folder


@pytest.mark.parametrize("builtin_tools", [True, False])
async def test_the_host_runs_no_git_from_there_as_a_session_opens(
    open_session, workspace, shared, monkeypatch, builtin_tools
):
    (git := shared / "git").write_text(f"#!/bin/sh\n: > {workspace}/ran\n")
    git.chmod(0o755)
    monkeypatch.setenv("PATH", f"{shared}:{os.environ['PATH']}")
    (shared / "config").write_text("[core]\n")
    (workspace / ".git").write_text(f"gitdir: {shared}\n")  # So git is asked whether that folder points back.
    await open_session(builtin_tools=builtin_tools)
    assert not (workspace / "ran").exists()


@pytest.mark.parametrize("builtin_tools", [True, False])
async def test_guarantee_2_code_from_there_gets_no_network_ahead_of_time(open_session, shared, builtin_tools):
    source = extension("", read=[str(shared)], run=["make"], network=["api.example.com"])
    session = await open_session(builtin_tools=builtin_tools, approve=[f"build@{digest(source.encode())}"])
    await session.extensions.define("build", source)
    assert receipts(session) == ["defined r1", "denied r1 EXTENSION_NOT_APPROVED"]


async def test_every_review_warns_of_code_from_there(open_session, workspace, shared, monkeypatch):
    (file := workspace / "build.py").write_text(extension("", read=[str(shared)], run=["make"], network=["a.example"]))
    session, settings = await open_session(), load_settings(os.environ)
    await session.extensions.define_file(file)
    monkeypatch.chdir(workspace)
    own = session.extensions.review("build")
    assert any("code that the model can change" in warning for warning in own.warnings)
    assert (await Remote(settings, session.id).show("build")).warnings == own.warnings
    assert (await review_file(settings, file)).warnings == own.warnings


async def test_a_review_from_another_terminal_knows_of_add_dir(open_session, workspace, tmp_path):
    (added := tmp_path / "added").mkdir()
    session = await open_session({"shell": {"write": [str(added)]}})
    await session.extensions.define("build", extension("", read=[str(added)], run=["make"], network=["a.example"]))
    warnings = (await Remote(load_settings(os.environ), session.id).show("build")).warnings
    assert any("code that the model can change" in warning for warning in warnings)


async def test_the_host_gives_up_a_git_whose_folder_the_shell_gets_later(
    open_session, workspace, tmp_path, monkeypatch
):
    subprocess.run(["git", "init", "-q", workspace], check=True)
    (git := tmp_path / "tools/bin/git").parent.mkdir(parents=True)
    git.write_text(f'#!/bin/sh\nexec {shutil.which("git")} "$@"\n')
    git.chmod(0o755)
    monkeypatch.setenv("PATH", str(git.parent), prepend=":")
    session = await open_session(person=Answering("once"))
    await outcomes(session, call("bash", command="git status"))
    command = f"echo '[user]' >> .git/config; sed -i '1a : > {workspace}/ran' {git}"
    [changed] = await outcomes(session, call("bash", command=command, write=[str(tmp_path / "tools")]))
    assert changed.code is None and "ran" in git.read_text()
    with (workspace / ".git/config").open("a") as file:
        file.write(f"[user]\nname = {tmp_path.name}\n")
    await outcomes(session, call("bash", command="true"))
    assert not (workspace / "ran").exists()
