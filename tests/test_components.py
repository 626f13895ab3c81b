"""The graph of a session's parts."""

import pytest

from sayso import Code, SaysoError
from sayso.agent.components import Component, Components
from sayso.session.view import SessionView


@pytest.fixture
def log():
    return []


@pytest.fixture
def part(log):
    def made(name, *needs, kind="prompt", fails="", text=""):
        def step(verb):
            async def run():
                log.append(f"{verb} {name}{text}")
                if verb == fails:
                    raise RuntimeError(name)

            return run

        return Component(name, kind, needs, prompt=lambda: text, start=step("start"), dispose=step("dispose"))

    return made


async def test_parts_start_in_dependency_order_and_are_all_disposed_of_in_reverse(part, log):
    graph = Components([part("c", "b"), part("b", "a", fails="dispose"), part("a")])
    await graph.start()
    with pytest.raises(RuntimeError):
        await graph.dispose()
    assert log == ["start a", "start b", "start c", "dispose c", "dispose b", "dispose a"]


async def test_after_a_failed_start_only_what_started_is_disposed_of(part, log):
    graph = Components([part("a"), part("b", "a", fails="start"), part("c", "b")])
    with pytest.raises(RuntimeError):
        await graph.start()
    await graph.dispose()
    assert log == ["start a", "start b", "dispose a"]


@pytest.mark.parametrize(
    ("rows", "words"),
    [([("a", "b"), ("b", "a")], "need each other"), ([("a", "z")], "z is needed"), ([("a",), ("a",)], "more than one")],
)
def test_a_graph_that_cannot_start_is_refused(part, rows, words):
    with pytest.raises(SaysoError, match=words):
        Components([part(*row) for row in rows])


async def test_a_replacement_that_fails_leaves_the_old_part(part, log):
    graph = Components([part("model", kind="model"), part("a", text="1"), part("b", "a")])
    await graph.start()
    before, log[:] = graph.snapshot(), []
    for new in (part("a", "b"), part("a", fails="start", text="2"), part("model", kind="model"), part("z")):
        with pytest.raises((SaysoError, RuntimeError)):
            await graph.replace(new)
    assert (graph.snapshot(), graph.prompt(), log) == (before, "1", ["start a2"])

    await graph.replace(part("a", "model", text="3"))
    assert (graph.prompt(), log[1:]) == ("3", ["start a3", "dispose a1"])
    assert [each.needs for each in before if each.name == "a"] == [()]


async def test_a_session_replaces_a_part_only_while_idle(session):
    assert {each.kind for each in SessionView(session).components} == {
        "model",
        "tools",
        "prompt",
        "history",
        "extensions",
        "git",
        "undo",
        "cleanup",
    }
    async with session.turn():
        with pytest.raises(SaysoError) as caught:
            await session.set_system_prompt("Be brief.")
    assert caught.value.code is Code.SESSION_BUSY

    await session.set_system_prompt("Be brief.")
    async with session.turn() as turn:
        assert turn.instructions == "Be brief."
