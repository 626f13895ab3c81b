"""The review at a real terminal: what it shows, what each word does, and what can never answer it."""

import json
import threading
import time

import pytest

from driving import extension
from model_server import call
from sayso_approvals.revision import digest
from wheels import build_wheel, local_index

COUNTER = """
@tool
def count(path: str) -> int:
    "Count the words of a file."
    with open(path) as file:
        return len(file.read().split())
"""


def define(source, id="words"):
    return [call("extension_define", id=id, source=source), "Please review it."]


def told(server, request=-1):
    return json.dumps(server.requests[request]["messages"][1:])


def test_one_word_approves_and_runs_and_the_model_finishes_its_task(terminal, server, workspace, recorded):
    (workspace / "poem.txt").write_text("one two three")
    first = extension(COUNTER, read=["poem.txt"])
    second = extension(COUNTER + "# changed\n", read=["poem.txt"], network=["api.example.com"])
    server.add(
        *define(first), call("count", path="poem.txt"), lambda body: f"It has {body['messages'][-1]['content']}."
    )
    screen = terminal(server=server)
    screen.send("How many words has the poem?")

    screen.asked("words r1")
    for words in ("REVIEW words r1", "For a test.", "count(path: string)", "return len(file.read().split())"):
        screen.see(words)
    assert any(line.endswith(f" {digest(first.encode())}") for line in screen.lines)
    assert recorded("extension/approved", "extension/started") == []
    screen.answer("words r1", "run")
    screen.see("It has 3.")
    screen.see("1 extension")
    assert [each["hash"] for each in recorded("extension/approved")] == [digest(first.encode())]

    server.add(*define(second), "I will do without.")
    screen.idle()
    screen.send("Publish it.")
    screen.asked("words r2")
    update = screen.text.partition("REVIEW words r2")[2]
    assert update.index("NEW Send requests to https://api.example.com") < update.index("• Read")
    assert "It reads files and reaches the network" in update
    assert "+ # changed" in update
    assert "def count" not in update
    screen.type("\x0f")
    screen.see("def count(path: str) -> int:", times=2)
    screen.answer("words r2", "reject no network, please")
    screen.see("I will do without.")
    assert "words r2 rejected: no network, please" in told(server)
    assert len(recorded("extension/approved")) == 1

    failing = extension("def test_sums():\n    assert 1 + 1 == 3\n")
    server.add(*define(failing, "sums"), "I will mend it.")
    screen.idle()
    screen.send("Add a check.")
    screen.answer("sums r1", "run")
    screen.see("I will mend it.")
    assert "EXTENSION_CHECK_FAILED" in told(server)
    screen.quit()


def test_typed_ahead_input_never_answers(terminal, server, recorded):
    ended = threading.Event()
    source = extension(COUNTER)
    server.add(define(source)[0], lambda body: ended.wait(60) and "Please review it.", "Noted.", "Noted.")
    screen = terminal(server=server)
    screen.send("Write a tool.")
    screen.until(lambda: len(server.requests) == 2)
    screen.type("y\rrun\rru")  # Two messages, and half of a third.
    screen.see("steering: run")
    ended.set()

    screen.see("REVIEW words r1")
    for key in "n\rrun\rrun\r":  # Still typing, and for longer than a question waits for someone who is not.
        screen.type(key)
        time.sleep(0.1)
    screen.asked("words r1")
    for line in ("", "y", "yes"):
        screen.send(line)
    screen.see("That is no answer.")
    screen.paste("run")
    screen.see("A paste cannot begin an answer.")
    screen.send("")
    screen.send("run the tests")
    screen.until(lambda: "That is no answer." in screen.text and screen.cursor_line.endswith("run the tests"))
    screen.type("\x15later\rrun\r")
    screen.see("words r1 can wait")
    screen.see("1 waiting: /review")
    assert recorded("extension/approved", "extension/rejected") == []
    assert screen.text.count("\n  run") == 3, "what was typed is kept as a draft"

    server.add("Thank you.")
    screen.type("\x03/review\r")
    screen.answer("words r1", "run")
    screen.until(lambda: recorded("extension/started"))
    screen.quit()


@pytest.mark.slow
def test_a_file_is_reviewed_at_the_start_and_what_is_kept_takes_one_question(terminal, workspace, sayso_home):
    for name in ("one", "two"):
        (workspace / f"{name}.py").write_text(extension(f"@tool\ndef {name}() -> str:\n    'Say.'\n    return 'said'"))
    first = terminal("--extension", "one.py", "--extension", "two.py")
    first.send("run")  # This waits in the terminal before sayso has begun.
    first.answer("one r1", "approve")
    first.see("Start it with: /extension run one r1")
    first.answer("two r1", "run")
    first.see("two r1 started")
    assert "one r1 started" not in first.text
    first.type("/extension keep one\r/extension keep two\r")
    first.quit()

    second = terminal(columns=120)
    second.answer("kept extensions", "run")
    second.type("/extension call one\r/extension call two\r")
    second.see("said", times=2)
    assert second.text.count("┏") == 1
    second.quit()


@pytest.mark.slow
def test_packages_are_listed_before_they_can_be_approved(terminal, workspace, tmp_path, recorded):
    build_wheel(tmp_path / "index", "leaf", "1.5")
    (workspace / "tree.py").write_text('# /// script\n# dependencies = ["leaf"]\n# ///\nimport leaf\n')
    screen = terminal("--extension", "tree.py", env=local_index(tmp_path / "index"))
    screen.asked("tree r1")
    screen.send("run")
    screen.see("That is no answer. Type resolve, reject or later")
    screen.send("resolve")
    screen.see("Import the package leaf==1.5")
    screen.answer("tree r1", "run")
    screen.see("tree r1 started")
    assert recorded("extension/approved")[0]["lock"]
    screen.quit()


@pytest.mark.slow
def test_a_decision_in_another_terminal_withdraws_the_question(terminal, workspace, recorded):
    for name in ("one", "two"):
        (workspace / f"{name}.py").write_text(extension(f"# {name}"))
    session = terminal("--extension", "one.py", "--extension", "two.py")
    session.asked("one r1")

    other = terminal("review")
    other.send("run")
    other.asked("one r1")
    assert recorded("extension/approved") == []
    other.answer("one r1", "run")
    other.see("one r1 is approved and running.")
    other.asked("two r1")
    other.type("\x03")
    assert other.end() == 130

    session.see("one r1 was decided in another terminal.")
    session.see("one r1 started")
    session.answer("two r1", "/quit")
    assert session.end() == 0
    assert [(each["extension"], each["via"]) for each in recorded("extension/approved")] == [
        ("one", "another terminal")
    ]

    closed = terminal("review")
    closed.asked("two r1")
    closed.see("The session is closed, so it cannot run.")
    closed.send("run")
    closed.see("That is no answer.")
    closed.send("approve")
    assert closed.end() == 0
    closed.see("sayso --resume")
    assert [each["extension"] for each in recorded("extension/approved")] == ["one", "two"]
    assert [each["extension"] for each in recorded("extension/started")] == ["one"]


@pytest.mark.slow
def test_without_a_terminal_review_prints_a_command_that_works_and_approves_nothing(sayso, workspace, recorded):
    (workspace / "words.py").write_text(extension(COUNTER))
    live = sayso.script("--extension", "words.py")
    live.ok("/help")
    sayso.workspace = workspace.parent  # With nothing waiting here, live sessions elsewhere are found.

    printed = sayso.run("review", input="run\n").stdout
    assert f"Session {live.id} (live) in {workspace}" in printed
    assert "def count(path: str)" in printed
    assert recorded("extension/approved") == []

    [command] = [line.split() for line in printed.splitlines() if line.startswith("  sayso extension approve")]
    sayso.run(*command[1:])
    assert len(recorded("extension/approved")) == 1
    assert sayso.run("review", "--session", live.id).stdout == "Nothing is waiting for a decision.\n"


@pytest.mark.slow
def test_the_demo_asks_the_person_and_ends_at_a_no(terminal):
    screen = terminal("demo")
    screen.answer("spending r1", "reject")
    assert screen.end() == 0
    screen.see("You did not approve spending r1, so none of it ran.")
    assert "the demo approves" not in screen.text


def test_a_stale_review_does_not_overturn_a_rejection(terminal, sayso, workspace, recorded):
    for name in ("one", "two"):
        (workspace / f"{name}.py").write_text(extension(f"# {name}"))
    live = sayso.script("--extension", "one.py", "--extension", "two.py")
    live.ok("/help")
    stale = terminal("review")
    stale.asked("one r1")
    live.ok("/extension reject one r1 dangerous")
    live.ok("/extension reject two r1")
    stale.send("run")
    assert stale.end() == 1
    stale.see("one r1 was decided in another terminal, so nothing was changed.")
    assert recorded("extension/approved") == []


@pytest.mark.slow
def test_the_question_about_what_is_kept_does_not_overturn_a_revocation(terminal, sayso, workspace):
    (workspace / "one.py").write_text(extension("@tool\ndef one(): pass"))
    first = sayso.script()
    first.install("one.py")
    first.ok("/extension keep one")
    second = terminal()
    second.asked("kept extensions")
    first.ok("/extension revoke one r1")
    second.send("run")
    second.see("one r1 was decided in another terminal, so nothing was changed.")
    second.quit()
    assert "one r1 started" not in second.text


@pytest.mark.slow
def test_a_grant_that_moves_under_the_question_is_shown_again(terminal, workspace, recorded):
    (workspace / "one.py").write_text(extension("", read=["data"]))
    (workspace / "private").mkdir()
    screen = terminal("--extension", "one.py", columns=160)
    screen.asked("one r1")
    (workspace / "data").symlink_to("private")
    screen.send("run")
    screen.see(f"Read {workspace / 'private'}")
    assert "EXTENSION_GRANT_MOVED" in screen.text and recorded("extension/approved") == []
    screen.answer("one r1", "run")
    screen.see("one r1 started")
    screen.quit()
    assert recorded("extension/approved")[0]["grants"]["read"] == [str(workspace / "private")]


@pytest.mark.parametrize("hook", ["session_start", "turn_end"])
@pytest.mark.slow
def test_ctrl_c_stops_the_wait_for_a_hook(terminal, workspace, server, hook):
    body = f'@hook("{hook}")\ndef sleep(event):\n    open("asleep", "w").close()\n    __import__("time").sleep(600)'
    (workspace / "one.py").write_text(source := extension(body, write=["."], timeout_seconds=600))
    screen = terminal("--extension", "one.py", "--approve", f"one@{digest(source.encode())}", server=server)
    if hook == "turn_end":
        server.add("Done.")
        screen.see("one r1 started")
        screen.idle()
        screen.send("Go.")
    screen.until((workspace / "asleep").exists)
    screen.type("\x03")
    if hook == "turn_end":
        screen.see("EXTENSION_INTERRUPTED")
        screen.idle()
        screen.quit()
    else:
        assert screen.end() == 130
