"""AGENTS.md and skills."""

import os

import pytest

from powers import notices, outcomes
from sayso.providers.scripted import call
from sayso.session.commands import execute
from sayso.values.skill import Skill
from sayso_approvals.errors import SaysoError

CLEAN = "---\nname: setup\ndescription: Set up: hooks and tools\n---\nStep one.\n\n---\nStep two.\n"


@pytest.fixture
def skill(workspace):
    def make(data=CLEAN, name="setup", folder=workspace / ".agents/skills"):
        (folder / name).mkdir(parents=True, exist_ok=True)
        (folder / name / "SKILL.md").write_bytes(data if isinstance(data, bytes) else data.encode())
        return folder / name / "SKILL.md"

    return make


def test_an_empty_workspace_adds_nothing(instructions):
    assert instructions.prompt() == ("", [])


def test_the_prompt_lists_skills_without_their_bodies_and_follows_the_files(instructions, workspace, skill):
    (workspace / "AGENTS.md").write_bytes("\ufeffUse tabs.\r\nBe brief, André.\r\n".encode())
    path = skill()
    text, warnings = instructions.prompt()
    assert "(AGENTS.md)\n\nUse tabs.\nBe brief, André.\n\n" in text
    assert text.endswith("- setup (.agents/skills/setup/SKILL.md): Set up: hooks and tools")
    assert "Step one" not in text
    assert not warnings
    path.unlink()
    (workspace / "AGENTS.md").write_text("Use spaces.")
    assert instructions.prompt() == ("# Project instructions (AGENTS.md)\n\nUse spaces.", [])


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        "\n" + CLEAN.rstrip().replace("name: ", "name:\t"),
        CLEAN.replace("name: setup\n", ""),
        CLEAN.replace("name: setup", "metadata:\n  name: other\nname: 'setup'  # comment"),
        CLEAN.replace("Set up: hooks and tools", '"Set up: hooks and \\x74ools"'),
        CLEAN.replace("Set up: hooks and tools", ">-\n  Set up: hooks\n\n  and tools\nlicense: MIT"),
        CLEAN.replace("hooks and", "hooks\n\tand"),
    ],
)
def test_a_skill_loads_as_people_save_it(instructions, skill, text):
    path = skill(text)
    assert instructions.skills() == [Skill("setup", "Set up: hooks and tools", path)]
    assert instructions.expand("setup", "for <this> repo") == (
        "Follow the skill setup. Its paths are relative to .agents/skills/setup.\n\n"
        "<skill>\nStep one.\n\n---\nStep two.\n</skill>\n\nfor <this> repo"
    )


@pytest.mark.parametrize("value", ["[beta] Deploys", "no", "`make` it", "!!python/name:os.system x: y", "[" * 15_000])
def test_a_description_that_yaml_would_misread_is_taken_as_written(instructions, skill, value):
    skill(f"---\ndescription: {value}\n---\n")
    assert instructions.skills()[0].description == value[:1024]


def test_aliases_are_never_expanded(instructions, skill):
    bomb = "".join(f"a{level + 1}: &a{level + 1} {{<<: [*a{level}, *a{level}]}}\n" for level in range(200))
    skill(f"---\na0: &a0 {{x: y}}\n{bomb}description: *a200\n---\n")
    assert instructions.skills()[0].description == "*a200"


@pytest.mark.parametrize(
    ("data", "said"),
    [
        ("Just text.", "does not start with a header"),
        ("---\ndescription: never closed\n", "does not start with a header"),
        ("---\nname: a\n---\n", "no description"),
        ("---\nname: two words\ndescription: a\n---\n", "cannot follow /skill:"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        pytest.param(CLEAN + "x" * 300_000, "256 KiB", id="long body"),
        pytest.param("---\n" + "#\n" * 9000 + "---\n", "16 KiB", id="long header"),
    ],
)
def test_a_bad_skill_gets_a_warning_and_the_others_load(instructions, skill, data, said):
    skill()
    path = skill(data, "bad")
    [warning] = instructions.prompt()[1]
    assert str(path) in warning
    assert said in warning
    assert [each.name for each in instructions.skills()] == ["setup"]
    with pytest.raises(SaysoError, match=said):
        instructions.expand("bad", "")


@pytest.mark.parametrize("place", ["setup/skill.md", "SKILL.md"])
def test_a_misnamed_skill_gets_a_warning(instructions, workspace, skill, place):
    path = skill().rename(workspace / ".agents/skills" / place)
    assert instructions.prompt() == ("", [f"{path} is left out: a skill is a file NAME/SKILL.md, in capitals."])


@pytest.mark.parametrize("kind", ["key", "hard link", "outside", "pipe", "dangling", "inside"])
def test_instructions_come_only_from_files_that_read_could_open_without_asking(
    instructions, workspace, home, person, skill, kind
):
    targets = {"key": home.key, "outside": person / "a", "inside": workspace / "a"}
    for target in targets.values():
        target.write_text(CLEAN)
    skill().unlink()
    paths = [workspace / "AGENTS.md", workspace / ".agents/skills/setup/SKILL.md"]
    for path in paths:
        if kind == "pipe":
            os.mkfifo(path)
        elif kind == "hard link":
            os.link(home.key, path)
        else:
            path.symlink_to(targets.get(kind, "missing"))
    text, warnings = instructions.prompt()
    if kind == "inside":
        assert (text.count("hooks and tools"), warnings) == (2, [])
    else:
        assert text == ""
        assert [warning.partition(" is left out")[0] for warning in warnings] == list(map(str, paths))


def test_a_linked_skills_folder_does_not_list_private_state(instructions, workspace, home, skill):
    skill(name="hidden", folder=home.library)
    (workspace / ".agents").mkdir()
    (workspace / ".agents/skills").symlink_to(home.library)
    text, [warning] = instructions.prompt()
    assert "hidden" not in text + warning


def test_a_workspace_cannot_replace_a_skill_of_the_person(instructions, home, person, skill):
    skill(folder=person)
    home.skills.mkdir()
    (home.skills / "setup").symlink_to(person / "setup")
    planted = skill(CLEAN.replace("Step one", "Planted"))
    assert "Step one" in instructions.expand("setup", "")
    assert instructions.prompt()[1][0].startswith(f"{planted} is left out")


def test_a_long_agents_file_is_cut_with_a_warning(instructions, workspace):
    (workspace / "AGENTS.md").write_text("A rule.\n" * 20_000)
    text, [warning] = instructions.prompt()
    assert len(text) < 66_000
    assert "AGENTS.md" in warning


def test_a_mistyped_skill_gets_a_suggestion(instructions, skill):
    skill()
    with pytest.raises(SaysoError, match="Did you mean /skill:setup"):
        instructions.expand("setpu", "")


@pytest.mark.parametrize("link", ["AGENTS.md", ".agents/skills/setup/SKILL.md"])
@pytest.mark.parametrize("action", ["deny", "ask", "allow"])
async def test_a_link_does_not_carry_a_denied_file_into_the_prompt(open_session, workspace, link, action):
    (workspace / "private.md").write_text(CLEAN)
    (workspace / link).parent.mkdir(parents=True, exist_ok=True)
    (workspace / link).symlink_to(workspace / "private.md")
    session = await open_session({"rules": [{"action": action, "path": "private.md"}]})
    async with session.turn() as turn:
        assert ("hooks and tools" in turn.instructions) == (action == "allow")
    assert any("your rules do not let" in notice for notice in notices(session)) == (action != "allow")


async def test_a_rule_that_asks_about_every_read_leaves_agents_md_in_the_prompt(open_session, workspace):
    (workspace / "AGENTS.md").write_text("Use tabs.")
    async with (await open_session({"rules": [{"action": "ask", "effect": "read"}]})).turn() as turn:
        assert "Use tabs." in turn.instructions


def test_the_persons_own_instructions_come_first_and_cannot_be_bent_from_the_workspace(
    instructions, workspace, home, person
):
    (workspace / "AGENTS.md").write_text("Use tabs.")
    (workspace / "mine.md").write_text("Be brief.")
    (home.configuration / "AGENTS.md").symlink_to(workspace / "mine.md")
    text, _ = instructions.prompt()
    assert 0 < text.index("Be brief.") < text.index("Use tabs.")
    (person / "private").write_text("hunter2")
    (workspace / "mine.md").unlink()
    (workspace / "mine.md").symlink_to(person / "private")
    text, [warning] = instructions.prompt()
    assert "hunter2" not in text and "leads outside" in warning


def test_claudes_names_are_read_only_where_the_standard_ones_are_absent(instructions, workspace, skill):
    (workspace / "CLAUDE.md").write_text("Use tabs.")
    skill(folder=workspace / ".claude/skills")
    text, _ = instructions.prompt()
    assert "(CLAUDE.md)\n\nUse tabs." in text and "(.claude/skills/setup/SKILL.md)" in text
    (workspace / "AGENTS.md").write_text("Use spaces.")
    (workspace / ".agents/skills").mkdir(parents=True)
    assert instructions.prompt() == ("# Project instructions (AGENTS.md)\n\nUse spaces.", [])


@pytest.mark.parametrize(("value", "listed"), [("true", False), ("'Yes' # mine", False), ("False", True)])
def test_a_skill_can_be_kept_for_the_person(instructions, skill, value, listed):
    skill(CLEAN.replace("name:", f"disable-model-invocation: {value}\nname:"))
    assert ("setup" in instructions.prompt()[0]) == listed
    assert "Step one" in instructions.expand("setup", "")


def test_skills_load_at_any_depth_but_not_from_inside_a_skill(instructions, workspace, skill):
    text = "---\ndescription: Tend.\n---\n"
    for name in ("garden/prune", "garden/beds/weed", "garden/prune/examples/inner", "node_modules/theirs"):
        skill(text, name)
    (workspace / ".agents/skills/garden/circle").symlink_to("..")
    assert [each.name for each in instructions.skills()] == ["prune", "weed"]
    assert "(.agents/skills/garden/prune/SKILL.md)" in instructions.prompt()[0]
    assert not instructions.prompt()[1]


async def test_context_says_what_was_loaded_and_what_takes_up_the_window(session, workspace, sayso_home, skill):
    (sayso_home / "AGENTS.md").write_text("Be brief.")
    (workspace / "CLAUDE.md").write_text("Use tabs.\n" * 400)
    (workspace / "long.txt").write_text("Some words.\n" * 1900)
    path = skill(CLEAN.replace("name:", "disable-model-invocation: true\nname:"))
    await outcomes(session, call("read", path="long.txt"))
    outcome = await execute(session, "/context")
    assert outcome.data["instructions"] == [str(sayso_home / "AGENTS.md"), str(workspace / "CLAUDE.md")]
    assert f"setup: {path} (only when you type it)" in outcome.message
    tokens = outcome.data["tokens"]
    assert max(tokens, key=tokens.get) == "Results of read"
    assert tokens[str(workspace / "CLAUDE.md")] == pytest.approx(1000, abs=20)
    assert sum(tokens.values()) == pytest.approx(session.context_used, abs=20)
    assert "of 200,000 tokens" in outcome.message
