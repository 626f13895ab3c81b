"""The permission policy."""

import tomllib
from pathlib import Path

import pytest
from pydantic import ValidationError

from powers import outcomes
from sayso.config.policy import Policy, Rule, conflict
from sayso.providers.scripted import call
from sayso.values.tool import Effect, Use

NETWORK = Use(Effect.NETWORK, confined=False)
RUN = Use(Effect.RUN)


def read(path, confined=True):
    return Use(Effect.READ, Path(path), confined)


def write(path, confined=True):
    return Use(Effect.WRITE, Path(path), confined)


@pytest.fixture
def workspace(tmp_path):
    # The brackets show that the workspace's own name is never taken for a glob.
    (tmp_path / "work [1]" / "src").mkdir(parents=True)
    return tmp_path / "work [1]"


@pytest.fixture
def policy(workspace):
    return lambda *rules, sandboxed=True: Policy([Rule(**rule) for rule in rules], workspace, sandboxed=sandboxed)


@pytest.fixture
def shell(workspace):
    return [RUN, read(workspace), write(workspace)]


def suggested(verdict):
    return tomllib.loads(verdict.hint.partition("\n")[2])["rules"]


def test_confined_work_is_allowed_and_anything_beyond_asks(policy, shell):
    assert policy().judge("bash", shell).action == "allow"
    verdict = policy().judge("bash", [*shell, NETWORK])
    assert (verdict.action, verdict.uses, verdict.what) == ("ask", (NETWORK,), "reach the network")
    assert policy().judge("read", [read("/etc/hosts", False)]).what == "read /etc/hosts"


def test_the_first_matching_rule_wins(policy, workspace):
    rules = policy({"action": "allow", "path": "src"}, {"action": "deny", "effect": "write"})
    assert rules.judge("write", [write(workspace / "src/a")]).action == "allow"
    assert rules.judge("read", [read(workspace / "a")]).action == "allow"
    verdict = rules.judge("write", [write(workspace / "srcs")])
    assert verdict.action == "deny"
    assert verdict.hint == 'Rule 2 in config.toml denies it:\n[[rules]]\naction = "deny"\neffect = "write"'


def test_deny_beats_ask(policy, shell, workspace):
    verdict = policy({"action": "deny", "effect": "write"}).judge("bash", [NETWORK, *shell])
    assert (verdict.action, verdict.uses, verdict.what) == ("deny", (write(workspace),), "write the workspace")


@pytest.mark.parametrize(
    ("pattern", "path", "matches"),
    [
        (".env", ".env", True),
        (".env", "src/.env", False),
        ("**/.env", ".env", True),
        ("**/.env", "src/deep/.env", True),
        ("**/.env", "src/.envy", False),
        ("*.pem", "a.pem", True),
        ("*.pem", "src/a.pem", False),
        ("s*/", "src/deep/a", True),
        ("src/**/test_*.py", "src/a/b/test_c.py", True),
        ("src/**/test_*.py", "src/a/b/c.py", False),
        ("./src/../lib", "lib/a", True),
        ("app/[id]", "app/[id]/page", True),
        (".", "a", True),
    ],
)
def test_paths_name_files_folders_and_globs(policy, workspace, pattern, path, matches):
    use = [read(workspace / path)]
    assert (policy({"action": "deny", "path": pattern}).judge("read", use).action == "deny") is matches
    allowing = policy({"action": "allow", "path": pattern}, {"action": "deny"})
    assert (allowing.judge("read", use).action == "allow") is matches


def test_paths_may_start_at_home_or_pass_through_links(policy, tmp_path, monkeypatch):
    (tmp_path / "link").symlink_to(tmp_path / "real")
    monkeypatch.setenv("HOME", str(tmp_path))
    use = [read(tmp_path / "real/a", False)]
    for pattern in ("~/link", f"{tmp_path}/link/*", "../link"):
        assert policy({"action": "allow", "path": pattern}).judge("read", use).action == "allow"


@pytest.mark.parametrize("pattern", [".env", "**/*.pem", "src/*/key"])
def test_a_denied_path_stops_a_tool_that_could_reach_it(policy, shell, pattern):
    verdict = policy({"action": "deny", "path": pattern}).judge("bash", shell)
    assert verdict.action == "deny"
    assert 'tool = "read"' in verdict.hint
    assert policy({"action": "ask", "path": pattern}).judge("bash", shell).action == "ask"
    assert policy({"action": "deny", "path": pattern, "tool": "read"}).judge("bash", shell).action == "allow"


def test_a_denied_path_leaves_folders_that_cannot_reach_it(policy, shell, workspace):
    assert policy({"action": "deny", "path": "../other"}).judge("bash", shell).action == "allow"
    assert policy({"action": "deny", "path": "l*/key"}).judge("count", [read(workspace / "src")]).action == "allow"


def test_a_denied_program_stops_a_shell(policy, shell):
    assert policy({"action": "deny", "effect": "run", "path": "/usr/bin/gcc"}).judge("bash", shell).action == "deny"


def test_allowing_a_path_does_not_allow_the_folder_around_it(policy, shell):
    rules = policy({"action": "allow", "path": "src"}, {"action": "deny", "effect": "write"})
    assert rules.judge("bash", shell).action == "deny"


def test_a_link_in_the_workspace_can_tighten_a_rule_but_not_widen_it(policy, workspace, tmp_path):
    (workspace / "build").symlink_to(tmp_path / "elsewhere")
    use = [write(tmp_path / "elsewhere/a", False)]
    for pattern in ("build", "../work [[]1]/build"):
        assert policy({"action": "allow", "path": pattern}).judge("write", use).action == "ask"
    assert policy({"action": "deny", "path": "build"}).judge("write", use).action == "deny"


def test_a_tool_without_uses_is_matched_by_name(policy):
    assert policy({"action": "deny", "effect": "read"}, {"action": "deny", "path": "."}).judge("add", []).action == (
        "allow"
    )
    verdict = policy({"action": "deny", "tool": "session_*"}).judge("session_search", [])
    assert (verdict.action, verdict.what) == ("deny", "use session_search")


@pytest.mark.parametrize(
    "uses",
    [[], [NETWORK], [read('/srv/a "b" [c]*\n\x7f\x1bé😀', False), write("/srv/d", False), RUN]],
)
def test_the_hint_holds_the_rules_that_would_allow_the_call(policy, uses):
    verdict = policy({"action": "ask"}).judge("tool", uses)
    assert "above rule 1" in verdict.hint
    assert verdict.what.isprintable()
    allowed = policy(*suggested(verdict), {"action": "ask"})
    assert allowed.judge("tool", uses).action == "allow"
    assert allowed.judge("other", uses).action == "ask"


def test_the_session_remembers_one_tool_and_one_use(policy):
    rules, use = policy({"action": "ask", "tool": "add"}), [read("/srv/a", False)]
    rules.allow_for_session("read", rules.judge("read", use))
    rules.allow_for_session("add", rules.judge("add", []))
    assert rules.judge("read", use).action == rules.judge("add", []).action == "allow"
    assert rules.judge("read", [read("/srv/b", False)]).action == rules.judge("edit", use).action == "ask"


def test_a_denial_cannot_be_remembered_away(policy):
    rules = policy({"action": "deny"})
    rules.allow_for_session("bash", rules.judge("bash", [NETWORK]))
    assert rules.judge("bash", [NETWORK]).action == "deny"


def test_without_a_sandbox_every_command_asks(policy, shell, workspace):
    rules = policy({"action": "allow"}, sandboxed=False)
    rules.allow_for_session("bash", rules.judge("bash", shell))
    assert rules.judge("bash", shell).action == "ask"
    assert rules.judge("read", [read(workspace / "a")]).action == "allow"
    assert policy({"action": "deny"}, sandboxed=False).judge("bash", shell).action == "deny"


@pytest.mark.parametrize(
    "keys",
    [{"effect": "network", "path": "example.com"}, {"path": "*/../a"}, {"path": ""}, {"path": "a\0"}, {"tools": "a"}],
)
def test_a_rule_that_could_never_match_is_refused(keys):
    with pytest.raises(ValidationError):
        Rule(action="deny", **keys)


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        ([read("/w/a")], [read("/w/a")], False),
        ([write("/w/a")], [write("/w/ab")], False),
        ([write("/w/a")], [read("/w/a")], True),
        ([write("/w/a")], [read("/w")], True),
        ([Use(Effect.WRITE)], [read("/w")], True),
        ([RUN], [read("/elsewhere")], True),
        ([NETWORK], [NETWORK], True),
        ([NETWORK], [write("/w")], False),
        ([], [RUN], False),
    ],
)
def test_calls_conflict_when_their_order_could_matter(a, b, expected):
    assert conflict(a, b) is conflict(b, a) is expected


@pytest.mark.parametrize("pattern", [".env*", "**/.env", "**/keys"])
async def test_a_glob_that_denies_also_matches_the_name_of_a_link(open_session, workspace, pattern):
    (workspace / "src/prod.txt").write_text("secret")
    (workspace / ".env").symlink_to("src/prod.txt")
    (workspace / "keys").symlink_to("src")
    session = await open_session({"rules": [Rule(action="deny", tool="read", path=pattern)]})
    [result] = await outcomes(session, call("read", path="keys/prod.txt" if "keys" in pattern else "./.env"))
    assert result.code == "TOOL_DENIED" and "could reach" not in result.text


@pytest.mark.parametrize(("keys", "words"), [({"tool": "Bash"}, 'called "bash"'), ({"path": "*.{pem,key}"}, "braces")])
def test_a_rule_that_would_silently_match_nothing_is_refused(keys, words):
    with pytest.raises(ValidationError, match=words):
        Rule(action="deny", **keys)
