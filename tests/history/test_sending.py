"""`sayso audit send`, against receivers on loopback that decode the real protobuf."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from click.testing import CliRunner
from opentelemetry.proto.collector.logs.v1 import logs_service_pb2 as otlp
from opentelemetry.proto.collector.logs.v1 import logs_service_pb2_grpc as otlp_grpc

from driving import COMMAND, events, eventually
from history.receiver import Receiver
from ledger.forging import files_of, split
from sayso.cli import main
from sayso.history.sending import BATCH
from sayso.ledger import events as e
from sayso_approvals import receipts as r


@pytest.fixture
def down(monkeypatch):
    for name in [name for name in os.environ if name.startswith("OTEL_") or name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with Receiver() as receiver:
        yield receiver
        if receiver.started:
            receiver.shutdown()


@pytest.fixture
def receiver(down):
    return down.start()


def audit(*arguments, status=0, **variables):
    env = {f"OTEL_{name}": value for name, value in variables.items()}
    done = CliRunner().invoke(main, ["audit", *arguments], env=env, catch_exceptions=False)
    assert done.exit_code == status, done.output
    return done.output


@pytest.fixture
def busy(scribe):
    session = scribe().save()
    session.named = session.define()
    session.start(session.named, session.approve(session.named))
    session.begin("A CANARY.")
    session.add(e.PowerUsed(extension="words", revision="r1", power="http", detail="GET https://a.example/CANARY"))
    session.add(r.Failed(**session.named, actor="host", code="EXTENSION_WORKER_CRASHED", message="CANARY"))
    session.reply("CANARY!")
    session.end()
    return session


def due(session):
    """The seqs that a collector is owed."""
    lines = events(session.path)[: session.journal.state.sealed + 1]
    return [line["seq"] for line in lines if line["type"].startswith(("session", "seal", "extension/", "broker/"))]


def test_receipts_and_seals_arrive_once_and_the_conversation_never(busy, receiver, store):
    assert "Sent 8 records of 1 session" in audit("send", "--otlp", receiver.url)
    [(path, _, body)] = receiver.requests
    assert path == "/v1/logs" and b"CANARY" not in body and b"count_words" not in body
    assert receiver.seqs(busy) == due(busy) and len({each["log.record.uid"] for each in receiver.records}) == 8
    [used] = [each for each in receiver.records if each["name"] == "sayso.broker.used"]
    assert (used["body"]["detail"], used["sayso.hash"]) == ("https://a.example", busy.named["hash"])
    assert (used["service.name"], used["sayso.key"]) == ("sayso", store.signer.public.fingerprint) and used["at"]

    busy.define("unsealed")
    assert "Nothing new" in audit("send", "--otlp", f"{receiver.url}/v1/logs")
    busy.journal.seal()
    audit("send", "--otlp", f"{receiver.url}/")
    assert receiver.seqs(busy) == due(busy)


def test_the_standard_variables_are_honoured(busy, receiver):
    variables = {"EXPORTER_OTLP_HEADERS": "authorization=Bearer%20token", "EXPORTER_OTLP_COMPRESSION": "gzip"}
    variables |= {"RESOURCE_ATTRIBUTES": "team=blue", "SERVICE_NAME": "laptops"}
    audit("send", EXPORTER_OTLP_ENDPOINT=f"{receiver.url}/base", **variables)
    audit("send", EXPORTER_OTLP_ENDPOINT=f"{receiver.url}/base", EXPORTER_OTLP_LOGS_ENDPOINT=f"{receiver.url}/exact")
    audit("send", "--otlp", f"{receiver.url}/flag", EXPORTER_OTLP_LOGS_ENDPOINT=f"{receiver.url}/exact")
    assert [path for path, _, _ in receiver.requests] == ["/base/v1/logs", "/exact", "/flag/v1/logs"]
    headers, record = receiver.requests[0][1], receiver.records[0]
    assert (headers["authorization"], headers["content-encoding"]) == ("Bearer token", "gzip")
    assert (record["team"], record["service.name"]) == ("blue", "laptops")


def test_grpc_is_spoken_on_request(busy, down):
    server = grpc.server(ThreadPoolExecutor(1))
    otlp_grpc.add_LogsServiceServicer_to_server(down, server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        audit("send", "--otlp", f"http://127.0.0.1:{port}", EXPORTER_OTLP_PROTOCOL="grpc")
    finally:
        server.stop(0).wait()
    assert down.seqs(busy) == due(busy)


def test_a_missing_or_wrong_collector_is_refused_before_anything_is_sent(down):
    """This home has no session, so nothing could go out even if the refusal failed."""
    assert "no collector is named" in audit("send", status=2)
    assert "no collector is named" in audit("send", "--otlp", "", status=2, EXPORTER_OTLP_ENDPOINT=down.url)
    for wrong in (down.url.removeprefix("http://"), "http://", "http://127.0.0.1:port", f"{down.url}/a b"):
        assert "not an http or https URL" in audit("send", "--otlp", wrong, status=2)
    assert "http/protobuf or grpc" in audit("send", "--otlp", down.url, status=2, EXPORTER_OTLP_PROTOCOL="http/json")


def test_without_the_extra_the_error_names_it(sayso, down, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['opentelemetry.sdk'] = None")
    done = sayso.run("audit", "send", "--otlp", down.url, env={"PYTHONPATH": str(tmp_path)}, status=2)
    assert "[otlp]" in done.stderr


def test_nothing_is_lost_while_the_collector_is_down_or_refuses(busy, down):
    secret = down.url.replace("//", "//ada:hunter2@")
    said = audit("send", "--otlp", secret, status=1, EXPORTER_OTLP_TIMEOUT="0.2")
    assert "Connection refused" in said and down.url in said and "hunter2" not in said
    partly = otlp.ExportLogsServiceResponse(partial_success={"rejected_log_records": 2, "error_message": "too old"})
    down.start()
    for answer, cause in (
        ((401, "text/plain", b""), "401"),
        ((302, "text/plain", b""), "302"),
        ((200, "text/html", b"<p>Sign in"), "a web page"),
        ((200, "application/x-protobuf", partly.SerializeToString()), "rejected 2 of them: too old"),
    ):
        down.answers.append(answer)
        assert cause in audit("send", "--otlp", down.url, status=1)
    audit("send", "--otlp", down.url)
    assert down.seqs(busy) == due(busy)


def test_guarantee_8_a_kill_in_mid_send_loses_nothing_and_repeats_have_the_same_ids(busy, receiver):
    for _ in range(BATCH * 2):
        busy.add(r.Denied(**busy.named, actor="host", code="EXTENSION_PERMISSION_DENIED", message="No."))
    busy.journal.seal()

    def take_and_kill(request):
        receiver.Export(request)
        process.kill()

    receiver.answers += [None, take_and_kill]
    with subprocess.Popen([COMMAND, "audit", "send", "--otlp", receiver.url]) as process:
        assert process.wait() == -9
    audit("send", "--otlp", receiver.url)
    assert len(receiver.records) == len(due(busy)) + BATCH
    assert [each["sayso.seq"] for each in {each["log.record.uid"]: each for each in receiver.records}.values()] == due(
        busy
    )


@pytest.mark.slow
def test_follow_outlasts_a_failure_and_sends_new_sessions(busy, receiver, scribe):
    receiver.answers.append((500, "text/plain", b""))
    with subprocess.Popen([COMMAND, "audit", "send", "--otlp", receiver.url, "--follow"]) as process:
        try:
            eventually(lambda: receiver.seqs(busy))
            later = scribe().save()
            busy.chat("More.")
            eventually(lambda: (receiver.seqs(busy), receiver.seqs(later)) == (due(busy), due(later)))
        finally:
            process.kill()


def test_guarantee_9_a_seal_at_the_collector_shows_a_ledger_that_was_wound_back(busy, receiver, store, tmp_path):
    busy.ledger = busy.path
    earlier = files_of(busy)
    busy.add(r.Stopped(**busy.named, actor="person"))
    busy.journal.seal()
    audit("send", "--otlp", receiver.url)
    seal = max((each for each in receiver.records if each["sayso.type"] == "seal"), key=lambda each: each["sayso.seq"])
    insisting = ("--seal", seal["body"]["signature"], "--key", seal["sayso.key"])
    audit("export", busy.id, "--receipts-only", "-o", file := str(tmp_path / "receipts"))
    assert all("It holds the seal" in audit("verify", subject, *insisting) for subject in (busy.id, file))

    busy.journal.close()
    for path, data in earlier.items():
        path.write_bytes(data)
    assert "ok: session" in audit("verify", busy.id)
    assert "wound back" in audit("verify", busy.id, *insisting, status=1)
    busy.journal, _ = store.resume(busy.id)
    busy.chat("Another history, and a longer one.")
    assert "wound back" in audit("verify", busy.id, *insisting, status=1)
    assert "wound back" in audit("send", "--otlp", receiver.url, status=1)
    assert receiver.seqs(busy)[-len(due(busy)) :] == due(busy)


def test_guarantee_9_a_damaged_ledger_is_named_and_the_others_are_sent(busy, receiver, scribe):
    intact = scribe().save()
    busy.path.write_bytes(b"".join(split(busy.path.read_bytes())[:-1]))
    assert f"session {busy.id}: line" in audit("send", "--otlp", receiver.url, status=1)
    assert (receiver.seqs(busy), receiver.seqs(intact)) == ([], due(intact))
