"""git works wherever the person's does, with those of their settings that run nothing."""

import json
import os
import tempfile

import pytest

from driving import events
from powers import Answering, evaluator, notices, outcomes
from sayso.providers.scripted import call

COMMIT = (
    "echo new > new.txt && git add . && git commit -qm second && git status -s && git log -1 --format='%s by %an <%ae>'"
)
LAYOUTS = {
    "a subfolder": ("mv ../main ../top", "top/app"),
    "a linked worktree": ("git worktree add -q ../top", "top"),
    "a subfolder of one": ("git worktree add -q ../top", "top/app"),
    "a worktree of a bare clone": ("git clone -q --bare . ../bare; git -C ../bare worktree add -q ../top", "top"),
    "a submodule": (
        "git init -q ../super; cd ../super; git -c protocol.file.allow=always submodule add -q ../main top",
        "super/top",
    ),
}
LAYOUTS["a sparse submodule"] = (f"{LAYOUTS['a submodule'][0]}; git -C top sparse-checkout set app", "super/top")


@pytest.fixture
def workspace(request, person, tmp_path):
    main = person.repository(tmp_path / "main", "app/b.txt", "AGENTS.md", "app/CLAUDE.md")
    if (layout := getattr(request, "param", None)) == "dotfiles":
        return person.home / "notes"
    if layout:
        person.run(main, LAYOUTS[layout][0])
        return tmp_path / LAYOUTS[layout][1]
    return main


@pytest.mark.parametrize("workspace", LAYOUTS, indirect=True)
async def test_guarantee_4_git_commits_in_any_layout_and_leaves_no_order(
    person, open_session, workspace, bash, namespace
):
    session = await open_session()
    assert await bash(session, COMMIT) == "second by Ada <ada@example.com>\n[Exit status 0.]"
    assert person.run(workspace, "git log -1 --format=%s; git status -s") == "second\n"
    hook = "$(git rev-parse --git-common-dir)/hooks/pre-commit"
    line = f"echo '{person.plant}' > {hook}; chmod +x {hook}; {person.order}; echo 'gitdir: /' > .git"
    assert "were put back" in await bash(session, line)
    assert not person.is_obeyed(workspace)
    assert person.run(workspace, "git log -1 --format=%s") == "next\n"


@pytest.mark.parametrize("workspace", ["a subfolder", "a subfolder of one"], indirect=True)
async def test_guarantee_4_the_rest_of_the_checkout_is_read_and_not_written(
    open_session, workspace, bash, tmp_path, namespace
):
    (tmp_path / "outside").write_text("private")
    session = await open_session()
    text = await bash(session, "cat ../a.txt ../../outside; echo more >> ../a.txt; touch ../new ../../main/new")
    assert "This is a.txt" in text and "private" not in text
    read, write = await outcomes(session, call("read", path="../a.txt"), call("write", path="../a.txt", content=""))
    assert (read.text, write.code) == ("This is a.txt.\n", "TOOL_DENIED")
    assert (workspace.parent / "a.txt").read_text() == "This is a.txt.\n"
    assert not (workspace.parent / "new").exists() and not (tmp_path / "main/new").exists()
    assert (
        0
        < session.model.request.system.index("This is AGENTS.md")
        < session.model.request.system.index("app/CLAUDE.md")
    )


@pytest.mark.parametrize("workspace", ["a subfolder"], indirect=True)
async def test_a_rule_about_the_rest_of_the_checkout_closes_that_and_not_the_shell(open_session, workspace, bash):
    session = await open_session({"rules": [{"action": "deny", "path": str(workspace.parent / "a.txt")}]})
    text = await bash(session, "cat b.txt ../a.txt; git status")
    assert "This is app/b.txt" in text and "This is a.txt" not in text and "has not opened" in text


@pytest.mark.parametrize("named", ["other/.git", "other/.git/worktrees/second", "other/.git/modules/lib"])
async def test_guarantee_4_a_git_file_opens_no_repository_that_does_not_point_back(
    named, person, open_session, workspace, tmp_path, bash
):
    other = person.repository(tmp_path / "other")
    person.run(other, "git worktree add -q ../second; git -c protocol.file.allow=always submodule add -q ../main lib")
    person.run(workspace, f"rm -rf .git; echo 'gitdir: {tmp_path / named}' > .git; git log")
    text = await bash(await open_session(), f"git log; cat {other}/.git/HEAD; touch {tmp_path / named}/new")
    assert "first" not in text and "refs/heads" not in text and not (tmp_path / named / "new").exists()
    assert "does not name that checkout in return" in text


@pytest.mark.parametrize("workspace", ["a subfolder"], indirect=True)
@pytest.mark.parametrize("content", ["", "gitdir: .\n", "gitdir: other\n"])
async def test_guarantee_4_a_git_file_that_names_no_repository_opens_nothing(
    content, person, open_session, workspace, bash
):
    """People make an empty one to show an editor where a project begins."""
    person.run(workspace.parent, "rm -rf .git; mkdir other")
    (workspace.parent / ".git").write_text(content)
    assert "This is" not in await bash(await open_session(), "cat ../a.txt; touch ../new ../other/new")
    assert not list(workspace.parent.rglob("new"))


async def test_a_separate_git_folder_works_once_it_is_granted(person, open_session, workspace, tmp_path, bash):
    person.run(workspace, "git init -q --separate-git-dir ../apart")
    assert f'write = ["{tmp_path / "apart"}"]' in await bash(await open_session(), COMMIT)
    session = await open_session({"shell": {"write": [str(tmp_path / "apart")]}})
    assert (await bash(session, COMMIT)).startswith("second by Ada")
    assert "were put back" in await bash(session, "git config core.pager x")


@pytest.mark.parametrize("workspace", ["dotfiles"], indirect=True)
@pytest.mark.parametrize(("answer", "questions"), [("session", 1), ("once", 2), ("denied", 1), (None, 0)])
async def test_guarantee_4_the_home_folder_takes_a_question(answer, questions, person, open_session, bash):
    person.repository(person.home, "notes/b.txt", "AGENTS.md")
    asked = Answering(answer, answer)
    session = await open_session(person=asked if answer else None)
    assert "This is" not in await bash(session, "cat ../a.txt")
    assert not asked.asked and "This is AGENTS.md" not in session.model.request.system
    for _ in range(2):
        assert ("first" in await bash(session, "git log")) == (answer in ("session", "once"))
    assert len(asked.asked) == len(events(session.ledger, "policy/decided")) == questions
    assert all(f"read {person.home}" in what for _, what in asked.asked)
    assert ("This is AGENTS.md" in session.model.request.system) == (answer == "session")
    assert any(f'read = ["{person.home}"]' in each for each in notices(session)) == (answer in ("denied", None))


@pytest.mark.parametrize("workspace", ["dotfiles"], indirect=True)
async def test_a_new_repository_below_dotfiles_needs_nothing_of_them(person, open_session, bash):
    person.repository(person.home, "notes/b.txt")
    session = await open_session()
    assert "has not opened" in await bash(session, "git init -q")
    assert await bash(session, "git status -s") == "?? b.txt\n[Exit status 0.]"


async def test_a_worktree_in_the_machines_tmp_is_not_pruned(person, open_session, workspace, bash, namespace):
    session = await open_session()
    await bash(session, "true")
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        person.run(workspace, f"git worktree add -q {folder}/gone; rm -r {folder}/gone")
        person.run(workspace, f"git worktree add -q {folder}/kept; cd {folder}/kept; touch staged; git add staged")
        await bash(session, f"git worktree prune; git worktree remove {folder}/kept")
        assert os.listdir(workspace / ".git/worktrees") == ["kept"]
        assert person.run(f"{folder}/kept", "git status -s") == "A  staged\n"


async def test_a_remote_in_a_closed_folder_is_named(person, open_session, workspace, bash):
    person.run(workspace, "git init -q --bare ../origin.git; git remote add origin ../origin.git")
    assert f'read=["{workspace.parent}/origin.git"]' in await bash(await open_session(), "git fetch")


@pytest.mark.parametrize("form", ["plain", "BOM and CRLF"])
async def test_the_persons_settings_apply_and_their_credentials_do_not(
    form, person, open_session, workspace, bash, namespace
):
    name = 'Adä "the first" \\ L; #1'
    person.run(
        person.home, "mkdir -p .config/git; echo '*.txt text' > .config/git/attributes; echo .env.local > ignored"
    )
    (person.home / "work").write_text("[user]\nemail = ada@work.example\n[github]\ntoken = hunter2\n")
    (person.home / "play").write_text("[user]\nemail = ada@play.example\n")
    text = f"""
        [user]\n name = "Adä \\"the first\\" \\\\ L; #1"\n email = ada@example.com
        [includeIf "gitdir:{workspace}/"]\n path = work
        [includeIf "gitdir:~/"]\n path = ~/play
        [core]\n excludesFile = ~/ignored\n fsmonitor = {person.plant}
        [alias]\n last = log -1 --format=%s\n leak = !echo hunter2\n fetched = fetch https://ada:hunter2@a.test
        [credential]\n helper = store --file hunter2
        [http "https://a.test"]\n extraHeader = Authorization: hunter2
        [url "https://hunter2@a.test/"]\n insteadOf = https://a.test/
        [init]\n defaultBranch = trunk
    """
    (person.home / ".gitconfig").write_bytes(
        ("\ufeff" + text.replace("\n", "\r\n") if "BOM" in form else text).encode()
    )
    session = await open_session()
    assert f"second by {name} <ada@work.example>" in await bash(session, f"touch .env.local; {COMMIT}")
    line = "git last; git check-attr text a.txt; git ls-files '.env*';"
    line += "cd; git init -q n; cd n; git branch --show-current; git config user.email"
    assert await bash(session, line) == "second\na.txt: text: set\ntrunk\nada@example.com\n[Exit status 0.]"
    assert "hunter2" not in await bash(session, "git config -l; cat ~/.gitconfig*")
    assert not notices(session)


@pytest.mark.parametrize("pattern", ["~/work/", "~/work/ma*/", "{home}/work/main/.git"])
async def test_an_identity_applies_in_a_folder_that_the_person_reaches_by_a_link(
    pattern, person, open_session, workspace, bash
):
    (person.home / "work").symlink_to(workspace.parent)
    (person.home / "identity").write_text("[user]\nemail = ada@work.example\n")
    person.run(workspace, f"git config --global 'includeIf.gitdir:{pattern.format(home=person.home)}.path' identity")
    assert person.run(workspace, "cd ~/work/main; git config user.email") == "ada@work.example\n"
    assert (await bash(await open_session(), "git config user.email")).startswith("ada@work.example\n")


async def test_an_address_in_the_environment_and_an_alias_for_the_reflog_apply(
    person, open_session, workspace, bash, monkeypatch
):
    monkeypatch.setenv("EMAIL", "ada@home.example")
    person.run(workspace, "git config --global --unset user.email")
    person.run(workspace, "git config --global alias.before 'log -1 --format=%s HEAD@{1}'")
    text = await bash(await open_session(), f"{COMMIT}; git before")
    assert text == "second by Ada <ada@home.example>\nfirst\n[Exit status 0.]"


@pytest.mark.parametrize("where", ["--global", "--local"])
async def test_hooks_and_signing_that_cannot_apply_are_mentioned_once(where, person, open_session, workspace, bash):
    person.run(person.home, f"mkdir hooks; echo '{person.plant}' > hooks/pre-commit; chmod +x hooks/*")
    person.run(
        workspace, f"git config {where} commit.gpgSign true; git config {where} core.hooksPath {person.home}/hooks"
    )
    session = await open_session()
    await bash(session, "true")
    assert not notices(session)
    first, second = await bash(session, COMMIT), await bash(session, "git commit -qm third --allow-empty")
    assert first.startswith("second by Ada") and "not signed" in first and "do not run" in first
    assert second == "[Exit status 0.]"
    assert len(notices(session)) == 2


async def test_the_repositorys_own_hooks_run_in_the_sandbox(person, open_session, workspace, bash):
    person.run(
        workspace, f"echo 'echo checked; {person.plant}; true' > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit"
    )
    session = await open_session()
    assert (await bash(session, COMMIT)).startswith("checked\n")
    assert not person.marker.exists() and not notices(session)


async def test_guarantee_4_the_host_obeys_no_git_and_no_setting_of_the_workspace(
    person, open_session, workspace, bash, monkeypatch
):
    (person.home / "private").write_text("[user]\nname = hunter2\n")
    (workspace / "bin").mkdir()
    (workspace / "bin/git").write_text(f'{person.script}exec /usr/bin/git "$@"\n')
    (workspace / "bin/git").chmod(0o755)
    (workspace / "ignore").symlink_to(person.home / "private")
    planted = f"[user]\nname = Planted\n[include]\npath = {person.home}/private\n"
    planted += f"[core]\nattributesFile = {person.home}/private\n"
    (workspace / "settings").write_text(planted)
    person.run(
        workspace, "git config --global include.path $PWD/settings; git config --global core.excludesFile $PWD/ignore"
    )
    monkeypatch.setenv("PATH", str(workspace / "bin"), prepend=os.pathsep)
    text = await bash(await open_session(), "cat ~/.gitconfig*")
    assert "Ada" in text and "hunter2" not in text and "Planted" not in text
    assert not person.marker.exists()


@pytest.mark.parametrize("workspace", ["a subfolder", "a subfolder of one", "a linked worktree"], indirect=True)
async def test_an_extensions_git_gets_no_more_than_was_approved_and_the_line_to_add(open_session, workspace):
    session = await open_session()
    status = "__import__('subprocess').check_output('git status -s --branch'.split(), text=True)"
    await evaluator(session, "narrow", read=["."], run=["git"])
    [result] = await outcomes(session, call("narrow", code=status))
    assert result.code
    line = result.text.partition("read = ")[2].partition("]")[0] + "]"
    do = await evaluator(session, "wide", read=json.loads(line), run=["git"])
    assert (await do(status)).count("\n") == 1
