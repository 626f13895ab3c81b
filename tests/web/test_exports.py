"""`sayso web FILE`."""

import json
import os
import subprocess
from urllib.request import urlopen

import pytest

from driving import COMMAND, events
from sayso.history.whereabouts import whereabouts
from sayso.ledger.rows import Filter
from sayso.session.exported import opened


@pytest.mark.parametrize("receipts_only", [False, True])
@pytest.mark.slow
def test_an_export_is_verified_shown_and_leaves_nothing_behind(scribe, records, sayso, tmp_path, receipts_only):
    session = scribe().save()
    session.chat("A private xylophone.")
    approval = session.approve(target := session.define())
    session.start(target, approval)
    session.journal.seal()
    records.export(session.id, file := tmp_path / "export", receipts_only=receipts_only)
    env = {"SAYSO_HOME": str(home := tmp_path / "other home")}

    command = [COMMAND, "web", file, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=os.environ | env) as process:
        try:
            address, _, view = process.stdout.readline().strip().partition("#")

            def api(path):
                with urlopen(f"{address.replace('?token=', '')}/api/{path}") as response:
                    return json.load(response)

            assert view == f"/s/{session.id}/extensions" and [each["id"] for each in api("sessions")] == [session.id]
            assert api("about")["export"]["receipts_only"] == receipts_only
            assert api("sessions")[0]["updated"] == events(session.path)[-1]["time"]
            verdict = api(f"sessions/{session.id}/verification")
            assert (verdict["ok"], verdict["standing"]) == (True, "no key here")
            revision = api(f"sessions/{session.id}/extensions/words/r1")
            assert (revision["status"], revision["approval"]["person"]) == ("running", "ada")
            window = api(f"event?citation={session.cite(approval)}")["window"]["events"]
            assert [each["type"] for each in window[-3:]] == ["extension/approved", "extension/started", "seal"]
            assert api("search?text=xylophone")["total"] == (0 if receipts_only else 1)
        finally:
            process.terminate()
    assert [path for path in home.rglob("*") if path.is_file()] == []

    assert "was signed by the key" in sayso.run("web", file, "--key", "0000", env=env, status=1).stderr
    file.write_bytes(file.read_bytes().replace(b'"ada"', b'"eve"'))
    assert "does not fit the hash chain" in sayso.run("web", file, env=env, status=1).stderr
    assert [path for path in home.rglob("*") if path.is_file()] == []


def test_an_opened_export_answers_for_a_hash_as_a_home_does(scribe, records, store, tmp_path):
    session = scribe().save()
    session.start(target := session.define(), session.approve(target))
    session.chat("Hello.")
    records.export(session.id, tmp_path / "export", receipts_only=True)
    with opened(store.home, tmp_path / "export") as export:
        [code] = whereabouts(export.audit(Filter(hash=target["hash"]))).found
    assert code.runs and [code] == whereabouts(records.audit(Filter(hash=target["hash"]))).found
