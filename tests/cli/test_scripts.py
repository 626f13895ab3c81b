"""Piped input, flags, exit status and bad input, through the installed command, with no model."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from blake3 import blake3

from driving import COMMAND, EXAMPLES, eventually, extension
from sayso import Code

GREETING = EXAMPLES / "extensions" / "greeting.py"
HASH = blake3(GREETING.read_bytes()).hexdigest()


def results(lines):
    return [line for line in lines if line["type"] == "result"]


def test_each_line_ends_with_one_result_and_the_session_goes_on(sayso, workspace):
    (workspace / "bad.py").write_text("def broken(:\n")
    expected = {
        "/hlep": Code.UNKNOWN_COMMAND,
        "/extension aprove": Code.UNKNOWN_COMMAND,
        "/extension approve greeting": Code.USAGE,
        "/extension inspect nothing": Code.NOT_FOUND,
        "/extension define missing.py": Code.FILE_UNREADABLE,
        "/extension define .": Code.FILE_UNREADABLE,
        "/extension define bad.py": Code.SOURCE_INVALID,
        "/extension call greet {": Code.INVALID_ARGUMENTS,
        "/constraint revoke nothing": Code.USAGE,
        "/fork 7": Code.USAGE,
        "/model nobody:nothing": Code.MODEL_NOT_CONFIGURED,
        "/skill:nothing": Code.UNKNOWN_COMMAND,
        "Hello": Code.MODEL_NOT_CONFIGURED,
        "/etc/hosts is a prompt": Code.MODEL_NOT_CONFIGURED,
        "H\0i\0": Code.USAGE,
        "": None,
        "/compact": None,
        "/help": None,
        "/quit": None,
    }
    lines = sayso.json(input="\ufeff" + "\r\n".join([*expected, "/never-read"]))
    assert lines[0].keys() == {"type", "id", "ledger"}
    assert [line["code"] for line in results(lines)] == list(expected.values())
    assert all(list(line) == ["type", "ok", "code", "message", "data"] for line in results(lines))
    assert "Did you mean /help?" in results(lines)[0]["message"]


def test_a_script_runs_what_is_approved_and_reports_what_is_pending(sayso, workspace):
    (workspace / "my other.py").write_text(extension(""))
    (workspace / "other.py").write_text(extension(""))
    flags = ["--extension", GREETING, "--extension", "other.py", "--approve", f"greeting@{HASH}"]
    call = '/extension call greet {"name": "世界", "language": "ja"}'
    done = sayso.run(*flags, "--approve", f"other@{HASH}", "-p", call, env={"LC_ALL": "C"}, status=1)
    assert done.stdout == "こんにちは, 世界!\n"
    assert f"/extension approve other r1 {blake3((workspace / 'other.py').read_bytes()).hexdigest()}" in done.stderr
    assert f"--approve other@{HASH} matched no revision" in done.stderr
    assert "cannot be an extension id" in sayso.run("--extension", "my other.py", status=1).stderr


@pytest.mark.parametrize("mode", [["-p", "/help"], []], ids=["-p", "piped"])
@pytest.mark.parametrize("fault", ["other bytes", "another id", "a failed check", "never defined"])
def test_guarantee_2_a_script_whose_approval_started_nothing_has_failed(sayso, workspace, fault, mode):
    (workspace / "one.py").write_text(source := extension(f"def test_it(): assert {fault != 'a failed check'}"))
    hash = HASH if fault == "other bytes" else blake3(source.encode()).hexdigest()
    flags = ["--approve", f"{'won' if fault == 'another id' else 'one'}@{hash}"]
    flags += [] if fault == "never defined" else ["--extension", "one.py"]
    failed = bool(mode) or fault != "never defined"  # The model of a piped session need not write it.
    assert ("started nothing" in sayso.run(*flags, *mode, status=int(failed)).stderr) == failed


@pytest.mark.slow
def test_a_script_may_approve_either_of_two_hashes_and_json_ends_with_the_failure(sayso, workspace):
    (workspace / "one.py").write_text(source := extension(""))
    wrong, right = (f"--approve=one@{hash}" for hash in (HASH, blake3(source.encode()).hexdigest()))
    sayso.run(wrong, right, "-p", "/extension define one.py")
    last = sayso.json(wrong, input="/extension define one.py\n", status=1)[-1]
    assert (last["type"], last["ok"], last["code"]) == ("result", False, "EXTENSION_NOT_APPROVED")


def test_a_path_may_hold_spaces_and_a_fork_goes_on_in_the_new_session(sayso, workspace):
    (workspace / "my tools").mkdir()
    (workspace / "my tools" / "a.py").write_text(extension(""))
    lines = sayso.json(input='/extension define my tools/a.py\n/extension define "my tools/a.py"\n/fork\n/ext\n')
    first, second, fork, listed = (line["data"] for line in results(lines))
    assert first == second
    assert [line["id"] for line in lines if line["type"] == "session"] == [fork["parent"], fork["id"]]
    assert [each["id"] for each in listed["extensions"]] == ["a"]


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["-p", "Hello"], 1, "no model is set"),
        (["--resume", "../key"], 1, "there is no session"),
        (["--continue"], 1, "has no session yet"),
        (["--approve", "greeting"], 2, "ID@HASH"),
        (["--env-file", "missing"], 1, "cannot be read"),
        (["--continue", "--resume", "a"], 2, "only one of"),
        (["--restore"], 2, "needs --resume"),
        (["audti"], 2, "Did you mean audit?"),
        (["extension", "check", "missing.py"], 1, "cannot read missing.py"),
    ],
)
@pytest.mark.slow
def test_bad_flags_get_a_message_and_a_status(sayso, sayso_home, arguments, status, words):
    assert words in sayso.run(*arguments, status=status).stderr


@pytest.mark.slow
def test_a_session_belongs_to_one_workspace(sayso, tmp_path):
    session = sayso.json()[0]["id"]
    sayso.workspace = tmp_path
    assert sayso.json("--resume", session, status=1)[0]["code"] == Code.WORKSPACE_MISMATCH


def test_check_shows_the_review_and_stores_nothing(sayso, workspace, sayso_home):
    source = extension("prompt('a', 'x\\u202ey')\nprint('\x1b[2K')" + " " * 500 + "; 1", read=["."], network=["a.test"])
    (workspace / "a.py").write_text(source, "utf-8")
    shown = sayso.run("extension", "check", "a.py").stdout
    assert all(words in shown for words in ("x<U+202E>y", "<U+001B>[2K", "could send away", "long run of blanks"))
    assert shown.endswith(f"--approve a@{blake3(source.encode()).hexdigest()}\n")
    assert "\x1b" not in shown
    assert os.listdir(sayso_home) == []


def test_an_env_file_is_mentioned_and_not_read(sayso, workspace):
    (workspace / ".env").write_text("OPENAI_API_KEY=sk-0123456789")
    assert "--env-file .env" in sayso.run().stderr
    assert "--env-file" not in sayso.run("--env-file", ".env").stderr


@pytest.mark.slow
def test_doctor_fails_where_there_is_no_sandbox(sayso):
    assert "Enforced. Denied to workers and programs:\n  Read a file outside its grants\n" in sayso.run("doctor").stdout
    assert "--no-sandbox" in sayso.run("doctor", env={"SAYSO_LANDLOCK_ABI": "0"}, status=1).stdout


def test_a_command_that_calls_no_model_does_not_import_the_provider_library(sayso):
    imported = sayso.run("--model", "ollama:any", input="/help\n", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "sayso.session" in imported
    assert [name for name in ("pydantic_ai", "prompt_toolkit", "jsonschema", "starlette") if name in imported] == []


def test_run_as_a_module_it_imports_nothing_from_the_workspace(workspace):
    (workspace / "click.py").write_text("raise SystemExit('the workspace was imported')")
    done = subprocess.run([sys.executable, "-m", "sayso", "--version"], cwd=workspace, capture_output=True, text=True)
    assert done.stdout.startswith("sayso ")


@pytest.mark.slow
def test_the_scratch_of_a_killed_session_is_swept_and_that_of_a_live_one_is_not(sayso, sayso_home):
    killed, live = sayso.script(), sayso.script()
    for script in (killed, live):
        script.install(GREETING)
    killed.process.kill()
    killed.process.wait()
    assert {name.partition(".")[0] for name in os.listdir(sayso_home / "scratch")} == {killed.id, live.id}
    sayso.run()
    assert {name.partition(".")[0] for name in os.listdir(sayso_home / "scratch")} == {live.id}


@pytest.mark.slow
def test_a_reader_that_goes_away_closes_the_session_in_order(sayso):
    script = sayso.script()
    script.install(GREETING)
    script.process.stdout.close()
    script.type('/extension call greet {"name": "Ada"}')
    assert eventually(lambda: script.process.poll() is not None)
    assert sayso.json("audit")[-1]["type"] == "extension/stopped"


@pytest.mark.slow
def test_continue_goes_on_in_the_fork_that_was_left_last(sayso):
    lines = sayso.json(input="/constraint add a b\n/fork\n")
    assert sayso.json("--continue")[0]["id"] == results(lines)[-1]["data"]["id"]


@pytest.mark.slow
def test_a_command_is_reported_once_and_what_follows_from_it_is_reported_too(sayso):
    lines = [f"define {GREETING}", "run greeting r1", f"approve greeting r1 {HASH}", "run greeting r1"]
    lines += ['call greet {"name": "Ada"}', "call greet {}", "revoke greeting r1"]
    done = sayso.run(input="".join(f"/extension {line}\n" for line in lines))
    assert [line for line in done.stderr.splitlines()[1:] if line[0] == "·"] == ["· greeting r1 stopped: revoked"]
    assert [done.stderr.count(code) for code in (Code.NOT_APPROVED, Code.INVALID_ARGUMENTS)] == [1, 1]
    assert "Hello, Ada!" in done.stdout

    defined = sayso.run("--approve", f"greeting@{HASH}", "-p", f"/extension define {GREETING}")
    assert "It is running." in defined.stdout


@pytest.mark.slow
def test_input_that_a_prompt_leaves_unread_is_mentioned(sayso):
    assert "standard input is not read" in sayso.run("-p", "/help", input="a diff").stderr
    assert "standard input" not in sayso.run("-p", "/help").stderr


@pytest.mark.slow
def test_a_kept_extension_takes_one_line_of_a_script(sayso):
    sayso.run("extension", "add", GREETING)
    [line] = sayso.run().stderr.splitlines()[1:]
    assert line.endswith(f"/extension approve greeting r1 {HASH}")


@pytest.mark.parametrize("arguments", [["--help"], ["-p", "/help"], ["--json", "-p", "/help"], ["extension", "list"]])
@pytest.mark.slow
def test_output_to_a_full_disk_is_an_error_and_no_traceback(workspace, arguments):
    with open("/dev/full", "w") as full:
        done = subprocess.run([COMMAND, *arguments], stdout=full, stderr=subprocess.PIPE, text=True, cwd=workspace)
    assert (done.returncode, "Traceback" in done.stderr) == (1, False)
    assert "No space left on device" in done.stderr


@pytest.mark.slow
def test_a_fork_does_not_send_the_first_providers_key_to_another(sayso, server):
    server.add("One.", "Two.")
    env = {"SAYSO_API_KEY": "sk-first-0123456789", "OPENAI_API_KEY": "sk-second-0123456789"}
    env |= {"OPENAI_BASE_URL": server.url, "ANTHROPIC_BASE_URL": server.url}
    sayso.run("--model", "anthropic:any", input="/model openai-chat:any\nHi.\n/fork\nHi.\n", env=env)
    assert [headers["authorization"] for headers in server.headers] == ["Bearer sk-second-0123456789"] * 2


@pytest.mark.slow
def test_a_damaged_header_does_not_send_commands_to_an_older_session(sayso):
    *_, latest = (Path(sayso.json("-p", "/constraint add a b")[0]["ledger"]) for _ in range(2))
    latest.write_bytes(b"x" + latest.read_bytes())
    for command in (["--continue"], ["audit", "verify"]):
        error = sayso.run(*command, status=1).stderr
        assert latest.stem in error and "line 1" in error


@pytest.mark.slow
def test_an_address_that_an_env_file_cannot_set_is_mentioned(sayso, workspace):
    (workspace / ".env").write_text("OPENAI_BASE_URL=http://127.0.0.1:9/v1\n")
    assert "it did not set OPENAI_BASE_URL" in sayso.run("--env-file", ".env").stderr
    assert "did not set" not in sayso.run("--env-file", ".env", env={"OPENAI_BASE_URL": "http://127.0.0.1:9/v1"}).stderr


@pytest.mark.parametrize("piped", [False, True])
@pytest.mark.slow
def test_an_address_in_an_env_file_is_reported_as_ignored(sayso, workspace, piped):
    (workspace / "keys").write_text(text := "OPENAI_BASE_URL=http://127.0.0.1:1\nOTHER=1\n")
    done = sayso.run("--env-file", "/dev/stdin" if piped else "keys", "-p", "/help", input=text * piped)
    assert "did not set OPENAI_BASE_URL. Export" in done.stderr


@pytest.mark.parametrize("arguments", ["audit", "sessions list --here", "--continue"])
@pytest.mark.slow
def test_a_deleted_current_folder_is_named_as_the_cause(sayso, arguments):
    sayso.command = ["sh", "-c", 'rmdir "$PWD" && exec "$0" "$@"', COMMAND]
    assert "the current folder cannot be used" in sayso.run(*arguments.split(), status=1).stderr


def test_under_nohup_a_hangup_is_ignored(sayso):
    sayso.command = ["nohup", COMMAND]
    script = sayso.script()
    script.process.send_signal(signal.SIGHUP)
    assert script.send("/help")["ok"] and script.close() == 0


@pytest.mark.slow
def test_what_last_ran_is_mentioned_only_if_it_is_not_restored(sayso):
    sayso.run("--extension", GREETING, "--approve", f"greeting@{HASH}")
    assert "Last running: greeting r1" in sayso.run("--continue").stderr
    assert "Last running" not in sayso.run("--continue", "--restore").stderr


def test_packages_are_to_be_resolved_before_the_approve_command(sayso, workspace):
    (workspace / "d.py").write_text('# /// script\n# dependencies = ["leaf"]\n# ///\n"""Needs one."""\n')
    assert "with: /extension resolve d r1, and then /extension approve d r1 " in sayso.run("--extension", "d.py").stderr


@pytest.mark.slow
def test_a_path_with_spaces_may_be_bare_quoted_or_escaped(sayso, workspace):
    (workspace / "mes outils").mkdir()
    (workspace / "mes outils/my-tool.py").write_bytes(GREETING.read_bytes())
    script = sayso.script()
    for path in ("mes outils/my-tool.py", "'mes outils/my-tool.py' ", r"mes\ outils/my-tool.py "):
        assert script.ok(f"/extension define {path}") == {"extension": "my-tool", "revision": "r1", "hash": HASH}
