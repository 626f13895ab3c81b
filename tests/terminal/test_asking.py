"""A tool's questions and progress, on a real terminal."""

import pytest

from driving import extension
from model_server import call
from sayso_approvals.revision import digest

SOURCE = extension(
    """
    import os, time

    def until(name):
        while not os.path.exists(name):
            time.sleep(0.01)

    @tool
    def interview(ctx):
        ctx.progress("Warming \\x1b[2Jup", done=1, total=4)
        until("go")
        return [ctx.ask("Your name?"), ctx.ask("Anything else?")]

    @command("slow")
    def slow(args, ctx):
        ctx.progress("Counting")
        until("end")
        return "Counted."
    """
)


@pytest.mark.slow
def test_progress_is_shown_and_any_line_answers_a_question(terminal, server, workspace, recorded):
    (workspace / "x.py").write_text(SOURCE)
    server.add(call("interview"), "Done.")
    screen = terminal("--extension", "x.py", "--approve", f"x@{digest(SOURCE.encode())}", server=server)
    screen.idle()
    screen.send("Go.")
    screen.see("up (1 of 4)")
    assert "Warming \x1b" not in screen.raw
    (workspace / "go").touch()
    screen.see("Your name?")
    screen.asked("to x")
    screen.paste("/quit Ada")
    screen.send(" Lovelace")
    screen.see("Anything else?")
    screen.answer("to x", "")
    screen.see("Done.")
    assert recorded("tool/result")[0]["result"]["text"] == '["/quit Ada Lovelace", null]'
    screen.idle()
    screen.send("/slow")
    screen.see("[x] Counting")
    (workspace / "end").touch()
    screen.until(lambda: "Counted." in screen.text and "[x] Counting" not in screen.text)
    screen.quit()
