"""Background jobs, in real sessions."""

import re
import sys
import uuid
from pathlib import Path

import psutil

import model_server
from driving import events, eventually, extension, install
from powers import failure, notices, outcomes, soon
from sayso.coding import jobs
from sayso.providers.scripted import call
from sayso.session.commands import execute
from sayso_approvals.errors import Code

PYTHON = Path(sys.executable).resolve()


def running(marker):
    return [each for each in psutil.process_iter(["cmdline"]) if marker in " ".join(each.info["cmdline"] or ())]


def job(line, **more):
    return call("bash", command=line, background=True, **more)


def until(name):
    return f"until [ -e {name} ]; do sleep 0.01; done"


def told(session):
    return [each.text for each in session.messages if getattr(each, "text", "").startswith("[sayso] These")]


async def test_a_server_stays_up_between_turns_and_is_reached_without_a_question(session, workspace, namespace):
    (workspace / "serve.py").write_text("""
import http.server, pathlib, signal, sys
signal.signal(signal.SIGTERM, lambda *_: sys.exit("tidied up"))
server = http.server.HTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler)
print("listening", flush=True)
pathlib.Path("new").write_text(str(server.server_port)); pathlib.Path("new").rename("port")
server.serve_forever()
""")
    [started] = await outcomes(session, job(f"{PYTHON} serve.py", timeout=0.001))
    assert started.code is None and "job j1" in started.text
    fetch = f"{until('port')}; exec 3<>/dev/tcp/127.0.0.1/$(cat port); printf 'GET / HTTP/1.0\\r\\n\\r\\n' >&3; cat <&3"
    looks = [call("job_output", id="j1", wait=0.1), call("job_output", id="j1")]
    page, first, second, last = await outcomes(session, call("bash", command=fetch), *looks, call("job_stop", id="j1"))
    assert "200 OK" in page.text
    assert first.text.startswith("listening\n") and second.text == "[Job j1 is still running.]"
    assert last.text == "tidied up\n[Job j1 has ended. Stopped with job_stop.]"
    assert not told(session)


async def test_the_model_hears_once_of_an_end_in_its_turn_or_with_the_next(session, model, workspace):
    session.subscribe(lambda update: "The job j1" in getattr(update, "message", "") and (workspace / "seen").touch())
    lines = [job(f"{until('one')}; exit 3"), job(f"{until('two')}; echo built"), job("exit 4")]
    await outcomes(
        session, *lines, call("job_output", id="j3", wait=60), call("bash", command=f"touch one; {until('seen')}")
    )
    assert re.search(r'- j1 "until .*": Exit status 3\.', model.request.messages[-1].text)
    (workspace / "two").touch()
    await soon(lambda: any("The job j2" in each for each in notices(session)))
    [result] = await outcomes(session, call("job_output", id="j2"))
    assert result.text == "built\n[Job j2 has ended. Exit status 0.]"
    assert [re.findall(r"- (j\d)", each) for each in told(session)][-1] == ["j2"]
    assert [len(re.findall(f"- {id} ", "".join(told(session)))) for id in ("j1", "j2")] == [1, 1]


async def test_long_output_is_bounded_masked_and_kept_only_once_it_is_read(open_session):
    session = await open_session({"api_key": "sk-0123456789"})
    both = [job("echo sk-0123456789; seq 100000"), job("seq 100000; touch done")]
    *_, result, _ = await outcomes(
        session, *both, call("job_output", id="j1", wait=60), call("bash", command=until("done"))
    )
    assert len(result.text) < 50_000 and result.text.endswith("100000\n[Job j1 has ended. Exit status 0.]")
    saved = Path(re.search(r"All of it is in (.*)]", result.text)[1])
    assert saved.read_text().startswith("[masked]\n1\n")
    await session.close()
    assert list(saved.parent.iterdir()) == [saved]


async def test_the_person_lists_reads_and_stops_jobs(session, workspace, monkeypatch):
    monkeypatch.setattr(jobs, "GRACE_SECONDS", 0.05)
    monkeypatch.setattr(jobs, "MOST_RUNNING", 1)
    marker = uuid.uuid4().hex
    assert (await execute(session, "/jobs")).message == "There are no jobs."
    line = f"trap '' TERM; printf 'up\\033[2J\\n'; sleep 500; : {marker}"
    _, refused, unknown = await outcomes(session, job(line), job("true"), call("job_stop", id="j9"))
    assert (refused.code, unknown.code) == (Code.LIMIT_EXCEEDED, Code.USAGE) and "j1" in unknown.text
    assert (await execute(session, "/jobs")).message == f"j1  Running.  {line}"
    await soon(lambda: session._jobs.latest("j1"))
    assert re.fullmatch(r"up[^\x1b]+2J", (await execute(session, "/jobs j1")).message)
    assert (await failure(execute(session, "/jobs stop"))).code is Code.USAGE
    await execute(session, "/jobs stop 1")
    assert not running(marker)
    await outcomes(session, call("job_output", id="j1"))
    assert "Stopped by the person" in told(session)[0]


async def test_a_job_that_cannot_start_is_a_failed_call(open_session, sayso_home, workspace, namespace):
    (sayso_home / "config.toml").write_text('[shell]\nhide = [".env"]')
    (workspace / ".env").write_text("hunter2")
    session = await open_session()
    started, output = await outcomes(session, job("cat .env"), call("job_output", id="j1", wait=60))
    assert (started.code, output.code) == ((None, None) if namespace else (Code.SANDBOX_UNAVAILABLE, Code.USAGE))
    assert "hidden by the person" in output.text if namespace else not events(session.ledger, "job/started")


async def test_jobs_end_with_the_session_and_a_resume_says_so_even_after_a_compaction(open_session, model):
    session, marker = await open_session(), uuid.uuid4().hex
    await outcomes(session, job(f"touch up; sleep 500; : {marker}"), call("bash", command=until("up")))
    for _ in range(3):
        await outcomes(session, call("bash", command="seq 9000"))
    model.lines += ["A summary."]
    assert await session.compact()
    forked = await open_session(resume=await session.fork())
    assert running(marker) and "were lost" in notices(forked)[-1]
    await session.close()
    assert not running(marker)
    resumed = await open_session(resume=session.id)
    assert 'were lost, and are not running: j1 "touch up' in notices(resumed)[-1]
    old, new = await outcomes(resumed, call("job_output", id="j1"), job("true"))
    assert "earlier run" in old.text and "job j2" in new.text and "when the session was closed" in told(resumed)[0]


def test_guarantee_5_no_job_outlives_a_killed_host(sayso, server, workspace):
    marker = uuid.uuid4().hex
    line = f"trap '' TERM HUP; setsid bash -c 'touch up; sleep 500; : {marker}' & wait"
    server.add(model_server.call("bash", command=line, background=True), "Started.", "Noted.")
    script = sayso.script(server=server)
    script.ok("Go.")
    eventually((workspace / "up").exists)
    script.process.kill()
    eventually(lambda: not running(marker))
    resumed = sayso.script("--resume", script.id, server=server)
    assert resumed.ok("/jobs")[0]["ending"].startswith("Lost")
    assert any("were lost" in each["message"] for each in resumed.of_type("notice"))
    resumed.ok("Go on.")
    assert "j1" in events(script.ledger, "message/briefing")[0]["text"]
    assert resumed.close() == 0
    sayso.run("audit", "verify", script.id)


async def test_whoever_had_the_name_of_a_job_tool_keeps_it(open_session):
    def job_output():
        """The embedding program's."""
        return "own"

    session = await open_session(tools=[job_output])
    await install(session, "cron", extension("@tool\ndef job_stop():\n    return 'theirs'"))
    assert "job_stop is now the tool of cron r1. sayso's own is called bash_job_stop." in notices(session)
    calls = [job("sleep 500"), call("job_output"), call("job_stop"), call("bash_job_stop", id="j1")]
    _, own, theirs, stopped = await outcomes(session, *calls)
    assert (own.text, theirs.text) == ("own", "theirs") and "has ended" in stopped.text
    await session.extensions.stop("cron")
    assert [each.name for each in session.tools if "job" in each.name] == ["bash_job_output", "job_stop", "job_output"]
