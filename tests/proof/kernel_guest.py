"""What `kernels` runs inside each guest, as an ordinary user. It is also the plugin that trims its tests."""

import json
import os
import subprocess
from pathlib import Path

from sayso_worker import linux

PASSED = "Everything passed in this guest."
USER = {"user": 1000, "group": 1000, "extra_groups": []}
STEPS = ("doctor", "demo", "tests")
TESTS = (
    "tests/sandbox/test_boundary.py",
    "tests/sandbox/test_process_calls.py",
    "tests/sandbox/test_workers.py::test_ordinary_standard_library_code_works",
    "tests/sandbox/test_programs.py::test_a_program_can_signal_its_own_but_not_its_supervisor",
    "tests/sandbox/test_programs.py::test_modes_and_times_change_inside_write_grants_however_the_file_is_named",
    "tests/sandbox/test_programs.py::test_everyday_tools_work",
    "tests/gateway/test_clients.py::test_an_http_client_works_plain_through_tls_and_with_a_secret[requests]",
    "tests/gateway/test_clients.py::test_guarantee_4_sockets_reach_what_is_declared_and_nothing_else_at_every_abi",
    "tests/gateway/test_clients.py::test_ipv6_and_the_names_of_ports",
    "tests/coding/test_shell_network.py::test_guarantee_4_a_command_reaches_its_own_server_and_not_the_persons",
    "tests/coding/test_shell_network.py::test_multiprocessing_has_its_manager_and_its_fork_server",
    "tests/proof/kernel_9p.py",
)
PYTEST = "pytest -v --tb=short --color=no -p no:cacheprovider -p asyncio -p timeout -p xdist -p proof.kernel_guest"


def pytest_collection_modifyitems(config, items):
    """Emulation is slow, so leave out the imitations of older kernels, and the tests of a doctor that has just run."""
    others = [item for item in items if "test_the_doctor_" in item.name or _imitates(item)]
    config.hook.pytest_deselected(items=others)
    items[:] = [item for item in items if item not in others]


def _imitates(item):
    abi = item.callspec.params.get("abi") if hasattr(item, "callspec") else None
    # Under the first ABI the supervisor answers for moves and signals, whose numbers differ between processors.
    needed = abi == 1 and item.originalname.startswith(("test_guarantee_4_files_move", "test_a_program_can_signal"))
    return abi not in (None, linux.landlock_abi()) and not needed


def run(*command, **options):
    print(f"\n$ {' '.join(command[:3])}", flush=True)
    environ = os.environ | {"HOME": "/home/user", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "TERM": "dumb"}
    return subprocess.run(command, env=environ, stdin=subprocess.DEVNULL, **USER, **options)


def doctor():
    """It exits with 0 even if sockets or mounts do not work. On these kernels they must."""
    done = run("sayso", "doctor", "--json", stdout=subprocess.PIPE, cwd="/home/user")
    abilities = [json.loads(line) for line in done.stdout.splitlines()[:3]]
    for each in abilities:
        print(f"{each['name']:8} {each['detail']}")
    return done.returncode == 0 and [each["enforced"] for each in abilities] == [True] * 3


def demo():
    """It fails unless all that it shows has happened."""
    done = run("sayso", "demo", stdout=subprocess.PIPE, text=True, cwd="/home/user")
    print(done.stdout if done.returncode else "It ran to its end.")
    return done.returncode == 0


def main():
    system = os.uname()
    print(f"\nLinux {system.release} ({system.version}) on {system.machine}, Landlock ABI {linux.landlock_abi()}")
    chosen, results = Path("/project/arguments").read_text().splitlines(), {}
    if "doctor" in chosen:
        results["doctor"] = doctor()
    if "demo" in chosen:
        results["demo"] = demo()
    if tests := [*(TESTS if "tests" in chosen else ()), *(each for each in chosen if each not in STEPS)]:
        results["tests"] = run("python", "-m", *PYTEST.split(), *tests).returncode == 0
    print(*(f"{'ok' if passed else 'FAILED'}: {step}" for step, passed in results.items()), sep="\n")
    if results and all(results.values()):
        print(PASSED)


if __name__ == "__main__":
    main()
