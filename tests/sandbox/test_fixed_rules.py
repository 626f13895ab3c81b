import asyncio
import os
from pathlib import Path

import psutil
import pytest

from sayso.sandbox import Sandbox, toolchains
from sayso.sandbox.fixed_rules import FixedRules
from sayso_approvals.errors import Code, SaysoError
from sayso_worker import linux


def rulesets(process="self"):
    return [each for each in Path(f"/proc/{process}/fd").iterdir() if "landlock" in os.path.realpath(each)]


@pytest.fixture
async def waiting(home, shell, tmp_path, monkeypatch):
    """A sandbox whose system includes one more file, and whose spare supervisor has a rule for that."""
    (tmp_path / "etc").mkdir()
    (file := tmp_path / "etc/hosts").write_text("old")
    system = [*toolchains.system_rules(()), (bytes(file), linux.READ)]
    monkeypatch.setattr(toolchains, "system_rules", lambda hidden: system)
    await (sandbox := Sandbox(home)).keep_spares()
    assert (await shell(f"cat {file}", sandbox)).out == "old"
    await asyncio.gather(*sandbox._spares)
    yield sandbox, file
    await sandbox.drop_spares()


async def test_a_system_file_that_is_replaced_while_a_spare_waits_can_be_read(waiting, shell):
    sandbox, file = waiting
    await asyncio.sleep(0.02)  # A tick of the file system's clock.
    file.with_name("draft").write_text("new")
    file.with_name("draft").replace(file)
    assert await shell(f"cat {file}", sandbox) == (0, "new", "")


async def test_a_system_file_that_becomes_a_link_grants_nothing(waiting, shell, home):
    sandbox, file = waiting
    await asyncio.sleep(0.02)
    file.unlink()
    file.symlink_to(home.key)
    for _ in ("with the spare", "without"):
        with pytest.raises(SaysoError) as caught:
            await shell(f"cat {file}", sandbox)
        assert caught.value.code is Code.GRANT_MOVED


async def test_neither_a_program_nor_the_host_is_left_with_a_ruleset(waiting, shell):
    sandbox, _ = waiting
    assert len(rulesets()) == len(rulesets(psutil.Process().children()[-1].pid)) == 1
    listing = (await shell("ls -l /proc/self/fd/", sandbox)).out
    assert "pipe:" in listing
    assert "landlock" not in listing
    await sandbox.drop_spares()
    assert rulesets() == []


@pytest.mark.parametrize("differing", ["rules", "in_proc"])
def test_a_ruleset_serves_no_plan_that_lacks_its_rules(differing):
    rules = {"rules": [(b"/usr", linux.READ)], "in_proc": [(b"/proc/stat", linux.READ)]}
    assert FixedRules(1, **rules).rest_of({"kernel": rules})["kernel"]["in_proc"] == []
    with pytest.raises(ValueError, match="another plan"):
        FixedRules(1, **rules).rest_of({"kernel": rules | {differing: [(b"/etc", linux.READ)]}})
    assert rulesets() == []
