"""Install sayso in each way that people do, outside the checkout, and use it. `make packaging` runs this.

It tests the latest commit. It needs git, a package index, and each supported Python where `uv python find` sees it.
"""

import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import threading
import urllib.request
import zipfile
from pathlib import Path
from subprocess import PIPE

import uv

ROOT = Path(__file__).resolve().parents[2]
UV = uv.find_uv_bin()
VERSIONS = ("3.11", "3.12", "3.13", "3.14", "3.15")
SOURCES = ("host", "worker", "approvals")
NOBODY = {"user": 65534, "group": 65534, "extra_groups": []}
ENVIRON = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "VIRTUAL_ENV")}


def run(*command, env=ENVIRON, cwd="/", **options):
    """What a command prints. Unless it succeeds, that is the end."""
    done = subprocess.run(command, env=env, cwd=cwd, capture_output=True, text=True, timeout=900, **options)
    if done.returncode:
        sys.exit(f"{done.stdout}{done.stderr}This failed: {' '.join(map(str, command))}")
    return done.stdout


def find_python(version):
    """The interpreter itself, where the PATH may hold only a shim."""
    found = run(UV, "python", "find", "--system", "--no-project", version).strip()
    return run(found, "-c", "import sys; print(sys.executable)").strip()


def python_for_nobody():
    """Root's own interpreter often lies in root's home, so this looks only where the system keeps its own."""
    for version in VERSIONS:
        if found := shutil.which(f"python{version}", path=f"/usr/local/bin:{os.defpath}"):
            return found
    sys.exit("The system has no supported Python that an ordinary user could run. Run this as one.")


def check_contents(clone, wheel, sdist):
    """The wheel holds every file of the three packages, the sdist holds the project, and neither holds more."""
    tracked = set(run("git", "ls-files", "-z", cwd=clone).split("\0")[:-1])
    packaged = {name.partition("/")[2] for name in tracked if name.partition("/")[0] in SOURCES}
    examples = (name for name in tracked if name.startswith("examples/extensions/"))
    packaged |= {name.replace("examples/extensions", "sayso/library/example_files") for name in examples}
    with zipfile.ZipFile(wheel) as archive:
        in_wheel = {name for name in archive.namelist() if ".dist-info/" not in name}
    with tarfile.open(sdist) as archive:
        in_sdist = {name.partition("/")[2] for name in archive.getnames()} - {"PKG-INFO"}
    assert in_wheel == packaged, f"the wheel and the packages differ in {in_wheel ^ packaged}"
    assert in_sdist == tracked, f"the sdist and the project differ in {in_sdist ^ tracked}"
    assert {f"{name.partition('/')[0]}/py.typed" for name in in_wheel} <= in_wheel, "a package lacks py.typed"
    print(f"ok: the wheel has its {len(in_wheel)} files and the sdist its {len(in_sdist)}, and no others", flush=True)


def use(way, command, **user):
    """See the demo through and fetch the viewer's page with its assets, as someone who has never run sayso."""
    with tempfile.TemporaryDirectory(prefix="sayso-user-") as home:
        if user:
            os.chown(home, user["user"], user["group"])
        options = {"env": {"HOME": home, "TMPDIR": home, "PATH": os.defpath}, "cwd": home, **user}
        told = " ".join(run(command, "demo", **options).split())
        for words in ("The kernel denied it", "The host killed it", "its signatures verify"):
            assert words in told, f"the demo did not say {words!r}: {told}"

        assert "Added the extension todo" in run(command, "extension", "add", "todo", **options)

        with subprocess.Popen([command, "web", "--port", "0"], stdout=PIPE, stderr=PIPE, text=True, **options) as web:
            (watchdog := threading.Timer(120, web.kill)).start()
            try:
                url = web.stdout.readline().strip()
                assert url.startswith("http://127.0.0.1:"), f"sayso web printed {url!r} {web.stderr.read()}"
                assets = re.findall(r'(?:src|href)="(/[^"]+)"', fetch(url))
                assert assets and all(fetch(url.partition("/?")[0] + path) for path in assets), "an asset is empty"
            finally:
                watchdog.cancel()
                web.kill()
    print(f"ok: demo and web, from {way}", flush=True)


def fetch(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=60) as response:
        return response.read().decode()


def into_environment(folder, python, requirement, *options):
    run(UV, "venv", "--python", python, folder)
    run(UV, "pip", "install", "--python", folder, *options, requirement)
    return folder / "bin" / "sayso"


def main(top):
    pythons = {version: find_python(version) for version in VERSIONS}
    run("git", "clone", ROOT, clone := top / "clone")
    for junk in (".venv/pyvenv.cfg", ".hypothesis/example", ".mypy_cache/meta", "host/sayso/__pycache__/a.pyc"):
        (clone / junk).parent.mkdir()
        (clone / junk).touch()
    run(UV, "build", "--python", sys.executable, "--out-dir", top / "dist", clone)
    [wheel], [sdist] = top.glob("dist/*.whl"), top.glob("dist/*.tar.gz")
    check_contents(clone, wheel, sdist)

    for version, python in pythons.items():
        use(f"the wheel, on Python {version}", into_environment(top / version, python, wheel))
    oldest, middle, *_, newest = pythons.values()
    use("the sdist", into_environment(top / "sdist", middle, sdist))
    use("a git URL", into_environment(top / "git", newest, f"git+{clone.as_uri()}"))

    places = {"UV_TOOL_DIR": str(top / "tools"), "UV_TOOL_BIN_DIR": str(top / "tools-bin")}
    run(UV, "tool", "install", "--python", oldest, wheel, env=ENVIRON | places)
    use("uv tool", top / "tools-bin" / "sayso")

    pipx = into_environment(top / "pipx", oldest, "pipx").with_name("pipx")
    places = {f"PIPX_{name}": str(top / f"pipx-{name.lower()}") for name in ("HOME", "BIN_DIR", "MAN_DIR")}
    run(pipx, "install", "--backend", "pip", wheel, env=ENVIRON | places)
    use("pipx, which uses pip", top / "pipx-bin_dir" / "sayso")

    if os.geteuid() == 0:  # Otherwise an ordinary user has done all of the above.
        top.chmod(0o755)
        command = into_environment(top / "shared", python_for_nobody(), wheel, "--link-mode=copy")
        use("root's installation, as an ordinary user", command, **NOBODY)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="sayso-packaging-") as folder:
        main(Path(folder))
