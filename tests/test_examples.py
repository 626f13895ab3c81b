"""Each example, through the installed command."""

import datetime
import json
import shutil
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import openpyxl
import pytest

from driving import EXAMPLES
from model_server import call
from wheels import local_index, repack

FILES = EXAMPLES / "extensions"


def use(script, tool, **arguments):
    return script.send(f"/extension call {tool} {json.dumps(arguments)}")


def test_every_example_extension_is_listed_in_the_readme():
    listed = (EXAMPLES / "README.md").read_text()
    examples = [*FILES.glob("*.py"), EXAMPLES / "archive/archive.py"]
    assert [path.name for path in examples if f"({path.relative_to(EXAMPLES)})" not in listed] == []


def test_the_greeting_the_csv_tools_and_the_report_work_within_their_grants(sayso, workspace):
    (workspace / "data").mkdir()
    (workspace / "data/sales.csv").write_bytes(b"\xef\xbb\xbfamount,item\r\n0.1,tea\r\n,cup\r\n,\r\n 2.9 ,pot\r\n")
    (workspace / "data/commas.csv").write_text("item,amount\ntea,1,5\n")
    (workspace / "private.csv").write_text("amount\n1\n")
    script = sayso.script()
    for name in ("greeting", "csv_tools", "report"):
        script.install(FILES / f"{name}.py")

    assert use(script, "greet", name="Ada", language="ja")["data"] == "こんにちは, Ada!"

    assert use(script, "describe_csv", path="data/sales.csv")["data"] == {"columns": ["amount", "item"], "rows": 3}
    summary = use(script, "column_summary", path="data/sales.csv", column="amount")["data"]
    assert summary == {"count": 2, "sum": 3.0, "mean": 1.5, "min": 0.1, "max": 2.9, "last_row": ["2.9", "pot"]}
    assert "['amount', 'item']" in use(script, "column_summary", path="data/sales.csv", column="price")["message"]
    assert "does not fit" in use(script, "column_summary", path="data/commas.csv", column="amount")["message"]
    assert use(script, "describe_csv", path="private.csv")["code"] == "EXTENSION_PERMISSION_DENIED"

    sections = [{"heading": "Tea", "text": "Up 3 %."}]
    assert use(script, "write_report", title="Sales: Q3", sections=sections)["data"] == "reports/sales-q3.md"
    assert "FileExistsError" in use(script, "write_report", title="Sales: Q3", sections=[])["message"]
    assert (workspace / "reports/sales-q3.md").read_text() == "# Sales: Q3\n\n## Tea\n\nUp 3 %.\n"


@pytest.fixture
def tracker():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.answer([{"number": 7, "title": "It rains", "state": "open", "comments": 2}])

        def do_POST(self):
            self.answer({"number": 8})

        def answer(self, value):
            token, body = self.headers["Authorization"], self.rfile.read(int(self.headers["Content-Length"] or 0))
            server.seen.append((self.command, self.path, token, body and json.loads(body)))
            self.send_response(401 if "/closed/" in self.path else 200)
            self.end_headers()
            self.wfile.write(json.dumps(f"no access for {token}" if "/closed/" in self.path else value).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen = []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.slow
def test_the_issue_tracker_uses_a_token_that_neither_it_nor_the_ledger_holds(sayso, tracker, tmp_path):
    origin = f"http://127.0.0.1:{tracker.server_port}"
    source = (FILES / "issue_tracker.py").read_text().replace("https://", "").replace("api.github.com", origin)
    (tmp_path / "issue_tracker.py").write_text(source)
    (tmp_path / "keys.env").write_text("GITHUB_TOKEN=token-of-the-test\n")
    script = sayso.script("--env-file", tmp_path / "keys.env", env={"GITHUB_TOKEN": ""})
    script.install(tmp_path / "issue_tracker.py")

    assert use(script, "list_issues", repository="a/b")["data"] == [{"number": 7, "title": "It rains", "state": "open"}]
    assert use(script, "create_issue", repository="a/b", title="Leak")["data"] == 8
    assert "owner/name" in use(script, "list_issues", repository="a/..")["message"]
    assert tracker.seen == [
        ("GET", "/repos/a/b/issues?state=open&page=1", "Bearer token-of-the-test", b""),
        ("POST", "/repos/a/b/issues", "Bearer token-of-the-test", {"title": "Leak", "body": ""}),
    ]
    echoed = use(script, "list_issues", repository="a/closed")["message"]
    assert '401: "no access for Bearer sayso-secret-GITHUB_TOKEN-placeholder"' in echoed
    assert script.close() == 0
    assert "token-of-the-test" not in script.ledger.read_text()
    audit = sayso.run("audit").stdout
    assert f"issue_tracker r1 sent the secret GITHUB_TOKEN to {origin}\n" in audit
    assert audit.count(f"issue_tracker r1 traffic with {origin}: 1 new connection,") == 3


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
@pytest.mark.slow
def test_the_git_summary_reads_a_repository_from_before_its_first_commit(sayso, workspace, tmp_path):
    def git(*arguments):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
        environ = {"HOME": str(tmp_path), "GIT_AUTHOR_DATE": "2020-02-03T12:00:00Z"}
        subprocess.run([shutil.which("git"), *identity, *arguments], cwd=workspace, env=environ, check=True)

    script = sayso.script()
    script.install(FILES / "git_summary.py")
    assert "not a git repository" in use(script, "git_summary")["message"]
    git("init", "--quiet", "--initial-branch=trunk")
    assert use(script, "git_summary")["data"] == {"branch": "No commits yet on trunk", "changes": [], "commits": []}
    for subject in ("Begin", "Go on"):
        git("commit", "--quiet", "--allow-empty", "--message", subject)
    (workspace / "café.txt").touch()
    summary = use(script, "git_summary", commits=1)["data"]
    assert (summary["branch"], summary["changes"]) == ("trunk", ["?? café.txt"])
    assert [line.partition(" ")[2] for line in summary["commits"]] == ["2020-02-03 Go on"]


@pytest.mark.slow
def test_the_spreadsheet_reader_imports_the_packages_that_were_reviewed(sayso, workspace, tmp_path):
    repack(tmp_path / "wheels", "openpyxl", requires=["et-xmlfile"])
    repack(tmp_path / "wheels", "et_xmlfile")
    workbook = openpyxl.Workbook()
    workbook.active.append(["Rent", 950.5, datetime.datetime(2020, 2, 3), None, True])
    for number in range(1, 102):
        (workbook["Long"] if number > 1 else workbook.create_sheet("Long")).append([number])
    (workspace / "data").mkdir()
    workbook.save(workspace / "data/budget.xlsx")

    script = sayso.script(env=local_index(tmp_path / "wheels"))
    hash = script.ok(f"/extension define {FILES / 'spreadsheet.py'}")["hash"]
    review = script.send("/extension resolve spreadsheet r1")["message"]
    assert f"openpyxl=={openpyxl.__version__}" in review and "et-xmlfile==" in review
    script.ok(f"/extension approve spreadsheet r1 {hash}")
    script.ok("/extension run spreadsheet r1")
    assert use(script, "read_sheet", path="data/budget.xlsx")["data"] == {
        "sheets": ["Sheet", "Long"],
        "rows": [["Rent", 950.5, "2020-02-03 00:00:00", None, True]],
        "more": False,
    }
    pages = [use(script, "read_sheet", path="data/budget.xlsx", sheet="Long", first_row=n)["data"] for n in (1, 101)]
    assert [(page["rows"][-1], page["more"]) for page in pages] == [([100], True), ([101], False)]


@pytest.mark.slow
def test_the_shell_guard_blocks_a_risky_command_when_there_is_nobody_to_ask(sayso, server, workspace):
    (workspace / "build").mkdir()
    script = sayso.script(server=server)
    script.install(FILES / "shell_guard.py")
    server.add([call("bash", command="rm -rf build"), call("bash", command="ls")], "It is still there.")
    script.ok("Tidy up.")
    blocked, listed = script.of_type("tool_result")
    assert blocked["code"] == "TOOL_BLOCKED" and "deletes a folder" in blocked["text"]
    assert listed["ok"] and "build" in listed["text"]


@pytest.mark.slow
def test_the_archive_shares_a_selection_and_puts_memory_into_each_turn(sayso, server, workspace):
    shutil.copytree(EXAMPLES / "archive", workspace, dirs_exist_ok=True)
    script = sayso.script(server=server)
    script.install("archive.py")
    assert "/select-source" in use(script, "read_page", number=1)["message"]
    for line in ("/select-source", "/select-source .."):
        assert script.ok(line) == "The selection is unchanged. The sources are: lighthouse-log, orchard-accounts."
    assert script.ok("/select-source lighthouse-log") == "Selected lighthouse-log, with 2 pages."
    assert use(script, "search_pages", text="GALE")["data"] == [
        {"page": 1, "line": "4 March. Gale. Two panes of the lantern cracked."}
    ]
    assert "pages 1 to 2" in use(script, "read_page", number=0)["message"]

    def system_prompt(*replies):
        server.add(*replies)
        script.ok("Go on.")
        return server.requests[-1]["messages"][0]["content"]

    first = system_prompt([call("read_page", number=2), call("remember", note="Glass came on 6 March.")], "Noted.")
    assert "The boat landed glass" in script.of_type("tool_result")[-2]["text"]
    assert "The selected source is lighthouse-log" in first and "Square brackets" in first and "Glass came" not in first
    assert "- Glass came on 6 March." in system_prompt("Yes.")
    script.ok("/select-source orchard-accounts")
    assert "Glass came" not in system_prompt("No.")
    assert "140 crates" in use(script, "read_page", number=1)["data"]
