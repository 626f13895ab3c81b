"""/diff and /undo on a real terminal."""

import pytest

from model_server import call


@pytest.mark.slow
def test_a_diff_has_numbers_and_stays_text(terminal, server, workspace):
    (workspace / "notes.txt").write_text("one\ntwo\n")
    command = r"printf 'one\n\033]0;x\007\342\224\217\n' > notes.txt; touch $'a\nb\033[2J'"
    server.add(call("bash", command=command), "Done.")
    sayso = terminal(server=server)
    sayso.idle()
    sayso.send("Go.")
    sayso.see("Done.")
    sayso.idle()
    sayso.send("/diff")
    sayso.see("2 files changed in turn 1.")
    assert "  a<U+000A>b<U+001B>[2J (new file)" in sayso.lines
    start = sayso.lines.index("  notes.txt (changed file)") + 1
    assert sayso.lines[start : start + 3] == ["    1 │ one", "    2 - two", "    2 + <U+001B>]0;x<U+0007>┌"]
    sayso.idle()
    sayso.send("/undo")
    sayso.see("restored notes.txt")
    assert (workspace / "notes.txt").read_text() == "one\ntwo\n"
    sayso.idle()
    sayso.quit()
