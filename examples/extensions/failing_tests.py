# /// script
# [tool.sayso]
# read = ["."]
# run = [".venv/bin/pytest"]
# timeout_seconds = 600
# memory_mib = 2048
# ///
"""Run the project's tests and report only what failed. They can read the workspace, and change nothing in it."""

import subprocess
from xml.etree import ElementTree

from sayso_worker import Context, tool


@tool
def failing_tests(ctx: Context, path: str = ".", matching: str = "") -> dict[str, object]:
    """Run pytest, and give the number of tests with the first twenty failures.

    Args:
        path: A folder, a file, or file::test.
        matching: Run only the tests that match, as with pytest's -k.
    """
    report = ctx.scratch / "report.xml"
    report.unlink(missing_ok=True)
    options = [f"--junitxml={report}", f"--override-ini=cache_dir={ctx.scratch}", "--tb=short", "-k", matching]
    done = subprocess.run([".venv/bin/pytest", *options, f"./{path}"], capture_output=True, text=True, errors="replace")
    cases = list(ElementTree.parse(report).iter("testcase")) if report.exists() else []
    failures = [
        {"test": f"{case.get('classname')}::{case.get('name')}", "why": (fault.text or "")[-1500:]}
        for case in cases
        for fault in case
        if fault.tag in ("failure", "error")
    ]
    if done.returncode and not failures:
        raise RuntimeError(f"pytest ended with status {done.returncode}: {(done.stdout + done.stderr)[-1500:]}")
    return {"tests": len(cases), "failed": len(failures), "failures": failures[:20]}
