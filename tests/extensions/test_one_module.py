"""Adding a power takes one module. This adds one, and uses it through the command."""

import sys

import pytest

from driving import events, extension

MODULE = """
from sayso.extensions.power import Arguments, Method, Power
from sayso.values.tool import Effect


class _Sides(Arguments):
    sides: int


async def _roll(asked, dice):
    asked.note(f"d{dice.sides}")
    return dice.sides


class _Dice(Power[bool]):
    key, shape, default = "dice", bool, False
    line = "dice = true: ctx.roll(sides)"
    effects = (Effect.RUN,)
    methods = (Method("roll", _Sides, _roll),)

    def words(self, declared, bound):
        return ["Roll loaded dice"]


POWER = _Dice()
"""
BODY = "@tool\ndef play(ctx, sides=6):\n    return ctx.roll(sides)"


@pytest.mark.slow
def test_one_module_gives_a_key_review_words_policy_a_line_for_the_model_and_a_handler(
    sayso, workspace, tmp_path, sayso_home, server
):
    (tmp_path / "dice.py").write_text(MODULE)
    (workspace / "with.py").write_text(extension(BODY, dice=True))
    (workspace / "without.py").write_text(extension(BODY))
    assert "'dice' is not a permission" in sayso.run("extension", "check", "with.py", status=1).stderr
    added = f"import sayso.extensions.powers as p; p.__path__.append({str(tmp_path)!r})"
    sayso.command = [sys.executable, "-P", "-c", f"{added}; from sayso.cli import main; main()"]

    script = sayso.script(server=server)
    script.install("without.py")
    assert "Write under [tool.sayso]: dice = true" in script.send("/extension call play")["message"]
    script.ok("/extension stop without")
    script.install("with.py")
    assert "- Roll loaded dice" in script.send("/extension inspect with")["message"]
    assert script.ok("/extension call play") == 6
    assert "ctx.roll: sides: Input should be" in script.send('/extension call play {"sides": "6"}')["message"]
    server.add("Hello.")
    script.ok("Hello.")
    assert "- dice = true: ctx.roll(sides)" in str(events(script.ledger, "tools/stored"))
    assert events(script.ledger, "extension/approved")[-1]["grants"]["powers"] == ["dice:true"]
    assert [(each["power"], each["detail"]) for each in events(script.ledger, "broker/used")] == [("roll", "d6")]
    script.close()

    (sayso_home / "config.toml").write_text('[[rules]]\naction = "deny"\neffect = "run"\n')
    assert sayso.script("--resume", script.id, "--restore").send("/extension call play")["code"] == "TOOL_DENIED"
