"""/diff, /undo and /redo, with the real shell, real workers and real git."""

import asyncio
import os
import tempfile
from pathlib import Path

import pytest

from driving import events, extension, install
from sayso import SaysoError
from sayso.providers.scripted import call
from sayso.session.view import SessionView
from sayso.undo.notifying import Notifier

KEY = "sk-test-0123456789abcdef"
TREE = """
mkdir -p src/deep empty swap; echo one > src/a.txt; echo two > src/deep/b.txt; echo x > swap/in; echo f > flat
printf 'a\\r\\nb\\xff\\0' > data.bin; echo run > run.sh; chmod 755 run.sh; ln -s src/a.txt link; ln -s nowhere dangling
echo odd > $'new\\nline'; echo odd > $'\\xff\\xfe'; echo odd > ' -rf *'
"""
HAVOC = """
rm -r src/deep empty swap flat data.bin link $'new\\nline' dangling; echo 1 >> src/a.txt; chmod 600 run.sh
chmod 750 src; echo now-a-file > swap; mkdir -p flat/x made/empty; echo y > flat/x/y; ln -s / link; mkdir dangling
mv $'\\xff\\xfe' $'\\xfd'; ln -sf run.sh ' -rf *'
"""


def left(outcome):
    return {each["path"]: each["why"] for each in outcome.data["left"]}


def files(outcome):
    return {each["path"]: each["change"] for each in outcome.data["files"]}


async def refused(session, line):
    with pytest.raises(SaysoError) as caught:
        await session.type(line)
    return caught.value


async def test_git_checkout_and_clean_are_recoverable_and_git_is_untouched(agent, sh, picture, workspace):
    sh("""git init -q; echo '*.log' > .gitignore; echo 'build/' >> .gitignore; mkdir build
    for f in kept staged forced.log build/tracked; do echo v1 > $f; done; git add -Af; git commit -qm one; git branch b
    echo stashed > kept; git stash -q; echo v2 > staged; git add staged
    for f in kept staged forced.log build/tracked; do echo mine >> $f; done; mkdir notes; printf 'a\\r\\n' > notes/new
    echo '* text eol=lf filter=x' > .gitattributes; git config filter.x.clean 'touch ran; cat'
    git config --unset filter.x.clean""")
    before = picture()
    await agent.do("git checkout -- . && git clean -fd && git branch later")
    after, git = picture(), picture(workspace / ".git")
    assert "notes/new" not in after and after["forced.log"][1] == after["build/tracked"][1] == b"v1\n"

    assert not left(await agent.type("/undo"))
    assert picture() == before and picture(workspace / ".git") == git
    await agent.type("/redo")
    assert picture() == after and picture(workspace / ".git") == git


@pytest.mark.parametrize(
    ("made", "path"),
    [
        ("git init -q --bare store", "store/description"),
        ("mkdir -p half/.git; echo mine > half/.git/description", "half/.git/description"),
        ("mkdir linked; echo 'gitdir: ../gone' > linked/.git", "linked/.git"),
    ],
    ids=["by_content", "folder_by_name", "file_by_name"],
)
async def test_gits_own_files_are_never_brought_back(agent, sh, workspace, made, path):
    sh(f"{made}; touch plain")
    await agent.do(f"rm plain {path}")
    assert not (workspace / path).exists()
    await agent.type("/undo")
    assert (workspace / "plain").exists() and not (workspace / path).exists()


@pytest.mark.parametrize("inotify", [True, False])
async def test_turns_are_undone_one_by_one_without_a_repository(agent, sh, picture, monkeypatch, inotify):
    if not inotify:
        monkeypatch.setattr(Notifier, "watch", lambda self, folder, path: self.close())
    sh(TREE)
    states = [picture()]
    for steps in (
        [HAVOC],
        [call("write", path="made/new/file", content="1\n"), call("edit", path="swap", old_text="now", new_text="x")],
        [
            "mv flat old; mv made flat",
            "echo 2 >> flat/new/file; echo >> old/x/y",
            call("write", path="z", content=""),
        ],
    ):
        await agent.do(*steps)
        await agent.do("ls")
        states.append(picture())
    for state in reversed(states[:-1]):
        assert not left(await agent.type("/undo"))
        assert picture() == state
    assert (await refused(agent, "/undo")).code == "NOTHING_TO_UNDO"
    for state in states[1:]:
        assert not left(await agent.type("/redo"))
        assert picture() == state
    assert (await refused(agent, "/redo")).code == "NOTHING_TO_UNDO"


async def test_what_the_person_edited_is_kept_unless_forced_and_then_it_can_be_redone(agent, sh, workspace):
    sh("for f in a b c mine twice; do echo old > $f; done")

    def meanwhile(request):
        sh("echo person > mine; echo person >> twice")
        return call("bash", command="rm twice")

    await agent.do("echo model | tee a b twice > new; rm c; mkdir made; touch made/f", meanwhile)
    await SessionView(agent).shell("echo person >> a")
    sh("echo person > c; echo person >> new; touch made/theirs")
    assert (await refused(agent, "/undo force")).code == "USAGE"
    undone = await agent.type("/undo")
    changed = dict.fromkeys(("a", "c", "new"), "it has changed since")
    assert left(undone) == changed | {"made": "it holds other files"} and "/undo 1 force" in undone.message
    assert sh("cat a b c new mine twice; ls made").split() == [
        *("model", "person", "old", "person", "model", "person", "person", "model", "person", "theirs")
    ]
    await agent.type("/undo 1 force")
    assert sh("cat a c") == "old\nold\n" and not (workspace / "new").exists()
    await agent.type("/redo")
    assert sh("cat a c new").split() == ["model", "person", "person", "model", "person"]


async def test_what_is_not_covered_is_named_and_never_lost(agent, sh, workspace):
    sh("""printf '.env\\n*.key\\ndeps/\\n*.log\\n' > .gitignore; mkdir deps nested; echo d > deps/d; echo e > .env
    echo k > a.key; echo l > a.log; echo n > notes; echo g > grows; truncate -s 17M huge
    cd nested; git init -q; echo inner > its.log""")
    await agent.do(
        "echo x >> huge; touch new.log; echo '*' > .gitignore",
        "rm notes nested/its.log; truncate -s 17M grows; echo x >> a.log; rm .gitignore; mv a.key moved",
    )
    assert left(await agent.type("/diff")) == {
        **dict.fromkeys(("a.key", "a.log", "new.log"), "ignored"),
        **dict.fromkeys(("grows", "huge"), "over 16 MiB"),
    }
    undone = await agent.type("/undo")
    assert files(undone) == dict.fromkeys((".gitignore", "nested/its.log", "notes"), "brought back")
    assert left(undone)["moved"] == "it may be the only copy of a.key"
    assert "could not be redone" in left(undone)["grows"]
    assert "does not cover ignored files" in undone.message
    assert sh("cat new.log .env deps/d moved a.log notes").split() == ["e", "d", "k", "l", "x", "n"]
    await agent.type("/undo 1 force")
    assert sh("cat grows") == "g\n" and (workspace / "huge").exists()


async def test_undo_follows_no_link_out_of_the_workspace(agent, sh, picture, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    sh("mkdir by-turn by-person; for f in by-turn/f by-person/f hard ../outside/f; do echo $f > $f; done")
    await agent.do(f"rm -r by-turn by-person/f; touch by-person/new; ln -s {outside} by-turn; echo x > hard")
    sh("rm -r by-person hard; ln -s ../outside by-person; touch ../outside/new; ln ../outside/f hard")
    before = picture(outside)
    assert left(await agent.type("/undo 1 force")) == {"by-person/f": "a folder on its way is now a link"}
    assert picture(outside) == before and sh("cat by-turn/f hard") == "by-turn/f\nhard\n"


async def test_undo_brings_back_no_git_hook(drive, sh, workspace):
    sh("git init -q; mkdir hooks; echo job > hooks/pre-commit; chmod +x hooks/pre-commit")
    agent = await drive()
    await agent.do("rm hooks/pre-commit")
    sh("git config core.hooksPath hooks")
    await agent.type("/undo")
    assert not (workspace / "hooks" / "pre-commit").exists()


async def test_a_write_through_another_hard_link_is_seen(agent, sh):
    sh("mkdir a b; echo old > a/f")
    await asyncio.sleep(0.03)
    await agent.do("ln a/f b/g; echo new >> b/g")
    await agent.type("/undo")
    assert sh("cat a/f; ls b") == "old\n"


async def test_hidden_files_and_saysos_own_are_never_saved_or_named(drive, sh, workspace, model):
    (home := workspace / "work" / "state").mkdir(parents=True)
    (home / "config.toml").write_text('[shell]\nhide = ["**/secret*"]\n')
    sh("mkdir src; echo classified > src/secret.txt")
    agent = await drive({"home": home})
    await install(agent, "slow", extension("@tool\ndef nothing() -> None:\n    'Nothing.'", write=["src/"]))
    sh("echo classified too > src/secret-2.txt; echo more classified >> src/secret.txt")
    await agent.do(call("write", path="src/f", content="x"))
    assert files(await agent.type("/undo")) == {"src/f": "removed"}
    assert (await refused(agent, "/diff b0")).code == "NOTHING_TO_UNDO"
    assert b"src/secret" not in agent.ledger.read_bytes()
    saved = b"".join(path.read_bytes() for path in home.glob("snapshots/*/*"))
    assert b"classified" not in saved and b"[shell]" not in saved


async def test_the_diff_masks_keys_and_is_bounded(drive, sh, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    sh(f"echo {KEY} > conf; printf 'a\\0' > bin")
    agent = await drive()
    await agent.do("echo new >> conf; printf 'bc' >> bin; chmod +x conf; mkdir many; cd many; touch $(seq 150)")
    shown = await agent.type("/diff")
    assert shown.diffs[:2] == (
        ("bin (changed file)", "Binary: 2 bytes, and then 4\n"),
        ("conf (changed file, mode 644 to 755)", "--- conf\n+++ conf\n@@ -1 +1,2 @@\n [masked]\n+new\n"),
    )
    assert len(shown.diffs) == 100 and len(files(shown)) == 152 and "/diff 1 FILE" in shown.message
    assert files(await agent.type("/diff 1 many/99")) == {"many/99": "new file"}
    assert [*files(await agent.type("/diff ./conf"))] == ["conf"]


WRITER = """
    import pathlib
    def put(name):
        pathlib.Path(WORKSPACE, name).write_text(name)
    put("imported")
    @tool
    def scribble() -> None:
        "Write."
        put("tool")
    @hook("turn_end")
    def tidy(event):
        put("hook")
    @command("stamp")
    def stamp(args: str):
        "Write."
        put("command")
"""


async def test_an_extensions_import_tools_hooks_and_commands_are_covered(agent, workspace):
    await install(agent, "writer", extension(WRITER.replace("WORKSPACE", repr(str(workspace))), write=["."]))
    await agent.do(call("scribble"))
    await agent.type("/stamp")
    (workspace / "mine").write_text("")
    for step, names in (("c2", ["command"]), ("1", ["hook", "tool"]), ("c1", ["imported"])):
        undone = await agent.type("/undo")
        assert (undone.data["step"], [*files(undone)]) == (step, names)
    assert os.listdir(workspace) == ["mine"]


async def test_a_jobs_changes_after_its_turn_are_undone_only_when_asked(agent, sh, workspace):
    sh("echo precious > notes")
    job = "touch early; until [ -e go ]; do sleep 0.01; done; rm notes; sleep 60"
    await agent.do(call("bash", command=job, background=True), "until [ -e early ]; do sleep 0.01; done")
    sh("touch go; while [ -e notes ]; do sleep 0.01; done")
    undone = await agent.type("/undo")
    assert files(undone) == {"early": "removed"} and "/diff b1" in undone.message
    assert files(await agent.type("/undo b1")) == {"go": "removed", "notes": "brought back"}


async def test_undo_outlasts_compaction_and_a_resume_and_the_model_is_told_once(drive, sh, model):
    first = await drive()
    for number in range(3):
        await first.do(f"echo {number} > f{number}; seq 9000")
    model.context_window = 20_000
    model.lines += ["A summary."] * 5
    assert await first.compact()
    model.lines.clear()
    model.context_window = 200_000
    await first.type("/undo")
    await first.close()

    second = await drive(resume=first.id)
    await second.type("/undo 1")
    fork = await drive(resume=await second.fork())
    assert sh("ls") == "f1\n" and f"--resume {first.id}" in (await refused(fork, "/undo")).hint
    for session in (second, fork):
        await session.do()
        await session.do()
        [told] = [each["text"] for each in events(session.ledger, "message/briefing")]
        assert "undid the changes to files of turn 3: f2." in told and "turn 1: f0." in told
        assert told in [getattr(each, "text", "") for each in model.request.messages]


async def test_a_turn_that_only_reads_saves_nothing_and_a_file_tool_only_its_file(agent, sh, sayso_home):
    sh("echo .env > .gitignore; echo first > .env; echo unrelated > other")
    await agent.do(call("read", path=".env"))
    assert not (sayso_home / "snapshots").exists()
    await agent.do(call("write", path=".env", content="second"))
    assert not any(b"unrelated" in path.read_bytes() for path in sayso_home.glob("snapshots/*/*"))
    await agent.type("/undo")
    assert sh("cat .env") == "first\n"


async def test_a_huge_workspace_is_covered_in_part_and_says_so(drive, sh, sayso_home):
    sh("""git init -q; mkdir data src; echo code > src/f; git add src
    for n in $(seq 30); do head -c 100000 /dev/urandom > data/$n; done""")
    agent = await drive({"storage": {"max_mib": 2}})
    await agent.do("rm src/f data/9")
    assert any("ran out of time or room" in getattr(each, "message", "") for each in agent.seen)
    assert sum(path.stat().st_size for path in sayso_home.glob("snapshots/*/*")) < 700_000
    undone = await agent.type("/undo")
    assert (files(undone), [*left(undone)]) == ({"src/f": "brought back"}, ["data/9"])


async def test_uncommitted_work_comes_first_when_room_is_short(drive, sh, picture):
    sh("""git init -q; mkdir z; for n in $(seq 40) z/edited; do head -c 50000 /dev/urandom > $n; done; git add .
    echo mine | tee -a z/edited > z/new""")
    before = picture()
    agent = await drive({"storage": {"max_mib": 4}})
    await agent.do("git checkout -- . && git clean -fd")
    assert "ran out of time or room" in (await agent.type("/undo")).message
    assert picture() == before


async def test_a_home_folder_is_never_saved_whole(drive, workspace, monkeypatch):
    monkeypatch.setenv("HOME", str(workspace))
    (workspace / "sub").mkdir()
    agent = await drive()
    await agent.do("touch sub/by-shell", call("write", path="sub/by-tool", content=""))
    undone = await agent.type("/undo")
    assert files(undone) == {"sub/by-tool": "removed"} and "whole home folder" in undone.message


async def test_damaged_snapshots_stop_no_call_and_restore_no_wrong_bytes(drive, sh, sayso_home):
    sh("echo the-original > f")
    first = await drive()
    await first.do("echo new > f")
    await first.close()
    [saved] = sayso_home.glob("snapshots/*/*.sqlite")
    saved.write_bytes(saved.read_bytes().replace(b"the-original", b"the-0riginal"))
    second = await drive(resume=first.id)
    assert left(await second.type("/undo")) == {"f": "a part of the snapshot is missing"} and sh("cat f") == "new\n"
    await second.close()

    saved.write_bytes(b"no database" * 100)
    third = await drive(resume=first.id)
    await third.do("touch g")
    assert any("No snapshot could be saved" in getattr(each, "message", "") for each in third.seen)
    assert "delete that folder" in (await refused(third, "/undo 1")).hint


async def test_guarantee_4_undo_restores_modes_that_lock_an_ordinary_user_out(agent, sh, picture):
    sh("mkdir closed fixed gone; for f in closed/f fixed/f gone/f dark; do echo old > $f; done; chmod 555 gone")
    before = picture()
    await agent.do("chmod 0 closed dark; echo new > fixed/g; chmod 500 fixed; chmod 700 gone; rm -r gone")
    assert not left(await agent.type("/undo"))
    assert picture() == before


async def test_a_file_that_is_written_twice_while_an_extension_may_write_goes_back_to_before_both(agent, sh):
    sh("echo mine > f")
    await install(agent, "idle", extension('prompt("idle", "Idle.")', write=["."]))
    await agent.do("true", call("write", path="f", content="one"), call("write", path="f", content="two"))
    await agent.type("/undo")
    assert sh("cat f") == "mine\n"


async def test_the_diff_counts_what_an_undo_would_and_names_a_single_file(agent, sh):
    sh("echo built > .gitignore")
    await agent.do("echo a > a; echo b > b; mkdir built")
    for line, said in {"/diff": "2 files", "/diff a": "a", "/diff c": "Nothing at c"}.items():
        assert (await agent.type(line)).message.startswith(f"{said} changed in turn 1.")


async def test_a_draft_that_a_snapshot_caught_is_not_brought_back(agent, sh):
    sh("echo new > .sayso-0123456789abcdef")
    await agent.do("mv .sayso-0123456789abcdef f")
    await agent.type("/undo")
    assert sh("ls -A") == ""


async def test_the_only_copy_of_what_was_ignored_stays_however_often_it_was_renamed(agent, sh, workspace):
    sh("printf 'data\\n*.db\\n' > .gitignore; mkdir data; echo rows > data/rows; echo mine > notes.db")
    await agent.do("mv data first; mv notes.db one", "mv first second; mv one two")
    reasons = left(await agent.type("/undo"))
    assert [(workspace / path).read_text() for path in ("second/rows", "two")] == ["rows\n", "mine\n"]
    assert [reasons[path].rpartition("only copy of ")[2] for path in ("second/rows", "two")] == ["data", "notes.db"]


class TestOnTmpfs:
    @pytest.fixture
    def workspace(self):
        with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
            yield Path(folder)

    @pytest.mark.parametrize("year", [1601, 9999])  # ext4 cannot hold such a time. btrfs and NTFS can.
    async def test_a_file_with_a_time_far_from_now_is_covered(self, agent, sh, workspace, year):
        sh(f"echo before > dated; echo after > other; touch -d {year}-01-01 dated other")
        await agent.do("mv other dated")
        assert abs((workspace / "dated").stat().st_mtime_ns) > 2**63
        assert files(await agent.type("/undo")) == {"dated": "restored", "other": "brought back"}
        assert (workspace / "dated").read_text() == "before\n"
