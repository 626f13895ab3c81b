"""`sayso demo`, without a terminal."""

import re
from pathlib import Path

import pytest
from click.testing import CliRunner

from sayso.cli import main
from sayso.cli.demo import story


def flowing(text):
    return " ".join(text.split())


def without_numbers(text):
    """Its lines, less what differs between runs: ports, versions and the kernel's ABI."""
    return [re.sub(r"(?<=:)\d+|(?<===)\S+|(?<=landlock-)\d+", "", line) for line in text.splitlines() if line]


def test_the_demo_does_the_main_job_and_leaves_nothing_behind(sayso, sayso_home, workspace, tmp_path_factory):
    (sayso_home / "config.toml").write_text("this is not TOML, and is never read")
    temporary = tmp_path_factory.mktemp("temporary")
    printed = sayso.run("demo", env={"TMPDIR": str(temporary)}).stdout
    rest = flowing(printed)

    for words in (
        "The model here is scripted",
        "EXTENSION_NOT_APPROVED",
        "REVIEW spending r1",
        "Import the package requests==",
        "the demo approves, by passing the bundled file's hash",
        "You spent 236,936 yen.",
        "Changes since r1",
        "spending r2 may not open a connection",
        "got no connection",
        "The kernel denied it",
        "The host killed it",
        "spending r1 rolled back",
        "failed EXTENSION_HANDLER_TIMEOUT",
        "Its hash chain and its signatures verify.",
    ):
        assert words in rest
        assert "52000" not in rest
        rest = rest.partition(words)[2]
    assert [path.name for folder in (sayso_home, workspace, temporary) for path in folder.iterdir()] == ["config.toml"]

    shown = re.search(r"(?s)```text\n(.*?)```", (Path(__file__).parent.parent / "README.md").read_text("utf-8"))[1]
    lines = iter(without_numbers(printed))
    assert [line for line in without_numbers(shown) if line not in lines] == [], "the README shows another demo"


def in_process(*arguments, status, env=None):
    done = CliRunner().invoke(main, arguments, env=env, catch_exceptions=False)
    assert done.exit_code == status, done.output
    return flowing(done.output)


@pytest.mark.slow
def test_where_there_is_no_sandbox_the_demo_says_so():
    old_kernel = {"SAYSO_LANDLOCK_ABI": "0"}
    refused = in_process("demo", env=old_kernel, status=1)
    assert "There is no sandbox on this machine" in refused
    assert "sayso --no-sandbox demo" in refused

    told = in_process("--no-sandbox", "demo", env=old_kernel, status=0)
    assert "NOT refused: without a sandbox" in told
    assert "NOT denied: without a sandbox" in told
    assert "The kernel denied" not in told
    assert "The host killed it" in told


@pytest.mark.parametrize(
    ("old", "new", "failure"),
    [
        (b'rates.example"]', b'rates.example", "http://stranger.example"]', "the other host was not refused"),
        (b'["expenses.csv"]', b'["."]', "the read was not denied"),
        (b"while budget > 0", b"if budget > 0", "the loop was not killed"),
    ],
)
@pytest.mark.slow
def test_the_demo_fails_if_what_it_shows_did_not_happen(monkeypatch, old, new, failure):
    bundled = story._bundled
    monkeypatch.setattr(story, "_bundled", lambda name: bundled(name).replace(old, new))
    assert f"The demo failed: {failure}." in in_process("demo", status=1)
