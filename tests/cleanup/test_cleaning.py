"""The cache stays within its size, and a ledger goes only when the person asks."""

import os
import time

import pytest

from model_server import call as served
from sayso import SaysoError
from sayso.cleanup.cache import Cache
from sayso.disk.holding import held
from sayso.disk.home import Home
from sayso.providers.scripted import call
from sayso.session.commands import execute

MIB = 1 << 20


@pytest.fixture
def home(sayso_home):
    return Home.locate(sayso_home)


def filled(folder, days):
    (folder / "inner").mkdir(parents=True)
    (folder / "inner" / "file").write_bytes(os.urandom(MIB))
    os.utime(folder, (time.time() - days * 86400,) * 2)
    return folder


async def test_the_oldest_go_as_a_session_closes_but_not_what_is_in_use(open_session, home, tmp_path):
    closed, live = await open_session(), await open_session()
    await closed.close()
    outside = filled(tmp_path / "outside", 90)
    in_use = [filled(home.output / live.id, 60), filled(home.shell_caches / "held", 50)]
    in_use.append(filled(home.removed / live.id, 45))
    old = [filled(home.output / closed.id, 40), filled(home.packages / "lock", 30), filled(home.downloads, 20)]
    old += [filled(home.removed / closed.id, 15), filled(home.shell_caches / "old", 10)]
    (old[-1] / "inner" / "link").symlink_to(outside)
    (old[-1] / "inner").chmod(0o500)
    new = [filled(home.packages / "new", 2), filled(home.shell_caches / "new", 1)]

    with held(in_use[1]):
        os.utime(in_use[1], (0, 0))
        session = await open_session({"storage": {"max_mib": 6}})
        assert all(folder.exists() for folder in old)
        await session.close()
        assert [folder for folder in (*in_use, *old, *new) if folder.exists()] == [*in_use, *new]
        Cache(home).shrink(0)
        assert [folder for folder in (*in_use, *new) if folder.exists()] == in_use
    assert (outside / "inner" / "file").exists() and closed.ledger.exists()


def test_a_pass_that_runs_out_of_time_leaves_no_half_folder_and_the_next_finishes(home):
    folder = filled(home.packages / "lock", 1)

    def check():
        if not folder.exists():
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        Cache(home, check).shrink(0)
    assert [path.name for path in home.packages.rglob("file")] == ["file"] and not folder.exists()
    Cache(home).shrink(MIB)
    assert not os.listdir(home.packages)


async def test_an_old_sessions_snapshots_go_and_what_a_newer_one_shares_stays(open_session, model, home, workspace):
    (workspace / "shared").write_text("in every snapshot")
    sessions = []
    for command in ("rm big", "rm big", "rm big shared"):
        (workspace / "big").write_bytes(os.urandom(MIB))
        model.lines += [call("bash", command=command), "Done."]
        sessions.append(await open_session())
        await sessions[-1].prompt("Go.")
        await sessions[-1].close()
    live = await open_session(resume=sessions[0].id)
    cache = Cache(home)
    cache.shrink(sum(cache.sizes().values()) - 1)
    assert 2 * MIB < cache.sizes()["snapshots"] < 2.2 * MIB

    with pytest.raises(SaysoError, match="cleaned up"):
        await execute(await open_session(resume=sessions[1].id), "/undo")
    await execute(live, "/undo")
    await execute(await open_session(resume=sessions[2].id), "/undo")
    assert (workspace / "shared").read_text() == "in every snapshot" and (workspace / "big").stat().st_size == MIB


@pytest.mark.slow
def test_the_person_sees_the_sizes_cleans_and_deletes_a_session(sayso, server, home, workspace):
    scripts = []
    for word in ("unrelated", "zebrafish"):
        (workspace / "f").write_text(word)
        server.add(served("bash", command="cat f; rm f; seq 30000"), "Done.")
        scripts.append(sayso.script(server=server))
        scripts[-1].ok(f"About {word}.")
    kept, doomed = scripts
    filled(home.removed / doomed.id, 0)
    assert "SESSION_LOCKED" in sayso.run("sessions", "delete", doomed.id, "--yes", status=1).stderr
    doomed.close()
    assert doomed.id in sayso.run("sessions", "search", "zebrafish").stdout
    sayso.run("sessions", "delete", doomed.id, input="n\n", status=2)
    sayso.run("sessions", "delete", doomed.id, "../key", "--yes", status=1)
    assert doomed.ledger.exists()

    sayso.run("sessions", "delete", doomed.id, input="y\n")
    for path in home.state.rglob("*"):
        assert doomed.id not in path.name and not (path.is_file() and b"zebrafish" in path.read_bytes()), path
    assert kept.id in sayso.run("sessions", "search", "unrelated").stdout
    assert "The rest is in use" in sayso.run("clean", "--all").stdout
    kept.ok("/undo")
    assert (workspace / "f").read_text() == "unrelated"
    kept.close()

    [shown] = sayso.json("clean", "--sizes")
    assert shown["sizes"]["output"] > 150_000 and shown["sizes"]["snapshots"] and shown["limit"] == 8192 * MIB
    [cleaned] = sayso.json("clean", "--all")
    assert (cleaned["total"], cleaned["freed"]) == (0, shown["total"]) and kept.ledger.exists()
