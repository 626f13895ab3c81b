"""The boundary that the three file tools share."""

import os
from pathlib import Path

import pytest

import sayso
from sayso.values.tool import Invocation
from sayso_approvals.errors import Code, SaysoError

ARGUMENTS = {"read": {}, "write": {"content": "changed"}, "edit": {"old_text": "the", "new_text": "changed"}}
each_tool = pytest.mark.parametrize("tool", ARGUMENTS)


def refusal(bench, tool, path):
    with pytest.raises(SaysoError) as caught:
        bench.plan(tool, path=str(path), **ARGUMENTS[tool])
    return caught.value.code


@each_tool
def test_no_path_leads_to_private_state(bench, workspace, home, person, tmp_path, tool):
    (workspace / "link").symlink_to(home.key)
    (workspace / "folder").symlink_to(home.state)
    home.skills.mkdir()
    (home.skills / "link").symlink_to(home.key)
    paths = [home.key, "../sayso/key", "link", "folder/inbox/forged", home.config, home.skills / "link"]
    for path in [*paths, home.output / "other/a", "~/.local/state/sayso/key"]:
        assert refusal(bench(), tool, path) is Code.TOOL_DENIED
    assert refusal(bench(tmp_path), tool, "sayso/key") is Code.TOOL_DENIED
    assert refusal(bench(enabled=False), tool, "link") is Code.TOOL_DENIED


@each_tool
async def test_a_path_outside_the_workspace_asks_and_then_works(call, workspace, person, tool):
    (workspace / "link").symlink_to(person / "a")
    for path in ("link", "~/a", "../person/a"):
        (person / "a").write_text("the text")
        action = call.plan(tool, path=path, **ARGUMENTS[tool])
        assert {(use.path, use.confined) for use in action.uses} == {(person / "a", False)}
        output = await action.run(Invocation())
        assert output.text == "the text" if tool == "read" else "changed" in (person / "a").read_text()


@each_tool
@pytest.mark.parametrize("swapped", ["folder", "file"])
async def test_a_link_swapped_in_after_the_check_is_not_followed(call, workspace, home, tool, swapped):
    (workspace / "sub").mkdir()
    action = call.plan(tool, path="sub/key", **ARGUMENTS[tool])
    assert all(use.confined for use in action.uses)
    if swapped == "folder":
        (workspace / "sub").rmdir()
        (workspace / "sub").symlink_to(home.state)
    else:
        (workspace / "sub/key").symlink_to(home.key)
    with pytest.raises(SaysoError, match="link that was not there"):
        await action.run(Invocation())
    assert home.key.read_text() == "the signing key"


@each_tool
async def test_a_hard_link_to_private_state_is_refused_and_others_are_not_written_through(
    call, workspace, home, person, tool
):
    (person / "a").write_text("the text")
    os.link(home.key, workspace / "key")
    os.link(person / "a", workspace / "a")
    with pytest.raises(SaysoError) as caught:
        await call(tool, path="key", **ARGUMENTS[tool])
    assert caught.value.code is Code.TOOL_DENIED
    await call(tool, path="a", **ARGUMENTS[tool])
    assert (home.key.read_text(), (person / "a").read_text()) == ("the signing key", "the text")


async def test_the_code_of_sayso_can_be_read_but_not_changed(bench):
    folder = Path(sayso.__file__).parent
    call = bench(folder)
    assert (await call("read", path="__main__.py")).text == (folder / "__main__.py").read_text()
    assert refusal(call, "write", "new.py") is refusal(call, "edit", "__main__.py") is Code.TOOL_DENIED
    assert call.coding.notes()
    assert not bench().coding.notes()


async def test_skills_and_saved_output_are_read_without_asking_and_never_written(call, home):
    for path in (home.skills / "a/SKILL.md", home.output / "s1/a.txt"):
        path.parent.mkdir(parents=True)
        path.write_text("text")
        assert call.plan("read", path=str(path)).uses[0].confined
        assert (await call("read", path=str(path))).text == "text"
        assert refusal(call, "write", path) is Code.TOOL_DENIED


def test_a_skills_folder_that_is_a_link_opens_nothing_private(call, home, tmp_path):
    home.skills.symlink_to(tmp_path)
    assert call.plan("read", path=str(home.skills / "a/SKILL.md")).uses[0].confined
    assert refusal(call, "read", home.key) is Code.TOOL_DENIED


@each_tool
def test_kernel_files_are_refused(call, tool):
    for path in ("/proc/self/environ", "/dev/zero", "/sys/kernel"):
        assert refusal(call, tool, path) is Code.TOOL_DENIED


@each_tool
async def test_what_is_not_a_file_is_named_without_hanging(call, workspace, tool):
    os.mkfifo(workspace / "pipe")
    (workspace / "loop").symlink_to("loop")
    (workspace / "file").touch()
    cases = {"pipe": "pipe", ".": "folder", "loop": "circle", "file/a": "Not a directory", "x" * 300: "too long"}
    cases |= {"a\0": "not a usable path", "\ud800": "not a usable path", "a/" * 3000: "not a usable path"}
    for path, said in cases.items():
        with pytest.raises(SaysoError, match=said):
            await call(tool, path=path, **ARGUMENTS[tool])


async def test_a_missing_file_is_named(call):
    with pytest.raises(SaysoError, match=r"src/a\.py: No such file"):
        await call("read", path="src/a.py")
