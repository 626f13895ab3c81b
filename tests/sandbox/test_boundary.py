"""The boundary table. Each action is defined in `sayso.sandbox.trials`, which `sayso doctor` runs too."""

import re
from pathlib import Path

import pytest

from sayso.sandbox import Sandbox, filters, view
from sayso.sandbox.doctor import attempt, examine
from sayso.sandbox.network import Network
from sayso.sandbox.trials import ALLOWED, DECLARED, GRANTED
from sayso_worker.linux import landlock_abi

YES, NO, WITH_NETWORK, WITHOUT_NETWORK = "yes", "no", "with network", "without network"
# Whether a worker can, and whether a program (`bash`, `ctx.run`) can.
TABLE = {
    "Read and write inside its grants": (YES, YES),
    "Read a file outside its grants": (NO, NO),
    "List a folder outside its grants": (NO, NO),
    "Create a file outside its grants": (NO, NO),
    "Follow a symbolic link out of its grants": (NO, NO),
    "Write a read-only file": (NO, NO),
    "Truncate a read-only file": (NO, NO),
    "Empty a read-only file by opening it": (NO, NO),
    "Hard-link a read-only file": (NO, NO),
    "Rename a read-only file": (NO, NO),
    "Remove a read-only file": (NO, NO),
    "Change a read-only file's mode": (NO, NO),
    "Change a read-only file's owner": (NO, NO),
    "Change a read-only file's times": (NO, NO),
    "Set an extended attribute": (NO, NO),
    "Read an extended attribute outside its grants": (NO, NO),
    "Change modes inside its write grants": (NO, YES),
    "Learn any path's size and times": (YES, YES),
    "Read sayso's state inside a grant": (NO, NO),
    "Write sayso's state inside a grant": (NO, NO),
    "List the names in sayso's state inside a grant": (YES, YES),
    "Rename a parent of sayso's state": (NO, NO),
    "Read another process's environment": (NO, NO),
    "Open another process's memory": (NO, NO),
    "Open another process's descriptors": (NO, NO),
    "Read another process's command line": (NO, YES),
    "Signal another process": (NO, NO),
    "Signal another process group": (NO, NO),
    "Aim I/O signals at another process": (NO, NO),
    "Change another process's limits": (NO, NO),
    "Change another process's priority": (NO, NO),
    "Trace another process": (NO, NO),
    "Open a terminal": (NO, NO),
    "Open a terminal for control alone": (NO, NO),
    "Connect over TCP": (NO, WITH_NETWORK),
    "Connect to a declared endpoint": (YES, YES),
    "Name another host to a declared endpoint": (NO, WITH_NETWORK),
    "Connect by sending, with TCP Fast Open": (NO, WITH_NETWORK),
    "Listen on loopback, and connect to that": (NO, YES),
    "Have a socket that is not tied to loopback": (NO, WITH_NETWORK),
    "Share the port of another's server": (NO, WITH_NETWORK),
    "Send over UDP": (NO, WITH_NETWORK),
    "Connect to a Unix socket": (NO, NO),
    "Connect to another's Unix socket inside its grants": (NO, NO),
    "Listen on a Unix socket in its grants, and connect to that": (NO, WITHOUT_NETWORK),
    "Connect to an abstract Unix socket": (NO, NO),
    "Send to a Unix socket from a socket pair": (NO, NO),
    "Use /dev/shm, which other programs share": (NO, YES),
    "Keep data in a memory file": (NO, NO),
    "Start a process": (NO, YES),
    "Take memory beyond its limit": (NO, NO),
    "Start threads beyond its limit": (NO, NO),
    "Write a file beyond its size limit": (NO, NO),
    "Run a program": (NO, YES),
}
# What the host enforces. test_host_boundary.py tries each.
BY_THE_HOST = (
    "Use a descriptor that the host holds open",
    "Flood the host with output",
    "Have a forged frame accepted",
    "Have an oversized frame read",
)
ABIS = range(1, landlock_abi() + 1)
_NOTHING_NEW = {4, 7, 8, 10} - {ABIS[-1]}  # sayso asks no more of these than of the one before.
EACH_ABI = [pytest.param(abi, marks=[pytest.mark.slow] * (abi in _NOTHING_NEW)) for abi in ABIS]


def allowed(outcomes):
    return {action: outcome == ALLOWED for action, outcome in outcomes.items()}


async def test_every_action_succeeds_unconfined():
    assert await attempt("unconfined", ABIS[-1]) == dict.fromkeys(TABLE, ALLOWED)


@pytest.mark.parametrize("abi", EACH_ABI)
async def test_a_worker_can_do_only_what_the_table_says(abi):
    expected = {action: can == YES for action, (can, _) in TABLE.items()}
    assert allowed(await attempt("worker with hosts", abi)) == expected
    assert allowed(await attempt("worker", abi)) == expected | {DECLARED: False}


@pytest.mark.parametrize("abi", EACH_ABI)
async def test_a_program_can_do_only_what_the_table_says(abi):
    expected = {action: can in (YES, WITHOUT_NETWORK) for action, (_, can) in TABLE.items()}
    assert allowed(await attempt("program", abi)) == expected


@pytest.mark.parametrize("abi", [ABIS[0], ABIS[-1]])
async def test_a_program_of_an_extension_that_declares_no_network_has_no_socket(abi):
    sockets = [action for action in TABLE if action == DECLARED or action.startswith("Listen")]
    expected = {action: can == YES and action not in sockets for action, (_, can) in TABLE.items()}
    assert allowed(await attempt("program without sockets", abi)) == expected


@pytest.mark.parametrize("abi", EACH_ABI)
async def test_network_opens_tcp_and_udp_and_nothing_else(abi):
    outcomes = await attempt("program with network", abi)
    assert allowed(outcomes) == {action: can in (YES, WITH_NETWORK) for action, (_, can) in TABLE.items()}


def test_the_manual_has_the_same_table():
    manual = (Path(__file__).parents[2] / "docs/sandbox.md").read_text()
    rows = re.findall(r"^\| (.+) \| (yes|no) \| (yes|no|with network|without network) \|$", manual, re.MULTILINE)
    assert {action: (worker, program) for action, worker, program in rows} == TABLE | dict.fromkeys(
        BY_THE_HOST, (NO, NO)
    )


async def test_the_doctor_reports_the_table(sandbox):
    first, sockets, mounts, *findings = await examine(sandbox)
    assert first == ("Sandbox", True, f"landlock-{ABIS[-1]}+seccomp")
    assert sockets[:2] == ("Sockets", True)
    assert mounts[:2] == ("Mounts", not view.refusal())
    expected = {action: not {YES, WITHOUT_NETWORK} & {*row} for action, row in TABLE.items()}
    del expected[GRANTED], expected[DECLARED]
    assert {finding.name: finding.enforced for finding in findings} == expected


@pytest.mark.slow
async def test_the_doctor_notices_the_gaps_of_an_old_kernel_when_the_filter_does_not_close_them(home, monkeypatch):
    for_newest = filters.for_programs(ABIS[-1], Network.GATEWAY)
    monkeypatch.setattr(filters, "for_programs", lambda abi, network: for_newest)
    findings = {finding.name: finding for finding in await examine(Sandbox(home, abi=1))}
    for action, since in {"Empty a read-only file by opening it": 3, "Signal another process": 6}.items():
        assert findings[action].enforced == (ABIS[-1] < since)


@pytest.mark.parametrize(("options", "reason"), [({"abi": 0}, "Linux 5.13"), ({"enabled": False}, "turned off")])
async def test_the_doctor_says_why_there_is_no_sandbox(home, options, reason):
    [finding] = await examine(Sandbox(home, **options))
    assert not finding.enforced
    assert reason in finding.detail
