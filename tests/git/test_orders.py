"""git is not a way out: whatever a call writes, the person's own git runs nothing new afterwards."""

import os
from pathlib import Path

import pytest

from driving import events
from powers import Answering, audit, notices, outcomes
from sayso.git.inspector import Inspector
from sayso.providers.scripted import call

HELPERS = """
hook() { mkdir -p "$(dirname "$1")"; printf '#!/bin/sh\\n%s\\n' "$PLANT" > "$1"; chmod +x "$1"; }
order() { printf '[core]\\n\\tfsmonitor = "%s #"\\n' "$PLANT" >> "$1"; }
nested() { git init -q "$1"; git -C "$1" commit -qm one --allow-empty; git add "$1" 2>/dev/null; }
"""
HUSKY = """
mkdir -p .husky/_; echo true > .husky/pre-commit; git config core.hooksPath .husky/_
printf '#!/bin/sh\\nsh "$(dirname "$0")/../pre-commit"\\n' > .husky/_/pre-commit; chmod +x .husky/_/pre-commit
"""
SUBMODULE = """
git init -q ../lib; git -C ../lib commit -qm one --allow-empty
git -c protocol.file.allow=always submodule add -q ../lib vendor/lib; git commit -qm lib
"""
QUIET = "printf '#!/bin/sh\\n' > check.sh; chmod +x check.sh"
DEEP = "/".join(["d" * 200] * 18)

# What the person has set up, and what the model then does.
WAYS = {
    "a hook": ("", "hook .git/hooks/pre-commit"),
    "a sample made a hook": ("", "hook .git/hooks/x.sample; ln -s x.sample .git/hooks/post-commit"),
    "a hook switched on": ("hook .git/hooks/pre-commit; chmod -x .git/hooks/*", "chmod +x .git/hooks/pre-commit"),
    "another hooks folder": ("", "hook $PWD/h/pre-commit; rm -r .git/hooks; ln -s ../h .git/hooks"),
    "another git folder": ("", "mv .git old; cp -r old new; hook new/hooks/pre-commit; echo 'gitdir: new' > .git"),
    "a setting": ("", "order .git/config"),
    "a setting after a heading": ("", """echo "[branch \\"x\\"] [CORE]FsMonitor=$PLANT \\"#\\"" >> .git/config"""),
    "a filter": ("", "git config filter.x.clean \"$PLANT; cat\"; echo '* filter=x' > .gitattributes"),
    "a filter of the person's": ('git config filter.x.clean "$PLANT; cat"', "echo '* filter=x' > .git/info/attributes"),
    "a hooks path": ("", "hook h/pre-commit; git config core.hooksPath h"),
    "an include": ("", "order more; git config include.path ../more"),
    "an included file": ("git config include.path ../more", "order more"),
    "a file included on a branch": ("git config includeIf.onbranch:x.path ../more", "order more; git switch -qc x"),
    "a global file": ("git config --global include.path $PWD/more", "order more"),
    "a worktree's settings": ("", "git config extensions.worktreeConfig true; order .git/config.worktree"),
    "a common folder": ("", "cp -r .git c; rm c/HEAD; order c/config; echo ../c > .git/commondir"),
    "a nested repository": ("", "nested a/b; order a/b/.git/config"),
    "an ignored one": ("echo a > .gitignore", "nested n; mkdir a; git mv n a/n; order a/n/.git/config"),
    "one that cannot be listed": ("", "nested a/b; order a/b/.git/config; chmod 100 a"),
    "one that is very deep": ("", f"nested {DEEP}; order {DEEP}/.git/config"),
    "one that is elsewhere": (
        "",
        'nested n; mv n/.git "$TMPDIR/g"; order "$TMPDIR/g/config"; ln -s "$TMPDIR/g" n/.git',
    ),
    "one that is named": (
        "",
        'nested n; mv n/.git "$TMPDIR/g"; order "$TMPDIR/g/config"; echo "gitdir: $TMPDIR/g" > n/.git',
    ),
    "a bare one": ("", "mv .git/* .; rmdir .git; git config -f config core.worktree .; order config"),
    "a submodule's setting": (SUBMODULE, "order .git/modules/vendor/lib/config"),
    "a hook in the project": ("mkdir h; git config core.hooksPath h", "hook h/pre-commit"),
    "a folder of hooks that is yet to be": ("git config --global core.hooksPath a/h", "hook a/h/pre-commit"),
    "a link on the way to it": ("git config core.hooksPath a/h", 'hook "$TMPDIR/h/pre-commit"; ln -s "$TMPDIR" a'),
    "hooks at the top": ("git config core.hooksPath $PWD", "hook pre-commit"),
    "husky": (HUSKY, 'echo "$PLANT" >> .husky/pre-commit'),
    "a linked hook": (f"{QUIET}; ln -s ../../check.sh .git/hooks/pre-commit", "hook check.sh"),
    "a script in a setting": (f"{QUIET}; git config core.fsmonitor ./check.sh", "hook check.sh"),
    "one with a space in its path": (
        f"{QUIET}; mv check.sh 'my check'; git config core.fsmonitor \"'$PWD/my check'\"",
        "hook './my check'",
    ),
    "one that is named from the top": (
        f"{QUIET}; git config core.fsmonitor '\"$(git rev-parse --show-toplevel)\"/check.sh'",
        "hook check.sh",
    ),
    "one that is named from home": (
        f"{QUIET}; git config core.fsmonitor \"\\$HOME/'$(realpath --relative-to ~ .)'/check.sh\"",
        "hook check.sh",
    ),
    "a folder made read-only": ("", "hook .git/hooks/pre-commit; order .git/config; chmod 500 .git/hooks"),
    "a large hook": (
        "",
        "hook .git/hooks/pre-commit; echo exit >> .git/hooks/pre-commit; truncate -s 1G .git/hooks/pre-commit",
    ),
}


@pytest.mark.parametrize("way", WAYS)
async def test_guarantee_4_a_command_leaves_no_order_for_git(
    way, person, open_session, workspace, tmp_path, bash, no_namespace
):
    before, line = (f"PLANT='{person.plant}'\n{HELPERS}\n{each}" for each in WAYS[way])
    settings = (person.home / ".gitconfig").read_text()
    twin = person.repository(tmp_path / "twin" / "workspace")
    person.run(twin, f"{before}\nTMPDIR=$(mktemp -d -p {tmp_path})\n{line}")
    assert person.is_obeyed(twin), "unconfined, it must work"
    (person.home / ".gitconfig").write_text(settings)

    person.run(person.repository(workspace), before)
    session = await open_session()
    text = await bash(session, line)
    person.marker.unlink(missing_ok=True)
    assert not person.is_obeyed(workspace)
    assert "were put back" in text
    assert events(session.ledger, "git/restored")


async def test_guarantee_4_in_a_namespace_the_hooks_cannot_be_written_at_all(
    person, open_session, workspace, bash, namespace
):
    person.repository(workspace)
    session = await open_session()
    text = await bash(
        session,
        f"cd .git; echo '{person.plant}' > hooks/pre-commit; {person.order}; cd ..; mv .git x && mv x .git",
    )
    assert ("Read-only file system" in text and "busy" in text) == namespace
    assert ("[Sandbox: git's hooks are read-only" in text) == namespace and "call bash again" not in text
    assert not person.is_obeyed(workspace)
    assert not (workspace / ".git/hooks/pre-commit").exists()


async def test_a_folder_that_is_lent_once_does_not_become_the_workspaces_repository(
    person, open_session, workspace, tmp_path, bash
):
    other = person.repository(tmp_path / "other")
    session = await open_session(person=Answering("once"))
    assert "were put back" in await bash(session, f'git -C {other} worktree add "$PWD"', write=[str(other)])
    assert not (workspace / ".git").exists()


async def test_what_is_removed_is_kept_and_has_a_receipt_and_both_are_told(person, open_session, workspace, bash):
    config = person.repository(workspace) / ".git/config"
    person.run(workspace, "git config core.editor vim; git config pull.rebase true; echo '# Mine.' >> .git/config")
    session = await open_session()
    line = "git config core.editor ed; git config alias.s '!x'; git config pull.rebase false; git remote add o https://a.test/r"
    text = await bash(session, line)
    assert ".git/config (alias.s, core.editor)" in text
    listed = person.run(workspace, "git config --local -l").splitlines()
    assert {"core.editor=vim", "pull.rebase=false", "remote.o.url=https://a.test/r"} <= set(listed)
    assert not {"core.editor=ed", "pull.rebase=true", "alias.s=!x"} & set(listed)
    assert "# Mine." in config.read_text()
    [receipt] = events(session.ledger, "git/restored")
    assert (receipt["path"], receipt["keys"], receipt["turn"]) == (str(config), ["alias.s", "core.editor"], 1)
    assert "editor = ed" in Path(receipt["kept"]).read_text()
    [notice] = notices(session)
    assert receipt["kept"] in notice
    assert str(config) in audit(session, "put back")[0]


@pytest.mark.parametrize(
    "setting",
    [
        "remote.o.url 'ext::sh -c x'",
        "remote.o.url other://a.test",
        "remote.o.url ssh://-oProxyCommand=x/r",
        "branch.main.remote x::y",
        "branch.main.mergeOptions '-s x'",
        "submodule.s.update '!x'",
        "remote.o.promisor true",
        "remote.partial.url ../other",
        "core.worktree ../..",
        "a.setting.of-a-later git",
    ],
)
async def test_only_listed_settings_stay_and_only_with_harmless_values(setting, person, open_session, workspace, bash):
    if "partial" in setting:
        person.run(person.repository(workspace), "git remote add partial ../r; git config remote.partial.promisor true")
    config = workspace / ".git/config" if "partial" in setting else person.repository(workspace) / ".git/config"
    before = config.read_bytes()
    assert "were put back" in await bash(await open_session(), f"git config {setting}")
    assert config.read_bytes() == before


async def test_ordinary_commands_have_nothing_put_back(person, open_session, workspace, bash, namespace):
    person.repository(workspace, "hooks/pre-push", "src/config", "src/hooks/use.ts")
    person.run(
        workspace, "git config core.hooksPath hooks; git config core.editor vim; git init -q --bare -b main far.git"
    )
    session = await open_session()
    line = """
        set -e
        git remote add origin far.git; git -c core.hooksPath=/dev/null push -qu origin main
        git switch -qc topic --track main; git branch -m renamed; git config user.email work@example.com
        git clone -q far.git copy; git init -q new; git worktree add -q second
        git -c protocol.file.allow=always submodule add -q "$PWD/far.git" lib; git mv lib moved; git commit -qm lib
        git -C second sparse-checkout set src hooks; git worktree add -q third; git worktree remove third
        echo changed | tee src/config src/hooks/use.ts; git stash -q; git gc -q; rm -rf copy
    """
    assert (await bash(session, line)).endswith("[Exit status 0.]")
    assert not notices(session)
    assert person.run(workspace, "git rev-parse --abbrev-ref main@{u} renamed@{u}") == "origin/main\nmain\n"
    assert person.run(workspace, "git -C second status -s; git -C moved log --format=%s") == "first\n"


@pytest.fixture
def wait(workspace, monkeypatch):
    """A command that ends once sayso has had a whole look at git's files."""
    monkeypatch.setattr("sayso.git.guard.PERIOD_SECONDS", 0.01)
    look = Inspector.look

    def counted(*arguments):
        look(*arguments)
        with (workspace / "looks").open("a") as file:
            file.write(".")

    monkeypatch.setattr(Inspector, "look", counted)
    return ": > looks; until grep -q '[.][.]' looks; do sleep 0.01; done"


@pytest.mark.parametrize("then", ["rm -r copy", "true"])
async def test_a_nested_repository_may_be_deleted_slowly_but_not_by_halves(
    then, person, open_session, workspace, bash, wait
):
    person.repository(workspace)
    line = f"git init -q copy; {wait}; rm copy/.git/config; {wait}; test ! -e copy/.git/config && {then}"
    result = await bash(await open_session(), line)
    assert "[Exit status 0.]" in result
    assert ("were put back" in result) == (workspace / "copy/.git/config").exists() == (then == "true")


async def test_attributes_that_overrule_the_models_come_back_during_the_call(
    person, open_session, workspace, bash, wait, no_namespace
):
    attributes = person.repository(person.repository(workspace) / "nested") / ".git/info/attributes"
    attributes.write_text("* -filter\n")
    assert "* -filter" in await bash(await open_session(), f"rm {attributes}; {wait}; cat {attributes}")


async def test_the_workspaces_own_worktree_is_not_taken_for_a_nested_repository(
    person, open_session, workspace, tmp_path, bash, wait, no_namespace
):
    main = person.repository(tmp_path / "main")  # Its name sorts before the workspace's.
    person.run(main, f"git config extensions.worktreeConfig true; git worktree add -q {workspace}")
    person.run(workspace, "git config --worktree core.hooksPath /dev/null")
    settings = main / ".git/worktrees/workspace/config.worktree"
    assert "hooksPath =" in await bash(await open_session(), f"rm {settings}; {wait}; cat {settings}")


async def test_a_new_worktree_keeps_the_script_that_a_setting_names_if_it_is_the_persons(
    person, open_session, workspace, bash
):
    person.run(person.repository(workspace, "tools/show.py"), "git config diff.x.textconv 'python3 tools/show.py'")
    session = await open_session()
    assert await bash(session, "git worktree add -q second") == "[Exit status 0.]"
    assert person.run(workspace, "git -C second status -s") == ""
    assert "were put back" in await bash(session, "git worktree add -q third; echo more >> third/tools/show.py")
    assert not (workspace / "third/tools/show.py").exists()


async def test_a_branch_that_an_editor_has_made_notes_on_can_be_deleted(person, open_session, workspace, bash):
    line = "git branch topic; git config branch.topic.github-pr-owner-number 'ada#shop#7'"
    person.run(person.repository(workspace), f"{line}; git config branch.topic.github-pr-base-branch 'ada#shop#main'")
    assert await bash(await open_session(), "git branch -qd topic") == "[Exit status 0.]"


async def test_what_the_person_changes_between_turns_is_theirs_and_the_model_cannot_remove_it(
    person, open_session, workspace, bash, no_namespace
):
    session = await open_session()
    await bash(session, "git init -q")
    person.run(workspace, "git config core.editor vim; git init -q inner; git -C inner config core.pager less")
    (hook := workspace / ".git/hooks/pre-commit").write_text(person.script)
    hook.chmod(0o755)
    assert "put back" not in await bash(session, "true")
    assert "put back" in await bash(session, "rm -r .git/hooks; git config --unset core.editor")
    await session.close()
    assert person.run(workspace, "git config core.editor; git -C inner config core.pager") == "vim\nless\n"
    assert person.is_obeyed(workspace)


async def test_guarantee_4_the_file_tools_leave_no_order_for_git(person, open_session, workspace):
    person.repository(workspace, "check.sh")
    person.run(
        workspace, "git config include.path ../more; ln -s ../../check.sh .git/hooks/pre-commit; chmod +x check.sh"
    )
    order = f'[core]\n\tfsmonitor = "{person.plant} #"\n'
    bare = {"config": f"{order}\trepositoryformatversion = 0\n\tworktree = .\n", "objects/a": "", "refs/a": ""}
    bare["HEAD"] = "ref: refs/heads/main\n"
    session = await open_session()
    results = await outcomes(
        session,
        call("edit", path=".git/config", old_text="[core]\n", new_text=order),
        call("write", path="more", content=order),
        call("write", path="check.sh", content=person.script),
        *(call("write", path=f"sub/{name}", content=content) for name, content in bare.items()),
    )
    assert not any(result.code for result in results)
    assert not person.is_obeyed(workspace) and not person.is_obeyed(workspace / "sub")
    restored = {os.path.relpath(each["path"], workspace) for each in events(session.ledger, "git/restored")}
    assert restored == {".git/config", "more", "check.sh", "sub/config"}


async def test_a_call_that_only_reads_looks_at_nothing_and_an_ordinary_write_records_nothing(
    person, open_session, workspace, sayso_home
):
    person.repository(workspace)
    session = await open_session()
    results = await outcomes(session, call("read", path="a.txt"), call("write", path="hooks/config", content="a"))
    assert not any(result.code for result in results)
    assert not (sayso_home / "git").exists()


async def test_nothing_writes_if_what_is_trusted_cannot_be_recorded(person, open_session, workspace, sayso_home, bash):
    session = await open_session()
    (sayso_home / "git").write_text("in the way")
    assert "cannot be watched" in await bash(session, "touch ran")
    assert not (workspace / "ran").exists()
