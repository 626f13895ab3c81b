import os
import signal
import subprocess
import sys
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest

from sayso.session.records import Records
from sayso.web import Viewer
from sayso_approvals import receipts as r
from sayso_approvals.errors import SaysoError
from sayso_approvals.permissions import Grants
from scribe import SOURCE
from stories import forge


def fetch(url, path, method="GET", **headers):
    """Send `path` exactly as written, with the token in place of TOKEN."""
    parts = urlsplit(url)
    connection = HTTPConnection(parts.netloc, timeout=60)
    connection.request(method, path.replace("TOKEN", parts.query.removeprefix("token=")), headers=headers)
    response = connection.getresponse()
    response.body = response.read()
    connection.close()
    return response


def test_every_path_needs_the_token(viewer):
    for path in ("/?token=TOKEN", "/TOKEN/app.js", "/TOKEN/api/sessions"):
        assert fetch(viewer.url, path).status == 200
        for wrong in ("", "guess", "%C3%A9", "TOKENx"):
            assert fetch(viewer.url, path.replace("TOKEN", wrong)).status == 403


def test_a_foreign_host_header_is_refused_even_with_the_token(viewer):
    hosts = {"localhost:9": 200, "127.0.0.1": 200, "other.example": 403, "127.0.0.1.other.example:80": 403, "": 403}
    assert {host: fetch(viewer.url, "/?token=TOKEN", Host=host).status for host in hosts} == hosts


def test_only_get_and_head_are_answered(viewer, scribe):
    session = scribe().save()
    for method in ("POST", "PUT", "PATCH", "DELETE", "OPTIONS"):
        assert fetch(viewer.url, "/TOKEN/api/sessions", method).status == 405
    for path in ("/?token=TOKEN", f"/TOKEN/api/sessions/{session.id}/live"):
        response = fetch(viewer.url, path, "HEAD")
        assert (response.status, response.body) == (200, b"")


@pytest.mark.parametrize("path", ["/?token=TOKEN", "/", "/TOKEN/api/search"])
def test_every_answer_has_a_strict_content_security_policy(viewer, path):
    policy = fetch(viewer.url, path).headers["content-security-policy"]
    assert policy.startswith("default-src 'none'; script-src 'self';")
    assert "unsafe" not in policy


def test_no_path_leads_out_of_the_assets_or_the_ledgers(viewer, scribe, store):
    session = scribe().save()
    (store.home.state / "outside.jsonl").write_bytes(session.path.read_bytes())
    assert fetch(viewer.url, f"/TOKEN/api/events?session={session.id}").status == 200
    paths = ("../server.py", "..%2fserver.py", "%2e%2e/guard.py", "api/sessions/..%2foutside", "api/sessions/../live")
    for path in (*paths, "api/events?session=../outside", "api/sessions/%00/verification"):
        assert fetch(viewer.url, f"/TOKEN/{path}").status == 404


def test_a_symlinked_ledger_is_not_read(api, scribe, tmp_path):
    session = scribe()
    session.chat("secret")
    session.save()
    paths = ("sessions", "search?text=secre", f"events?session={session.id}", f"event?citation={session.id}:2")
    assert all("secret" in str(api(path)) for path in paths)
    path = session.path
    path.symlink_to(path.rename(tmp_path / "moved"))
    assert not any("secret" in str(api(path)) for path in paths)
    assert "not a regular file" in api(f"sessions/{session.id}")["problem"]


def test_viewing_changes_no_ledger_and_makes_no_key(api, scribe, store):
    session = scribe().save()
    session.define()
    session.begin("unfinished")
    with session.path.open("ab") as file:
        file.write(b'{"type":"torn')
    before = session.path.read_bytes()
    assert api(f"sessions/{session.id}/verification")["unsealed"] == 4
    assert api(f"sessions/{session.id}/extensions/words/r1")["source"] == SOURCE
    store.home.key.unlink()
    assert api(f"sessions/{session.id}/verification")["key"] == session.journal.key.fingerprint
    assert (session.path.read_bytes(), store.home.key.exists()) == (before, False)


def test_pages_of_events_meet_without_a_gap(api, scribe):
    session = scribe()
    seqs = [session.chat(f"needle {number}")[0].seq for number in range(5)]
    session.save()

    def page(bounds):
        found = api(f"events?session={session.id}&text=needle&limit=2&{bounds}")
        return found["earlier"], [event["seq"] for event in found["events"]], found["later"]

    assert page("") == (True, seqs[3:], False)
    assert page(f"end={seqs[3]}") == page(f"start={seqs[1]}") == (True, seqs[1:3], True)
    assert page(f"end={seqs[1]}") == (False, seqs[:1], True)
    assert api(f"events?session={session.id}&turn=x")["code"] == "TOOL_INVALID_ARGUMENTS"


def test_a_removed_revision_keeps_its_source_diff_and_approved_paths(api, scribe):
    session = scribe().save()
    session.approve(session.define())
    second = session.define(source=SOURCE.replace("Count words.", "Count\u202e words."))
    session.approve(second, grants=Grants(read=("/as/approved",)))
    session.add(r.Removed(session=session.id, extension="words", actor="person"))
    found = api(f"sessions/{session.id}/extensions/words/r2")
    assert (found["status"], found["approval"]["person"]) == ("removed", "ada")
    assert '+"""Count<U+202E> words."""' in found["review"]["diff"]
    assert "Read /as/approved" in [power["text"] for power in found["review"]["powers"]]


def test_an_unsigned_approval_is_not_shown_as_one(api, scribe):
    session = scribe().save()
    forge(session, session.define())
    found = api(f"sessions/{session.id}/extensions/words/r1")
    assert (found["status"], found["approval"]) == ("pending", None)
    assert "bad signature" in api(f"sessions/{session.id}/verification")["message"]


def test_each_route_of_the_first_release_still_has_its_fields(api, scribe):
    session = scribe().save()
    approval = session.approve(session.define())
    session.chat("hello")
    own, cited = f"sessions/{session.id}", "citation session seq time type role surface turn extension"
    row, revision = f"{cited} text continues milliseconds usage code", api(f"{own}/extensions/words/r1?unknown=1")
    [extension] = api(f"{own}/extensions")
    answers = {
        "id ledger updated workspace created title parent problem": api("sessions")[0],
        "id workspace title turns problem events usage": api(own),
        "session ancestors descendants omitted": api(f"{own}/lineage"),
        "ok lines unsealed key": api(f"{own}/verification"),
        "hits total cursor damaged": api("search?text=hello"),
        f"{cited} snippet marks": api("search?text=hello")["hits"][0],
        f"{row} record": api(f"events?session={session.id}&messages=true")["events"][0],
        f"{row} record revision trace window": api(f"event?citation={session.cite(approval)}"),
        "revision status": extension["revisions"][0],
        "seq time type revision actor citation outcome": extension["receipts"][0],
        "hash status approval source review": revision,
        "seq citation outcome person via": revision["approval"],
    }
    assert [name for names, answer in answers.items() for name in names.split() if name not in answer] == []


def test_a_taken_port_is_named(viewer, store):
    with pytest.raises(SaysoError, match="already in use"):
        Viewer(Records(store.home), port=urlsplit(viewer.url).port)


def test_another_address_needs_allow_remote_and_ctrl_c_ends_a_live_stream(scribe, store):
    session = scribe().save()
    command = [sys.executable, "-c", "from sayso.cli import main; main()", "web", "--port", "0", "--host", "127.0.0.2"]
    options = {"env": os.environ | {"SAYSO_HOME": str(store.home.state)}, "text": True, "stderr": subprocess.PIPE}
    refused = subprocess.run(command, **options, timeout=60)
    assert refused.returncode == 2
    assert "--allow-remote" in refused.stderr
    with subprocess.Popen([*command, "--allow-remote"], stdout=subprocess.PIPE, **options) as server:
        try:
            url = urlsplit(server.stdout.readline().strip())
            connection = HTTPConnection(url.netloc, timeout=60)
            connection.request("GET", f"/{url.query.removeprefix('token=')}/api/sessions/{session.id}/live")
            assert connection.getresponse().readline().startswith(b"data: ")
            server.send_signal(signal.SIGINT)
            assert "Traceback" not in server.communicate(timeout=60)[1]
            assert server.returncode == 0
            connection.close()
        finally:
            server.kill()
