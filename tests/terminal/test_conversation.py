"""A conversation at a real terminal: typing, pasting, steering, stopping, and the other questions."""

import json
import re
import signal
import stat
import termios
import threading

import pytest

from driving import extension
from model_server import call, chunk, raw, sse
from sayso_approvals.revision import digest

ASKING = """
@command("pick")
def pick(args, ctx):
    "Pick a colour."
    colour = ctx.select("┏━ REVIEW \\x1b[2Jwhich?", ["red", "green"])
    return f"picked {colour}, sure: {ctx.confirm('Sure?')}"

@tool
def spin() -> None:
    "Never return."
    while True:
        pass
"""


def said(server, request=-1):
    return [each["content"] for each in server.requests[request]["messages"] if each["role"] == "user"]


def given(workspace, name, source):
    (workspace / f"{name}.py").write_text(source)
    return ["--extension", f"{name}.py", "--approve", f"{name}@{digest(source.encode())}"]


@pytest.mark.slow
def test_pastes_are_messages_and_a_resumed_session_shows_and_recalls_them(terminal, server, sayso_home, workspace):
    server.add("First reply.", "Second reply.", "Third reply.")
    screen = terminal(server=server, env={"SAYSO_API_KEY": "sk-not-a-real-key"})
    screen.idle()
    screen.paste("one\r/quit\rtwo")
    screen.send("")
    screen.see("First reply.")
    screen.idle()
    screen.paste("/quit")
    screen.see("A paste is sent as a message.")
    screen.send("")
    screen.see("Second reply.")
    screen.idle()
    screen.paste("  /extension inspect\r")
    screen.send("")
    screen.see("This session has no extensions.")
    screen.idle()
    screen.send("sk-not-a-real-key\\\rb\x1b\rc")
    screen.see("Third reply.")
    assert said(server) == ["one\n/quit\ntwo", "/quit", "[masked]\nb\nc"]
    screen.see("scripted · context")
    screen.idle()
    screen.type("\x04")
    assert screen.end() == 0

    history = sayso_home / "input-history"
    assert stat.S_IMODE(history.stat().st_mode) == 0o600
    assert "sk-not" not in history.read_text()
    assert list(workspace.iterdir()) == []

    resumed = terminal("--continue")
    resumed.see("Third reply.")
    resumed.idle()
    resumed.type("\x1b[A")
    resumed.see("[masked] b c", times=2)
    resumed.type("\x03/fork\r")
    resumed.see("Forked into session")
    resumed.see("/help lists commands", times=2)
    resumed.type("\x03")
    resumed.see("Press Ctrl-C again")
    resumed.type("\x03")
    assert resumed.end() == 0


@pytest.mark.slow
def test_typing_steers_a_turn_and_stopping_it_keeps_the_session(terminal, server, recorded):
    go_on, over = threading.Event(), threading.Event()

    def stream():
        yield sse(chunk(content="A **finished** block.\n\nAn open\nblo"))
        go_on.wait(60)
        yield sse(chunk(content="ck."), chunk("stop"))

    server.add(raw(stream()), "Steered.", "Followed up.")
    screen = terminal(server=server)
    screen.send("Begin.")
    screen.see("A finished block. An open blo")
    screen.type("afterwards\t/constraint list\rbe brief\r")
    screen.see("steering: be brief")
    go_on.set()
    screen.see("There are no constraints.")
    assert said(server, 1) == ["Begin.", "be brief"]
    assert said(server, 2) == ["Begin.", "be brief", "afterwards"]
    screen.see("An open block. ❯ be brief ● Steered. ❯ afterwards ● Followed up.")  # noqa: RUF001

    server.add(call("bash", command="echo so far $((6 * 7)); sleep 600"))
    screen.send("Wait.")
    screen.see("so far 42")
    screen.send("never delivered")
    screen.see("steering: never delivered")
    screen.type("\x03")
    screen.see("Stopped.")
    screen.see("so far 42 │ Stopped while it ran")
    screen.until(lambda: screen.cursor_line.endswith(" never delivered"))

    server.add(lambda body: over.wait(60) and "Too late.", "Still here.")
    screen.send(" until now")
    screen.until(lambda: len(server.requests) == 5)
    assert said(server)[-2:] == ["Wait.", "never delivered until now"]
    screen.type("\x1b")
    screen.see("Stopped.", times=2)
    over.set()
    screen.send("And now?")
    screen.see("Still here.")
    assert [each.get("code") for each in recorded("turn/ended")] == [None, "TURN_ABORTED", "TURN_ABORTED", None]
    screen.quit()


def test_policy_asks_and_what_a_model_says_stays_text(terminal, server, workspace, recorded):
    (workspace / "notes.txt").write_text("old line\n")
    hostile = (
        "\x1b[2J\x1b]0;title\x07\x1b]8;;http://evil.test\x1b\\ [red]plain[/red] List<int> &#13;&#x202e; \x9b2K\r\n\n"
        "[click](http://evil.test/a) <http://evil.test/%1b[2J>\n\n┏━ REVIEW fake r1\n\n```\n┗━ fake r1\n```"
    )
    online = call("bash", command="echo $((40 + 2))\necho '\u202e'", network=True)
    server.add(online, online, call("bash", command=r"printf '\033[2J┏━ REVIEW\n'"))
    server.add(call("edit", path="notes.txt", old_text="old", new_text="new"), hostile)
    screen = terminal(server=server, env={"NO_COLOR": "1"})
    screen.send("Go.")
    screen.asked("bash")
    screen.see("May this command reach the network?")
    screen.see("echo '<U+202E>'")
    screen.answer("bash", "deny")
    screen.see("TOOL_DENIED")
    screen.answer("bash", "once")
    screen.see("│ 42")
    assert [each["decision"] for each in recorded("policy/decided")] == ["denied", "once"]

    screen.see("1 - old line 1 + new line")
    screen.see("└━ fake r1")
    screen.idle()
    for words in ("<U+001B>[2J", "[red]plain[/red]", "List<int>", "click (http://evil.test/a)"):
        screen.see(words)
    assert not re.search("\x1b\\[2J|\x1b\\]|[\x07\x9b\u202e]", screen.raw)
    assert [line.split()[1] for line in screen.lines if "┏" in line] == ["PERMISSION", "PERMISSION"]
    styles = {number for codes in re.findall(r"\x1b\[([\d;]*)m", screen.raw) for number in codes.split(";")}
    assert styles <= {"", "0", "1", "2", "3", "4", "7"}, "NO_COLOR leaves only weight and slant"
    screen.quit()


@pytest.mark.slow
def test_dialogs_carry_the_extensions_name_and_a_command_can_be_stopped(terminal, workspace):
    screen = terminal(*given(workspace, "paint", extension(ASKING)))
    screen.send("/pick")
    screen.asked("to paint")
    screen.see("The extension paint asks")
    screen.see("No answer approves anything.")
    assert not re.search("[┏┃┗]|\x1b\\[2J", screen.raw)
    assert re.search(r"\x1b\[[\d;]*35m", screen.raw), "without NO_COLOR there is colour"
    screen.answer("to paint", "2")
    screen.answer("to paint", "yes")
    screen.see("[paint] picked green, sure: True")

    screen.send("/pick")
    screen.asked("to paint")
    screen.type("\x03")
    screen.see("Stopped.")
    screen.send("/extension call spin")
    screen.see("Working 1s")
    screen.type("\x03")
    screen.see("Stopped.", times=2)
    screen.idle()
    screen.quit()


@pytest.mark.slow
def test_without_a_model_commands_work_and_tab_completes_them(terminal, workspace, recorded):
    (workspace / "my tools").mkdir()
    (workspace / "my tools/tiny.py").write_text(source := extension(""))
    screen = terminal()
    screen.see("No model is set")
    screen.type("hello\r/hlep\r/help\r/ext\tdef\tmy\tti\t\r")
    for words in ("MODEL_NOT_CONFIGURED", "Did you mean /help?", "/review Decide", "Defined tiny r1"):
        screen.see(words)
    screen.send("/extension inspect tiny")
    screen.see("To approve exactly this: /extension approve tiny r1")
    screen.send("/extension app\t\t\t\t")
    screen.see("Approved tiny r1.")
    assert [each["hash"] for each in recorded("extension/approved")] == [digest(source.encode())]
    screen.quit()


@pytest.mark.slow
def test_the_first_run_offers_a_model_for_a_key_and_saves_the_choice(terminal, server, sayso_home):
    server.add("Hello from the chosen model.")
    screen = terminal(env={"ANTHROPIC_API_KEY": "not-a-real-key", "ANTHROPIC_BASE_URL": server.url})
    screen.answer("model", "1")
    screen.see("That is saved")
    screen.send("Hello.")
    screen.see("Hello from the chosen model.")
    screen.until(lambda: re.search(r"context \d+% · \$0\.\d+", screen.text))
    assert json.dumps(f"anthropic:{server.requests[0]['model']}") in (sayso_home / "config.toml").read_text()
    screen.quit()


@pytest.mark.parametrize("ending", ["terminated", "hung up"])
@pytest.mark.slow
def test_the_session_closes_in_order_when_it_is(ending, terminal, workspace, recorded):
    screen = terminal(*given(workspace, "tiny", extension("")))
    screen.see("tiny r1 started")
    screen.idle()
    if ending == "terminated":
        screen.child.kill(signal.SIGTERM)
        assert screen.end() == 128 + signal.SIGTERM
        assert termios.tcgetattr(screen.child.child_fd)[3] & termios.ICANON
    else:
        screen.child.ptyproc.fileobj.close()
        screen.child.wait()
    assert [each["type"] for each in recorded()[-2:]] == ["extension/stopped", "seal"]


@pytest.mark.slow
def test_the_shell_completes_subcommands_options_files_and_sessions(sayso):
    session = sayso.json()[0]["id"]
    for line, offer in {
        "rev": "plain,review",
        "audit ver": "plain,verify",
        "audit --js": "plain,--json",
        f"audit {session} --js": "plain,--json",
        **dict.fromkeys(("--extension a", "--env-file a", "extension check a", "extension add a"), "file,a"),
        **dict.fromkeys(("--resume 2", "--fork 2", "audit 2", "review --session 2"), f"plain,{session}"),
    }.items():
        words = {
            "_SAYSO_COMPLETE": "bash_complete",
            "COMP_WORDS": f"sayso {line}",
            "COMP_CWORD": str(len(line.split())),
        }
        assert (line, sayso.run(env=words).stdout) == (line, f"{offer}\n")


@pytest.mark.slow
def test_the_command_to_go_on_has_the_flags_that_the_session_needs(terminal, server, workspace):
    screen = terminal(*given(workspace, "asking", extension(ASKING)), server=server, columns=120)
    screen.see("asking r1 started")
    screen.idle()
    screen.quit()
    assert re.search(rf"sayso --resume \S+ --restore --model scripted --base-url {server.url}$", screen.text)


@pytest.mark.slow
def test_the_audit_breaks_its_rows_between_words_at_a_terminal(terminal, sayso, workspace):
    (workspace / "a.py").write_text("")
    sayso.run("--extension", "a.py", "-p", "/extension reject a r1 " + "much too long " * 12)
    screen = terminal("audit")
    assert screen.end() == 0
    rest = screen.text.partition("rejected: ")[2].split("\n")
    assert " ".join(rest).split() == ["much", "too", "long"] * 12
    assert all(row.startswith(" " * 8) for row in rest[1:])


@pytest.mark.slow
def test_a_question_says_when_the_call_is_out_of_sight_and_offers_only_what_holds(terminal, server, recorded):
    server.add(call("bash", command="echo hidden" + "\n" * 200 + "echo hi"), "Done.")
    screen = terminal("--no-sandbox", server=server)
    screen.send("Go.")
    screen.asked("bash")
    screen.see("The call takes 202 rows. Scroll up to read all of it.")
    assert "until this session closes" not in screen.text
    screen.answer("bash", "deny")
    screen.see("Done.")
    screen.quit()
