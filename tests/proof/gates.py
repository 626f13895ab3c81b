"""Remove each gate in turn from a copy of the project, and require that its test then fails. `make gates` runs this."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
SOURCES = ("host", "worker", "approvals")
SECONDS = 20
"""For one test, with its gate or without. A test that has lost a deadline fails only by hanging."""


class Gate(NamedTuple):
    """A check, the edit to one file that disables it, and the test that must notice."""

    name: str
    file: str
    old: str
    new: str
    test: str

    def removed_from(self, source):
        """`source` without the gate. Raises unless the edit fits exactly one place, and leaves valid Python."""
        if (count := source.count(self.old)) != 1:
            raise LookupError(f"the patch for {self.name} fits {count} places in {self.file}, not one")
        patched = source.replace(self.old, self.new)
        compile(patched, self.file, "exec")
        return patched


GATES = [
    Gate(
        "the hash check at approval",
        "approvals/sayso_approvals/lifecycle.py",
        "if revision.target.hash != target.hash:",
        "if False:",
        "extensions/test_guarantees.py::test_guarantee_2_an_approval_names_one_session_extension_revision_and_hash",
    ),
    Gate(
        "the hash check of stored source",
        "host/sayso/ledger/journal.py",
        "digest(source := stored.text.encode()) == target.hash",
        "(source := stored.text.encode())",
        "extensions/test_guarantees.py::test_guarantee_3_stored_source_that_changed_is_neither_reviewed_nor_approved",
    ),
    Gate(
        "the hash check at start",
        "host/sayso/workers/pool.py",
        "if (found := digest(plan.source)) != plan.target.hash:",
        "if False:",
        "workers/test_start.py::test_guarantee_3_one_changed_byte_starts_nothing",
    ),
    Gate(
        "the session check at approval",
        "approvals/sayso_approvals/lifecycle.py",
        "self._require_session(target.session)",
        "pass",
        "extensions/test_guarantees.py::test_guarantee_2_an_approval_names_one_session_extension_revision_and_hash",
    ),
    Gate(
        "the session check of every receipt",
        "approvals/sayso_approvals/lifecycle.py",
        "self._require_session(receipt.session)",
        "pass",
        "approvals/test_lifecycle.py::test_guarantee_2_no_receipt_of_another_session_is_taken",
    ),
    Gate(
        "the signature of an approval",
        "approvals/sayso_approvals/lifecycle.py",
        "not self.key.signed(approval_statement(receipt), receipt.signature)",
        "False",
        "approvals/test_lifecycle.py::test_guarantee_2_an_approval_needs_the_persons_signature",
    ),
    Gate(
        "the signature of a seal",
        "host/sayso/ledger/verify.py",
        "not state.key.signed(state.seal_statement(at.seq, at.chain), event.signature)",
        "False",
        "ledger/test_tampering.py::test_guarantee_9_a_rebuilt_chain_fails_at_the_next_seal",
    ),
    Gate(
        "the check of the signing key",
        "host/sayso/ledger/verify.py",
        "if self._trusted is not None and PublicKey(event.key).fingerprint not in self._trusted:",
        "if False:",
        "ledger/test_tampering.py::test_guarantee_9_a_ledger_signed_anew_by_another_key_is_refused",
    ),
    Gate(
        "the signature of an order from another terminal",
        "host/sayso/ledger/inbox.py",
        "self._key.signed(_statement(self._session, self._ticket, name, body), signature)",
        "True",
        "test_remote.py::test_forged_and_stale_orders_are_refused",
    ),
    Gate(
        "the signature of an export",
        "host/sayso/ledger/export.py",
        "if not signed or ",
        "if ",
        "ledger/test_audit.py::test_guarantee_9_a_changed_export_is_refused[cut and closed anew]",
    ),
    Gate(
        "the closing of the host's descriptors",
        "host/sayso/workers/process.py",
        "pass_fds=[socket_end.fileno()],",
        "close_fds=bool(socket_end.set_inheritable(True)),",
        "sandbox/test_host_boundary.py::test_the_host_enforces_its_rows[1]",
    ),
    Gate(
        "the manifest check",
        "host/sayso/workers/pool.py",
        "raise mismatch",
        "pass",
        "extensions/test_guarantees.py::test_guarantee_3_a_worker_that_registers_more_than_was_reviewed_does_not_start",
    ),
    Gate(
        "the deadline of a call",
        "host/sayso/workers/worker.py",
        "connection.end(failures.timeout(handler.name))",
        "None",
        "workers/test_faults.py::test_guarantee_5_the_deadline_kills[half a frame]",
    ),
    Gate(
        "the deadline of a start",
        "host/sayso/workers/pool.py",
        "connection.end(_too_slow(plan))",
        "None",
        "workers/test_start.py::test_guarantee_5_a_start_has_a_deadline",
    ),
    Gate(
        "the sync of an event",
        "host/sayso/ledger/storage.py",
        "_sync(self._ledger)",
        "pass",
        "ledger/test_storage.py::test_guarantee_8_whatever_is_shown_or_run_is_synced_first",
    ),
    Gate(
        "the sync before a seal is copied on resume",
        "host/sayso/ledger/store.py",
        "os.fsync(ledger)",
        "pass",
        "ledger/test_storage.py::test_the_anchor_never_leads_and_catches_up_on_resume",
    ),
    Gate(
        "the sync of a new ledger",
        "host/sayso/disk/files.py",
        "os.fsync(descriptor)",
        "pass",
        "ledger/test_storage.py::test_a_session_appears_whole_and_private_with_its_folder_synced",
    ),
]


def run_tests(copy, *tests):
    """Run tests against the copy's code, which comes before the installed package on the path."""
    environ = os.environ | {"PYTHONPATH": os.pathsep.join(str(copy / each) for each in SOURCES)}
    options = ["-qx", "-p", "no:cacheprovider", f"--timeout={SECONDS}", f"--basetemp={copy.parent / 'scratch'}"]
    # No bytecode is kept, because Python would take two edits of one size within a second for the same file.
    command = [sys.executable, "-B", "-m", "pytest", *options, *(f"tests/{test}" for test in tests)]
    return subprocess.run(command, cwd=copy, env=environ, capture_output=True, text=True)


def is_missed(gate, copy):
    """Whether the gate's test fails without it. An error in collecting or setting up the test does not count."""
    source = (path := copy / gate.file).read_text("utf-8")
    path.write_text(gate.removed_from(source), "utf-8")
    done = run_tests(copy, gate.test)
    path.write_text(source, "utf-8")
    return done.returncode == 1 and f"FAILED tests/{gate.test}" in done.stdout


def main():
    with tempfile.TemporaryDirectory(prefix="sayso-gates-") as folder:
        copy = Path(folder, "project")
        for each in (*SOURCES, "tests", "examples"):
            shutil.copytree(ROOT / each, copy / each, ignore=shutil.ignore_patterns("__pycache__"))
        shutil.copy(ROOT / "pyproject.toml", copy)
        if (intact := run_tests(copy, *(gate.test for gate in GATES))).returncode:
            sys.exit(f"{intact.stdout}{intact.stderr}The tests must pass with every gate in place.")
        unnoticed = 0
        for gate in GATES:
            missed = is_missed(gate, copy)
            unnoticed += not missed
            print(f"Without {gate.name}, {gate.test} {'fails' if missed else 'DOES NOT FAIL'}.", flush=True)
    print(f"{len(GATES) - unnoticed} of {len(GATES)} removals were noticed.")
    sys.exit(unnoticed > 0)


if __name__ == "__main__":
    main()
