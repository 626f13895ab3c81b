"""Run the real clients and the shell's network tests at every Landlock ABI, as root and as an ordinary user.

`python -m proof.every_kernel [ABI...]` starts pytest once for each user, with this module as its plugin.
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from sayso_worker import linux

TESTS = (
    "tests/gateway/test_clients.py",
    "tests/gateway/test_secrets.py::test_guarantee_4_a_secret_goes_only_where_it_was_declared_to",
    "tests/gateway/test_refusals.py::test_guarantee_4_udp_sends_nothing_and_every_way_to_try_is_reported",
    "tests/gateway/test_refusals.py::test_guarantee_4_every_other_kind_of_socket_is_refused_with_a_hint",
    "tests/extensions/test_sockets.py::test_guarantee_4_programs_have_the_endpoints_and_secrets_of_their_extension",
    "tests/coding/test_shell_network.py",
)


def pytest_addoption(parser):
    parser.addoption("--abis")


def pytest_generate_tests(metafunc):
    if "abi" not in metafunc.fixturenames:  # Such a test goes through them by itself.
        abis = [int(each) for each in metafunc.config.getoption("abis").split()]
        metafunc.parametrize("kernel", abis, indirect=True, ids="ABI {}".format)


@pytest.fixture(autouse=True)
def kernel(request, monkeypatch):
    """Every sandbox of the test takes this for the kernel's ABI."""
    if abi := getattr(request, "param", None):
        from sayso.disk.home import Home
        from sayso.sandbox import Sandbox

        monkeypatch.setattr(linux, "landlock_abi", lambda: abi)
        assert Sandbox(Home.locate(request.getfixturevalue("sayso_home"))).name == f"landlock-{abi}+seccomp"


def main():
    from ordinary_user import pytest_as_an_ordinary_user

    if os.geteuid():
        sys.exit("Run this as root, which can also be an ordinary user.")
    abis = " ".join(sys.argv[1:] or map(str, range(1, linux.landlock_abi() + 1)))
    arguments = ["-q", "--tb=short", "--show-capture=no", "-p", "proof.every_kernel", f"--abis={abis}", *TESTS]
    print("As an ordinary user", flush=True)
    status = pytest_as_an_ordinary_user(arguments).returncode
    print("As root", flush=True)
    sys.exit(subprocess.call([sys.executable, "-m", "pytest", *arguments], cwd=Path(__file__).parents[2]) or status)


if __name__ == "__main__":
    main()
