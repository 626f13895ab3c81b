"""`make packages`: published MCP servers, wrapped, and the examples that need a published server or driver.

It needs a package index, npm with its registry, and Debian's PostgreSQL.
"""

import glob
import json
import os
import subprocess
import tempfile
from pathlib import Path

import pytest

from driving import EXAMPLES, events
from model_server import call
from servers import free_port

pytestmark = pytest.mark.timeout(600)


def started(sayso, server, file, env=None):
    script = sayso.script(server=server, env=env)
    defined = script.ok(f"/extension define {file}")
    for step in ("resolve {extension} r1", "approve {extension} r1 {hash}", "run {extension} r1"):
        script.ok(f"/extension {step.format(**defined)}")
    return script


def results(script, server, *calls):
    """What the model is given for these calls."""
    server.add(list(calls), "Done.")
    script.ok("Go.")
    return [each["text"] for each in script.of_type("tool_result")[-len(calls) :]]


def test_the_time_server_in_python(sayso, server):
    done = sayso.run("extension", "wrap", "clock", "--with", "mcp-server-time", "--", "mcp-server-time")
    assert "get_current_time, convert_time" in done.stdout
    script = started(sayso, server, "clock.py")
    zones = {"source_timezone": "UTC", "target_timezone": "Asia/Tokyo"}
    good, bad = results(
        script, server, call("convert_time", time="12:00", **zones), call("get_current_time", timezone="Nowhere")
    )
    assert "T21:00:00+09:00" in good and "Nowhere" in bad
    assert len(events(script.ledger, "program/started")) == 1


def test_the_filesystem_server_in_node(sayso, workspace, server, tmp_path):
    package = "@modelcontextprotocol/server-filesystem"
    subprocess.run(["npm", "install", "--ignore-scripts", "--prefix", tmp_path / "node", package], check=True)
    for folder in ("notes", "private"):
        (workspace / folder).mkdir()
    (workspace / "private/a").write_text("private")
    command = [tmp_path / "node/node_modules/.bin/mcp-server-filesystem", "notes", "private"]
    sayso.run("extension", "wrap", "files", "--read", tmp_path / "node", "--write", "notes/", "--", *command)
    script = started(sayso, server, "files.py")
    results(script, server, call("write_file", path=f"{workspace}/notes/a", content="hello"))
    reads = (call("read_text_file", path=f"{workspace}/{name}") for name in ("notes/a", "private/a"))
    granted, denied = results(script, server, *reads)
    assert granted == "hello" and "EACCES" in denied  # The server would allow it, and the kernel does not.


def test_the_language_server_example(sayso, workspace, server):
    (workspace / "shapes.py").write_text("import math\n\ndef area(r):\n    return math.pi * r * r\n")
    (workspace / "main.py").write_text("from shapes import area\n\nprint('🍩🍩🍩🍩🍩', area(2))\n")
    script = started(sayso, server, EXAMPLES / "extensions/symbols.py")
    definition, references, absent = results(
        script,
        server,
        call("look_up", path="main.py", line=3, name="area"),
        call("look_up", path="shapes.py", line=3, name="area", what="references"),
        call("look_up", path="main.py", line=2, name="area"),
    )
    assert json.loads(definition) == ["shapes.py:3"]
    assert sorted(json.loads(references)) == ["main.py:1", "main.py:3", "shapes.py:3"]
    assert "area is not on line 2" in absent
    assert len(events(script.ledger, "program/started")) == 1


@pytest.fixture
def database():
    """The port of a PostgreSQL server with one table."""
    programs, port = Path(glob.glob("/usr/lib/postgresql/*/bin/initdb")[0]).parent, free_port()
    with tempfile.TemporaryDirectory() as folder:
        options = {"cwd": folder, "check": True}
        if os.geteuid() == 0:  # It refuses to run as root.
            os.chown(folder, 65534, 65534)
            options |= {"user": 65534, "group": 65534}
        subprocess.run([programs / "initdb", "-D", "data", "-U", "ada", "-A", "trust", "--no-locale", "-N"], **options)
        control = [programs / "pg_ctl", "-D", "data", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k ''"]
        subprocess.run([*control, "start"], **options)
        try:
            fill = "create table t as select n, n * 1.5 as price from generate_series(1, 5) n"
            subprocess.run([programs / "psql", f"postgresql://ada@127.0.0.1:{port}/postgres", "-Xc", fill], **options)
            yield port
        finally:
            subprocess.run([*control, "stop"], **options)


def test_the_postgresql_example(sayso, workspace, server, database):
    source = (EXAMPLES / "extensions/postgres.py").read_text()
    (workspace / "postgres.py").write_text(source.replace(":5432", f":{database}"))
    script = started(sayso, server, "postgres.py", {"DATABASE_URL": f"postgresql://ada@localhost:{database}/postgres"})
    rows, *writes, count = results(
        script,
        server,
        call("query", sql="select * from t where n > %s order by n", parameters=["2"], limit=2),
        call("query", sql="delete from t"),
        call("query", sql="select 1; commit; delete from t"),
        call("query", sql="select count(*) from t where 'a' like 'a%'"),
    )
    assert json.loads(rows) == {"columns": ["n", "price"], "rows": [[3, "4.5"], [4, "6.0"]], "more": True}
    assert ["SyntaxError" in each for each in writes] == [True, True]
    assert json.loads(count)["rows"] == [[5]]
