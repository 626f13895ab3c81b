"""What people bring from other agents: a first prompt, -c, pickers, `!`, `@`, the editor and the bell."""

import json

import pytest

from driving import events, extension
from model_server import call
from sayso.cli.terminal.composer import Composer
from sayso.cli.terminal.entries import Entry
from sayso.extensions.reserved import RESERVED, YIELDING_COMMANDS
from sayso.session.commands import ALIASES, COMMANDS
from sayso_approvals.revision import digest

PNG = b"\x89PNG\r\n\x1a\n" + bytes(24)


def sent(server):
    return json.dumps([each["content"] for each in server.requests[-1]["messages"] if each["role"] == "user"])


def model(server):
    return "--model", "scripted", "--base-url", server.url


@pytest.mark.slow
def test_a_first_prompt_and_c_which_passes_over_later_scripts_only_at_a_terminal(terminal, sayso, server):
    server.add("Typed reply.", "Script reply.", "Again.")
    screen = terminal("fix the build", "--no-sandbox", server=server)
    screen.see("Typed reply.")
    screen.quit()
    assert sent(server) == '["fix the build"]'
    sayso.run(*model(server), "-p", "from a script")

    screen = terminal("-c")
    screen.see("Typed reply.")
    assert "Script reply." not in screen.text
    screen.quit()
    sayso.run(*model(server), "-p", "a later script")
    server.add("More.")
    sayso.run(*model(server), "-c", "-p", "go on")
    assert sent(server) == '["a later script", "go on"]'

    mistyped = terminal("sesions", "list")
    mistyped.see("Did you mean sessions?")
    assert mistyped.end() == 2


@pytest.mark.slow
def test_the_picker_is_searched_and_a_session_that_cannot_open_leaves_the_person_in_place(terminal, sayso, server):
    for topic in ("apples", "red pears", "green pears"):
        server.add(f"All about {topic}.")
        sayso.run(*model(server), "-p", f"tell me of {topic}")
    screen = terminal("--resume", server=server)
    screen.asked("resume")
    screen.see("3 of 3 sessions")
    screen.type("PEARS")
    screen.see("2 of 3 sessions")
    screen.send("\x1b[B")
    screen.see("All about red pears.")
    screen.idle()
    screen.send("/resume 20200101-nothing")
    screen.see("SESSION_NOT_FOUND")
    screen.send("/resume")
    screen.answer("resume", "app")
    screen.see("All about apples.")
    screen.idle()
    server.add("A fresh start.")
    screen.send("/clear")
    screen.send("hello")
    screen.see("A fresh start.")
    assert sent(server) == '["hello"]'
    screen.quit()
    assert "needs an id" in sayso.run("--resume", status=2).stderr


@pytest.mark.slow
def test_the_shell_and_files_reach_the_model_when_typed_and_stay_text_when_pasted(
    terminal, server, workspace, sayso_home, recorded
):
    (workspace / "my notes.txt").write_text("the first secret")
    (workspace / "other.txt").write_text("the second secret")
    (workspace / "closed.txt").write_text("the third secret")
    (workspace / "dot.png").write_bytes(PNG)
    (sayso_home / "config.toml").write_text('[[rules]]\naction = "deny"\ntool = "read"\npath = "closed.txt"\n')
    server.add("One.", "Two.", "Three.")
    screen = terminal(server=server)
    screen.idle()
    screen.send(f"!seq 101 120; touch {sayso_home}/escaped; exit 3")
    screen.see("101 │ 102")
    screen.see("Exit status 3")
    screen.idle()
    screen.type("ask @someone about @my\t")
    screen.see("@my\\ notes.txt")
    screen.send("and @dot.png.")
    screen.see("One.")
    for expected in ("seq 101 120", "119", "the first secret", "data:image/png"):
        assert expected in sent(server)

    screen.idle()
    screen.paste("!touch made; see @other.txt")
    screen.send("")
    screen.see("Two.")
    screen.idle()
    screen.send("and @closed.txt")
    screen.see("TOOL_DENIED")
    screen.until(lambda: screen.cursor_line.endswith("and @closed.txt"))
    screen.type("\x03")
    screen.quit()
    assert not (workspace / "made").exists() and not (sayso_home / "escaped").exists()
    assert [bool(each.get("attached")) for each in recorded("tool/result")] == [True, True, True, False]

    resumed = terminal("-c", "go on", server=server)
    resumed.see("Three.")
    assert "the first secret" in sent(server)
    assert "second secret" not in sent(server) and "third secret" not in sent(server)


@pytest.mark.slow
def test_a_dropped_file_lines_of_one_a_refusal_and_the_way_back(terminal, server, workspace, tmp_path):
    (workspace / "my dot.png").write_bytes(PNG)
    (workspace / "a.txt").write_text("first\nsecond\nthird\n")
    server.add(call("read", path=str(tmp_path / "outside.txt")), "Understood.")
    screen = terminal(server=server, columns=120)
    screen.see("/help lists")
    screen.paste(f"'{workspace}/my dot.png' ")
    screen.see("To attach that file, type @ before its path.")
    screen.send("\x01@\x05@a.txt:2-2 @b.txt")
    screen.see("@b.txt is no file, so only its name is sent.")
    screen.answer("read", "no, that is private")
    screen.see("Understood.")
    assert "that is private" in server.requests[-1]["messages"][-1]["content"]
    assert [each in sent(server) for each in ("data:image/png", "first", "second", "third")] == [True, False] * 2
    screen.send("/rewind")
    screen.see("/undo takes back")
    screen.send("/model another")
    screen.quit()
    assert "--model another" in screen.text


def test_another_agents_subcommand_is_not_sent_to_the_model(terminal, server):
    screen = terminal("resume", server=server)
    screen.see("Did you mean sayso --resume?")
    assert (screen.end(), server.requests) == (2, [])


@pytest.mark.slow
def test_in_scripts_they_stay_text_and_a_dash_adds_standard_input(sayso, server, workspace):
    (workspace / "a.txt").write_text("hidden")
    server.add(*["Fine."] * 4)
    sayso.run(*model(server), input="!touch made\nsee @a.txt\n")
    assert sent(server) == '["!touch made", "see @a.txt"]'
    sayso.run(*model(server), "-p", "Review this", "-", input="\ufeff/quit\n+ é\n")
    assert json.loads(sent(server)) == ["Review this\n\n<stdin>\n/quit\n+ é\n</stdin>"]
    sayso.run(*model(server), "-p", "Review this", input="unread")
    assert sent(server) == '["Review this"]'
    assert "not UTF-8" in sayso.run("-p", "Review", "-", input="a\0", status=2).stderr
    assert "takes no standard input" in sayso.run("-p", "/help", "-", status=2).stderr
    assert "adds standard input to a prompt" in sayso.run("-", status=2).stderr


@pytest.mark.slow
def test_compact_can_be_told_what_to_keep(sayso, server):
    server.add("One.", "Two.", "A summary.")
    assert "Summarised" in sayso.run(*model(server), input="first\nsecond\n/compact keep the  test names\n").stdout
    assert server.requests[-1]["messages"][0]["content"].endswith("of the summary: keep the  test names")


@pytest.mark.slow
def test_ctrl_g_runs_the_editor_but_none_that_the_model_could_have_written(terminal, server, workspace, tmp_path):
    for folder in (tmp_path / "bin", workspace / "bin"):
        folder.mkdir()
        (folder / "edit").write_text(f'#!/bin/sh\nsed -i "s/draft/$1 of {folder.parent.name}/" "$2"\n')
        (folder / "edit").chmod(0o755)
    server.add("Read.")
    path = f"{workspace}/bin:{tmp_path}/bin:/usr/bin:/bin"
    screen = terminal(server=server, env={"VISUAL": "", "EDITOR": "edit 'the work'", "PATH": path}, columns=120)
    screen.see("/help lists")
    screen.type("my draft\x07")
    screen.see("my the work of")
    screen.send("")
    screen.see("Read.")
    assert sent(server) == f'["my the work of {tmp_path.name}"]'


@pytest.mark.slow
def test_a_question_that_waits_rings_and_a_refusal_can_say_why(terminal, server, tmp_path):
    (tmp_path / "outside.txt").write_text("x")
    server.add(call("read", path=str(tmp_path / "outside.txt")), "Understood.")
    screen = terminal("look outside", server=server, columns=120)
    screen.asked("read")
    assert "May the model read /" in screen.text
    assert "\a" not in screen.raw
    screen.until(lambda: "\a" in screen.raw)
    screen.send("deny that file is private")
    screen.see("Understood.")
    assert "that file is private" in server.requests[-1]["messages"][-1]["content"]


@pytest.mark.slow
def test_an_extension_keeps_a_name_that_sayso_has_since_taken(sayso, workspace):
    source = extension('@command("new")\ndef new(args):\n    "Mine."\n    return "from the extension"')
    (workspace / "old.py").write_text(source)
    script = sayso.script("--extension", "old.py", "--approve", f"old@{digest(source.encode())}")
    assert script.ok("/new") == "from the extension"
    assert any("sayso's own is /sayso:new" in each["message"] for each in script.of_type("notice"))
    assert "/sayso:new" in script.send("/help")["message"]
    script.ok("/sayso:new")
    following = script.until("session")
    assert script.ok("/new") == "from the extension"  # The command line's approval holds there too.
    assert following["id"] != script.id
    assert events(script.ledger)[-1]["type"] == "seal"


@pytest.mark.slow
def test_a_new_session_starts_what_was_pinned_in_the_one_before(sayso, workspace):
    (workspace / "mine.py").write_text(extension('@tool\ndef one() -> int:\n    "One."\n    return 1'))
    script = sayso.script()
    script.install("mine.py")
    script.ok("/extension keep mine --always")
    script.ok("/new")
    assert script.ok("/extension call one") == 1


def test_every_command_is_reserved_or_yields_to_an_extension():
    assert {name.split()[0] for name in (*COMMANDS, *ALIASES)} - {"?"} <= RESERVED.commands | YIELDING_COMMANDS


@pytest.mark.parametrize(("queued", "draft"), [([], ""), (["make clean comes later"], ""), ([], "make clean")])
def test_a_command_that_is_handed_back_does_not_take_in_the_messages_after_it(queued, draft):
    composer = Composer()
    composer.buffer.text = draft
    composer.hand_back([Entry("!ls", command=True), *(Entry(text, command=False) for text in queued)])
    assert composer.buffer.text.split("\n") == ["!ls", *queued, *filter(None, [draft])]
    assert ("runs this" in composer.hint()) == (not queued and not draft)
