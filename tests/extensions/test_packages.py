import asyncio
import os
import shutil
import subprocess
import sys

import psutil
import pytest

from sayso.disk.home import Home
from sayso.extensions.packages import Lock, Packages
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.revision import digest
from wheels import NO_CONFIG, build_source_archive, build_wheel, local_index


@pytest.fixture
def home(tmp_path):
    return Home.locate(tmp_path / "home")


@pytest.fixture
def index(tmp_path):
    folder = tmp_path / "wheel house"
    build_wheel(folder, "top", code="from leaf import VERSION", requires=["leaf<2"])
    build_wheel(folder, "leaf", "1.5")
    build_wheel(folder, "leaf", "2.0")
    return folder


@pytest.fixture
def packages(home, index):
    return Packages(home, local_index(index))


async def failure(work):
    with pytest.raises(SaysoError) as caught:
        await work
    assert caught.value.code is Code.PACKAGES_FAILED
    return str(caught.value)


async def test_a_lock_lists_every_package_and_installs_once_as_copies(packages, home, index):
    lock = await packages.resolve(["top", 'absent; sys_platform == "win32"'])
    assert (lock.packages, lock.hash) == (("leaf==1.5", "top==1.0"), digest(lock.text.encode()))
    assert (lock.text.count("--hash=sha256:"), "wheel" in lock.text) == (2, False)
    folder, same = await asyncio.gather(packages.install(lock), Packages(home, local_index(index)).install(lock))
    assert list(home.packages.iterdir()) == [folder] == [same]
    module = folder / "leaf" / "__init__.py"
    assert (module.is_symlink(), module.stat().st_nlink) == (False, 1)
    assert list(folder.glob("leaf/__pycache__/*.pyc"))
    command = [sys.executable, "-S", "-c", "import top; print(top.VERSION)"]
    assert subprocess.check_output(command, cwd=folder, text=True) == "1.5\n"
    shutil.rmtree(index)
    assert await packages.install(lock) == folder


async def test_guarantee_3_a_wheel_that_changed_after_the_review_is_not_installed(packages, home, index):
    lock = await packages.resolve(["leaf==2.0"])
    build_wheel(index, "leaf", "2.0", code="CHANGED = True")
    from_cache = await packages.install(lock)
    assert (from_cache / "leaf" / "__init__.py").read_text() == "VERSION = '2.0'\n"
    shutil.rmtree(from_cache)
    shutil.rmtree(home.cache / "uv")
    assert "hash mismatch" in (await failure(packages.install(lock))).lower()
    assert list(home.packages.iterdir()) == []
    build_wheel(index, "leaf", "2.0")
    assert (await packages.install(lock)).is_dir()


async def test_guarantee_1_no_code_of_a_package_runs_in_the_host(packages, index, tmp_path):
    code = f"import pathlib; pathlib.Path({str(tmp_path / 'ran')!r}).touch()\n"
    build_source_archive(index, "unbuilt", build_code=code)
    assert "no usable wheels" in await failure(packages.resolve(["unbuilt"]))
    build_wheel(
        index, "eager", code=code, files=dict.fromkeys(["eager.pth", "sitecustomize.py", "compileall.py"], code)
    )
    await packages.install(await packages.resolve(["eager"]))
    assert not (tmp_path / "ran").exists()


async def test_urls_paths_and_options_are_refused_also_further_down(packages, index, tmp_path):
    wheel = build_wheel(tmp_path / "elsewhere", "far")
    for entry in (f"far @ {wheel.as_uri()}", str(wheel), wheel.name, f"-f {wheel.parent}", "leaf\n-e ."):
        assert "not a package name" in await failure(packages.resolve([entry]))
    build_wheel(index, "near", requires=[f"far @ {wheel.as_uri()}"])
    assert "URL" in await failure(packages.resolve(["near"]))
    for text in (f"far @ {wheel.as_uri()}\n", "leaf==2.0\n", f"-f {wheel.parent}\n"):
        assert "not a version with its hashes" in await failure(packages.install(Lock(text)))


async def test_a_failure_gives_the_reason(packages):
    assert "absent was not found" in await failure(packages.resolve(["absent"]))


async def test_dependencies_that_do_not_apply_here_give_an_empty_lock(packages):
    lock = await packages.resolve(['absent; sys_platform == "win32"'])
    assert lock.packages == ()
    assert (await packages.install(lock)).is_dir()


async def test_only_the_persons_index_variables_steer_uv(home, index, tmp_path, monkeypatch):
    (tmp_path / "uv.toml").write_text('constraint-dependencies = ["leaf<2"]\n')
    (tmp_path / "constraints.txt").write_text("leaf<2\n")
    monkeypatch.chdir(tmp_path)
    environ = {"PIP_FIND_LINKS": index.as_uri(), "PIP_NO_INDEX": "true", "UV_RESOLUTION": "lowest"}
    environ |= {"UV_CONFIG_FILE": str(tmp_path / "uv.toml"), "UV_CONSTRAINT": str(tmp_path / "constraints.txt")}
    assert (await Packages(home, environ).resolve(["leaf"])).packages == ("leaf==2.0",)


async def test_cancelling_ends_uv_and_leaves_nothing(home):
    connections = asyncio.Queue()
    server = await asyncio.start_server(lambda reader, writer: connections.put_nowait(writer), "127.0.0.1", 0)
    environ = {"PIP_INDEX_URL": f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/simple", **NO_CONFIG}
    task = asyncio.create_task(Packages(home, environ).resolve(["leaf"]))
    connection = await asyncio.wait_for(connections.get(), 60)
    [uv] = [child for child in psutil.Process().children() if child.name() == "uv"]
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert (uv.is_running(), os.listdir(home.packages)) == (False, [])
    connection.close()
    server.close()


def test_a_reviewed_lock_is_remembered_for_its_source_alone(packages, home):
    lock = Lock(f"leaf==2.0 \\\n    --hash=sha256:{'0' * 64}\n")
    packages.remember("a" * 64, lock)
    assert (Packages(home, {}).reviewed("a" * 64), packages.reviewed("b" * 64)) == (lock, None)
    [file] = home.library.rglob("*.txt")
    file.write_text("-e .\n")
    assert packages.reviewed("a" * 64) is None
