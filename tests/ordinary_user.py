"""Run tests as an ordinary user, in a copy of the project and its environment that such a user can read."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import pytest
import uv

import sayso
import sayso_approvals
import sayso_worker

NOBODY = {"user": 65534, "group": 65534, "extra_groups": []}
ROOT = Path(__file__).parent.parent
VERSION = f"python{sys.version_info.major}.{sys.version_info.minor}"


def reachable_python():
    """An interpreter of this version that an ordinary user may run. Root's own often lies in root's home."""
    for python in (os.path.realpath(sys.executable), f"/usr/local/bin/{VERSION}", f"/usr/bin/{VERSION}"):
        try:
            subprocess.run([python, "-c", "import ctypes, sqlite3, ssl, venv"], check=True, cwd="/", **NOBODY)
        except (OSError, subprocess.CalledProcessError):
            continue
        return python
    pytest.skip(f"no {VERSION} here can be run by an ordinary user")


def link_or_copy(source, destination):
    try:
        os.link(source, destination)
    except OSError:
        shutil.copy(source, destination)


def pytest_as_an_ordinary_user(arguments, **options):
    python = reachable_python()
    with tempfile.TemporaryDirectory() as name:
        top = Path(name)
        top.chmod(0o755)
        subprocess.run([python, "-m", "venv", "--without-pip", top / "venv"], check=True)
        packages = top / "venv" / "lib" / VERSION / "site-packages"
        unneeded = shutil.ignore_patterns("*sayso*.pth", "mypy*", "pip*")
        shutil.copytree(
            sysconfig.get_path("purelib"), packages, ignore=unneeded, copy_function=link_or_copy, dirs_exist_ok=True
        )
        for package in (sayso, sayso_approvals, sayso_worker):
            if not (packages / package.__name__).exists():
                shutil.copytree(package.__path__[0], packages / package.__name__)
        command = top / "venv" / "bin" / "sayso"
        command.write_text(f"#!{command.with_name('python')}\nfrom sayso.cli import main\nmain()\n")
        command.chmod(0o755)
        link_or_copy(uv.find_uv_bin(), command.with_name("uv"))
        for folder in ("tests", "examples"):
            shutil.copytree(ROOT / folder, top / folder, ignore=shutil.ignore_patterns("approvals"))  # Pure rules.
        shutil.copy(ROOT / "pyproject.toml", top)
        (top / "home").mkdir()
        os.chown(top / "home", NOBODY["user"], NOBODY["group"])

        return subprocess.run(
            [command.with_name("python"), "-m", "pytest", "-p", "no:cacheprovider", *arguments],
            cwd=top,
            env={"HOME": str(top / "home"), "TMPDIR": str(top / "home"), "PATH": f"/usr/bin:/bin:{Path(python).parent}"}
            | {"HYPOTHESIS_STORAGE_DIRECTORY": str(top / "home" / "hypothesis")},
            **NOBODY | options,
        )
