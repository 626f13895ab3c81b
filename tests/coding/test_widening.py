"""What the person can open to the shell, and how a refusal names it."""

import fcntl
import json
import os
import re
import shutil
import socket
import sys
import tomllib
from pathlib import Path

import pytest

import model_server
from powers import Answering, audit, notices, outcomes
from sayso import load_settings
from sayso.config.always import save_grants
from sayso.config.shell import for_workspace
from sayso.disk.files import locked
from sayso.providers.scripted import call as ask
from sayso.values.tool import Effect, Use
from sayso_approvals.errors import Code, SaysoError

PYTHON = Path(sys.executable).resolve()


@pytest.fixture
def library(tmp_path):
    (tmp_path / "the library").mkdir()
    (tmp_path / "the library/book.txt").write_text("chapter\n")
    return tmp_path / "the library"


async def test_guarantee_4_a_granted_path_opens_just_that_far(bench, library, person, namespace):
    (person / "reports").mkdir()
    (person / "diary").write_text("hunter2")
    call = bench(read=["../the library"], write=["~/reports"])
    assert (await call("bash", command=f"cp '{library}/book.txt' ~/reports && chmod 600 ~/reports/*")).code is None
    assert (person / "reports/book.txt").read_text() == "chapter\n"
    for line in (f"touch '{library}/new'", f"cat {person}/diary", "cat ~/reports/../diary"):
        assert (await call("bash", command=line)).code is Code.TOOL_FAILED
    asks = [
        not call.plan(tool, path=path, **more).uses[0].confined
        for tool, more in {"read": {}, "write": {"content": ""}}.items()
        for path in (f"{library}/book.txt", "~/reports/a", "~/diary")
    ]
    assert asks == [False, False, True, True, False, True]


async def test_guarantee_4_no_entry_opens_private_state_or_follows_the_models_link(bench, home, workspace, library):
    (workspace / "out").symlink_to(library)
    call = bench(read=[str(home.state), "../missing*"], write=["out"])
    text = (await call("bash", command=f"cat {home.key} out/book.txt")).text
    assert "signing" not in text and "chapter" not in text
    private, missing, link = call.coding.notes()
    assert "private state" in private and "Wildcards" in missing and "could have made the link" in link


async def test_guarantee_4_variables_get_in_by_name_and_keys_never(open_session, sayso_home, monkeypatch):
    given = {"DATABASE_URL": "db", "NODE_ENV": "test", "OTHER": "hunter2", "TERM": "mine", "XDG_CACHE_HOME": "hunter2"}
    keys = {"OPENAI_API_KEY": "hunter2", "SAYSO_API_KEY": "sk-0123456789", "NODE_COPY": "Bearer sk-0123456789"}
    for name, value in (given | keys | {"OTHER_URL": "hunter2"}).items():
        monkeypatch.setenv(name, value)
    (sayso_home / "config.toml").write_text('[shell]\nenv = ["DATABASE_URL", "NODE_*", "*KEY", "SAY*", "TERM", "X*"]')
    listing, missed = await outcomes(
        await open_session(), ask("bash", command="env"), ask("bash", command="echo ${OTHER_URL:?}")
    )
    assert {"DATABASE_URL=db", "NODE_ENV=test", "TERM=mine"} <= {*listing.text.splitlines()}
    assert not re.search("hunter2|SAYSO_|NODE_COPY", listing.text)
    assert 'env = ["OTHER_URL"]' in missed.text


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ('env = ["ANTHROPIC_API_KEY"]', "cannot be granted"),
        ('env = ["SAYSO_*"]', "cannot be granted"),
        ('env = ["NODE_ENV=test"]', "only the name"),
        ('read = ["$HOME/a"]', "not expanded"),
        ('write = [""]', "empty"),
        ('hide = ["*.{pem,key}"]', "braces"),
        ('hide = ["!.env.example"]', "no exceptions"),
        ('hide = ".env"', "list"),
        ('hidden = [".env"]', "hide"),
    ],
)
def test_an_entry_that_cannot_work_is_refused_with_its_line(sayso_home, line, said):
    (sayso_home / "config.toml").write_text(f"[shell]\n{line}\n")
    with pytest.raises(SaysoError, match=f"(?s)line 2.*{said}"):
        load_settings(os.environ)


@pytest.mark.parametrize(
    ("answer", "later", "next_session"),
    [("once", False, False), ("session", True, False), ("always", True, True), ("denied", False, False)],
)
async def test_guarantee_4_an_answer_lasts_as_long_as_it_says(
    open_session, library, sayso_home, workspace, answer, later, next_session
):
    (sayso_home / "config.toml").write_text("# Mine.\n")
    with socket.create_server(("127.0.0.1", 0)) as server:
        host = f"tcp://127.0.0.1:{(port := server.getsockname()[1])}"
        lines = [f"cat '{library}/book.txt'", f"echo > /dev/tcp/127.0.0.1/{port}"]
        session = await open_session(person=(person := Answering(answer)))
        asking = ask("bash", command=" && ".join(lines), read=[str(library)], hosts=[host])
        first, *rest = await outcomes(session, asking, *(ask("bash", command=line) for line in lines))
        assert (first.code is None, [each.code is None for each in rest]) == (answer != "denied", [later] * 2)
        assert [what for _, what in person.asked] == [f"read {library} and reach {host}"]
        results = await outcomes(await open_session(), *(ask("bash", command=line) for line in lines))
        assert [each.code is None for each in results] == [next_session] * 2
    saved = {"workspaces": {str(workspace): {"shell": {"read": [str(library)], "hosts": [host]}}}}
    text = (sayso_home / "config.toml").read_text()
    assert text.startswith("# Mine.\n") and tomllib.loads(text) == (saved if next_session else {})
    assert bool(audit(session, "allowed always")) == next_session


async def test_always_is_only_for_what_the_table_can_hold_and_says_if_it_was_not_saved(
    open_session, library, sayso_home
):
    session = await open_session(person=Answering("always", "always"))
    (sayso_home / "config.toml").write_text("broken")
    calls = [ask("bash", command="true", network=True), ask("bash", command="true", write=[str(library)])]
    assert [each.code for each in await outcomes(session, *calls)] == [Code.TOOL_DENIED, None]
    assert "this session only" in notices(session)[-1]


@pytest.mark.parametrize(
    "before",
    [
        '[workspaces."/other".shell]\nread = ["/a"]\n\n[[rules]]\naction = "ask"',
        '[workspaces."{}/".shell]\r\nread = [\r\n  "/a",  # mine\r\n]\r\n',
        '[workspaces."{}"]\nshell.read = ["/a"]\n[shell]\nenv = ["A"]\n[workspaces."/other".shell]\n',
        'workspaces = {{ "/other" = {{ shell = {{ read = ["/a"] }} }} }}',
        '\ufeff[workspaces]\n"{}" = {{ shell = {{ read = ["/a"] }} }}',
    ],
)
def test_always_is_added_however_the_tables_are_written(home, workspace, before):
    home.config.write_text(before.format(workspace))
    old = load_settings({}, home=home)
    save_grants(home, workspace, [Use(Effect.READ, Path('/b "c"')), Use(Effect.WRITE, Path("/d"))])
    new = load_settings({}, home=home)
    had, has = (for_workspace(each.shell, each.workspaces, workspace) for each in (old, new))
    assert (has.read, has.write) == ((*had.read, '/b "c"'), ("/d",))
    assert (new.shell, new.rules, new.workspaces.get("/other")) == (old.shell, old.rules, old.workspaces.get("/other"))


@pytest.mark.parametrize(
    ("rule", "code"),
    [('tool = "bash"', Code.TOOL_DENIED), ('tool = "bash"\npath = "../the library"', None), ('effect = "read"', None)],
)
async def test_guarantee_4_a_rule_that_allows_bash_does_not_open_every_path(
    open_session, sayso_home, library, rule, code
):
    (sayso_home / "config.toml").write_text(f'[[rules]]\naction = "allow"\n{rule}')
    [result] = await outcomes(await open_session(), ask("bash", command="true", read=[str(library)]))
    assert result.code == code


async def test_a_rule_about_one_host_holds_within_a_wider_entry_and_stops_no_other_command(open_session, sayso_home):
    with socket.create_server(("127.0.0.1", 0)) as server:
        host = f"tcp://127.0.0.1:{(port := server.getsockname()[1])}"
        server.setblocking(False)
        for action in ("deny", "ask"):
            rule = f'[[rules]]\naction = "{action}"\nhost = "{host}"'
            (sayso_home / "config.toml").write_text(f'[shell]\nhosts = ["{host}"]\n{rule}')
            line = f"exec 3<>/dev/tcp/127.0.0.1/{port}; echo >&3; cat <&3"
            plain, refused = await outcomes(await open_session(), ask("bash", command="ls"), ask("bash", command=line))
            assert plain.code is None and "[Network: a rule" in refused.text
            assert ("hosts=" in refused.text) == (action == "ask")
        with pytest.raises(BlockingIOError):
            server.accept()


def test_a_request_for_what_no_answer_should_open_is_refused_unasked(bench, home, person, workspace):
    (person / ".cache/pip").mkdir(parents=True)
    (workspace / ".env").touch()
    call = bench(hide=[".env"])
    refused = {str(home.key): "private state", "~/.cache/pip": "unconfined", ".env": "hidden", "../no": "No such file"}
    for name, said in (refused | {"/proc/1": "/proc", "a\0": "null"}).items():
        with pytest.raises(SaysoError, match=said):
            call.plan("bash", command="true", write=[name])
    assert all(use.confined for use in call.plan("bash", command="true", write=["."]).uses)


async def test_a_requested_path_makes_no_link_outside_the_shells_home(call, home, library):
    assert (await call("bash", command="true", read=[f"~/../{library.name}"])).code is None
    assert not list(home.scratch.rglob(library.name))


@pytest.mark.parametrize(
    ("line", "grant"),
    [
        ("cat '{0}/book.txt'", 'read=["{0}/book.txt"]'),
        ("ls '../the library'; true", 'read=["{0}"]'),
        ("echo more >> '{0}/book.txt'", 'write=["{0}/book.txt"]'),
        ("mkdir -p '{0}/a'", 'write=["{0}"]'),
        ("{1} -c \"open('{0}/book.txt')\"", 'read=["{0}/book.txt"]'),
        ("cat '{0}/book.txt' 2>/dev/null", 'read=["{0}/book.txt"]'),
        ("mkdir -p a; cd a && cat '../../the library/book.txt'", 'read=["{0}/book.txt"]'),
        ("cat ~/notes.txt", 'read=["{2}/notes.txt"]'),
    ],
)
async def test_a_failure_names_the_narrowest_grant_and_that_is_enough(call, library, person, namespace, line, grant):
    (person / "notes.txt").touch()
    line, grant = (each.format(library, PYTHON, person) for each in (line, grant))
    assert f"call bash again with {grant}, and" in (await call("bash", command=line)).text
    key, _, paths = grant.partition("=")
    again = await call("bash", command=line, **{key: json.loads(paths)})
    assert again.code is None and "Sandbox" not in again.text


async def test_no_grant_is_suggested_for_what_should_stay_closed_or_is_not_the_sandboxs_doing(
    call, person, home, namespace
):
    for name in (".cache/pip", ".cargo/bin", ".ssh"):
        (person / name).mkdir(parents=True)
    closed = [f"touch {person}/{name}/a" for name in (".cache/pip", ".cargo/bin", ".")]
    for line in (*closed, f"ls {person}/.ssh", f"cat {home.key}", *["touch /tmp/sayso-never"] * (not namespace)):
        text = (await call("bash", command=line)).text
        assert "[Sandbox: " in text and "call bash again" not in text, text
    for line in (
        "cat missing ../missing /tmp/no/a",
        "touch own; chmod 0 own; cat own",
        "ls /usr/missing/../bin; false",
    ):
        assert "Sandbox" not in (await call("bash", command=line)).text


async def test_a_path_from_an_unknown_folder_does_not_earn_a_wide_grant(call):
    assert "Sandbox" not in (await call("bash", command="echo 'cat: ../a/b/c: Permission denied.'; false")).text


async def test_package_caches_outlast_the_session_and_belong_to_one_workspace(bench, home, library, person):
    line, counts = "mkdir -p $UV_CACHE_DIR && cd $UV_CACHE_DIR && echo x >> a && cat a && pwd", []
    for call in (bench(), bench(), bench(library)):
        *seen, cache, _ = (await call("bash", command=line)).text.splitlines()
        os.link(f"{cache}/a", linked := library / str(len(counts)))  # As uv does. It is none of the private files.
        assert (await call("read", path=str(linked))).text.startswith("x")
        counts.append(len(seen))
        folder = home.shell_caches / Path(cache).relative_to(home.shell_caches).parts[0]
        with pytest.raises(BlockingIOError), locked(folder, fcntl.LOCK_EX | fcntl.LOCK_NB):
            pass  # It is held, and so safe from cleaning, until the session closes.
        call.coding.close()
        with locked(folder, fcntl.LOCK_EX | fcntl.LOCK_NB):
            pass
    assert counts == [1, 2, 1] and not any(person.iterdir()) and not home.downloads.exists()


async def test_the_persons_own_cache_is_used_where_they_grant_it(bench, person):
    (person / ".cargo/registry/index").mkdir(parents=True)
    result = await bench(read=["~/.cargo/registry"])("bash", command="ls ${CARGO_HOME:-~/.cargo}/registry")
    assert result.text == "index\n[Exit status 0.]"
    assert "which you run unconfined" in bench(write=["~/.cargo/registry"]).coding.notes()[0]


async def test_downloads_still_last_where_the_persons_settings_are_granted(bench, person):
    (person / ".cargo/registry/theirs").mkdir(parents=True)
    (person / ".cargo/config.toml").write_text("mirror\n")
    line = "cd ${CARGO_HOME:-~/.cargo} && cat config.toml && mkdir -p registry && echo x >> registry/a; cat registry/a"
    for seen in ("x\n", "x\nx\n"):
        call = bench(read=["~/.cargo/config.toml"])
        assert (await call("bash", command=line)).text == f"mirror\n{seen}[Exit status 0.]"
        call.coding.close()
    assert os.listdir(person / ".cargo/registry") == ["theirs"]


async def test_guarantee_4_the_host_runs_no_program_from_a_folder_that_the_shell_may_write(bench, library, monkeypatch):
    monkeypatch.setenv("PATH", str(library), prepend=":")
    call = bench(write=[str(library)])
    assert (await call("bash", command=f"cp {shutil.which('false')} '{library}/bash'")).code is None
    assert (await call("bash", command="true")).code is None


@pytest.mark.slow
def test_add_dir_opens_a_folder_to_the_shell_and_the_file_tools(sayso, server, library):
    calls = [
        model_server.call("write", path="../the library/a", content="a"),
        model_server.call("bash", command="cp '../the library/a' '../the library/b'"),
    ]
    server.add(calls, "Done.")
    sayso.run("--model", "scripted", "--base-url", server.url, "--add-dir", "../the library", "-p", "Go.")
    assert (library / "b").read_text() == "a"
    assert "no such folder" in sayso.run("--add-dir", "../nothing", "-p", "Go.", status=2).stderr
