"""The examples that keep, draw, read, redact and guard: each added by name, and used in a real session."""

import base64
import io
import json

import pytest
from PIL import Image

from driving import EXAMPLES, events
from model_server import call
from wheels import local_index, repack


def started(sayso, name, server, packages=()):
    """A session in which the example of this name runs."""
    sayso.run("extension", "add", name)
    for package in packages:
        repack(sayso.workspace.parent / "wheels", package)
    script = sayso.script(server=server, env=local_index(sayso.workspace.parent / "wheels"))
    hash = script.ok(f"/extension resolve {name} r1")["hash"]
    script.ok(f"/extension approve {name} r1 {hash}")
    script.ok(f"/extension run {name} r1")
    return script


def results(script, server, *calls):
    server.add(list(calls), "Done.")
    script.ok("Go.")
    return script.of_type("tool_result")[-len(calls) :]


@pytest.mark.slow
def test_every_example_is_listed_and_a_wrong_name_gets_the_nearest(sayso):
    [listed] = sayso.json("extension", "examples")
    assert {each["name"] for each in listed["data"]} == {path.stem for path in EXAMPLES.glob("extensions/*.py")}
    assert all(each["purpose"] for each in listed["data"])
    assert "Did you mean redactor?" in sayso.run("extension", "add", "redacter", status=1).stderr


@pytest.mark.slow
def test_the_to_do_list_reminds_the_next_session(sayso, server):
    script = started(sayso, "todo", server)
    script.ok("/todo water the beans")
    calls = (
        call("todo_add", task="water the peas"),
        call("remember", note="Ada likes tea"),
        call("strike", text="water"),
    )
    assert "2 entries" in results(script, server, *calls)[2]["text"]
    script.close()
    [result] = results(started(sayso, "todo", server), server, call("strike", text="beans"))
    assert result["text"] == "To do: water the peas\nNote: Ada likes tea"
    assert "To do: water the beans" in server.requests[-1]["messages"][0]["content"]


@pytest.mark.slow
def test_the_model_sees_the_chart(sayso, server):
    script = started(sayso, "chart", server, ["pillow"])
    results(script, server, call("bar_chart", title="Profit", values={"tea": 3, "cups": -1}))
    data = events(script.ledger, "tool/result")[0]["result"]["image"]["data"]
    assert data in json.dumps(server.requests[-1])
    counts = {colour: count for count, colour in Image.open(io.BytesIO(base64.b64decode(data))).getcolors(9999)}
    assert round(counts[70, 130, 180] / counts[205, 92, 92]) == 3


@pytest.mark.slow
def test_the_redactor_hides_secrets_from_the_model(sayso, server, workspace):
    key = "-----BEGIN RSA PRIVATE KEY-----\nabc\n-----END RSA PRIVATE KEY-----"
    (workspace / "notes").write_text(f"PORT=80\nGH_TOKEN=ghp_{'a' * 36}\n{key}\nada@example.com")
    [result] = results(started(sayso, "redactor", server), server, call("read", path="notes"))
    assert result["text"] == "PORT=80\nGH_TOKEN=[redacted token]\n[redacted private key]\n[redacted email]"


@pytest.mark.slow
def test_each_scanned_page_is_shown_to_the_model_and_comes_back_in_order(sayso, server, workspace):
    def read(body):
        url = body["messages"][-1]["content"][1]["image_url"]["url"]
        red, _, blue = Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))).getpixel((9, 9))
        return "Red." if red > blue else "Blue."

    (workspace / "scans").mkdir()
    first, second = (Image.new("RGB", (60, 80), colour) for colour in ("red", "blue"))
    first.save(workspace / "scans/a.pdf", save_all=True, append_images=[second])
    script = started(sayso, "scanned_pages", server, ["pillow", "pypdfium2"])
    server.add(read, read)
    text = script.ok('/extension call read_scan {"path": "scans/a.pdf"}')
    assert text == "## Page 1 of 2\nRed.\n\n## Page 2 of 2\nBlue."
    assert [each["done"] for each in script.of_type("progress")] == [1, 2]


@pytest.mark.slow
def test_plan_mode_only_reads_until_the_person_ends_it(sayso, server, workspace):
    (workspace / "a.txt").write_text("one\ntwo\n")
    script, write = started(sayso, "plan_mode", server), call("write", path="a.txt", content="changed")
    changes = write, call("bash", command="rm a.txt"), call("extension_stop", id="plan_mode")
    found, *blocked = results(script, server, call("find_lines", text="two"), *changes)
    assert found["text"] == '["a.txt:2: two"]' and [each["code"] for each in blocked] == ["TOOL_BLOCKED"] * 3
    script.ok("/plan off")
    assert results(script, server, write)[0]["ok"] and (workspace / "a.txt").read_text() == "changed"
