"""A file that changed behind the model's back, and names and texts that it nearly typed."""

import os

import pytest

from sayso.providers import scripted
from sayso_approvals.errors import SaysoError


@pytest.fixture
def act(model):
    async def acted(session, name, **arguments):
        model.lines += [scripted.call(name, path="notes", **arguments), "Done."]
        assert (await session.prompt("Go.")).ok
        return session.messages[-2]

    return acted


async def test_a_write_over_what_the_person_saved_is_refused_until_it_is_read(open_session, act, workspace, model):
    (notes := workspace / "notes").write_text("one\n")
    await act(session := await open_session(), "read")
    model.lines += ["Yes.", "Yes.", "A summary."]
    assert (await session.prompt("And?")).ok and (await session.prompt("And?")).ok and await session.compact()
    await session.close()
    before = notes.stat()
    notes.write_text("two\n")
    os.utime(notes, ns=(before.st_atime_ns, before.st_mtime_ns))

    session = await open_session(resume=session.id)
    for _ in range(2):
        assert "has changed since you last read it" in (await act(session, "write", content="mine\n")).text
    assert notes.read_text() == "two\n"
    await act(session, "read")
    notes.write_text("two\n")  # Saved again, and no different.
    for name, arguments in (("write", {"content": "a"}), ("edit", {"old_text": "a", "new_text": "b"})) * 2:
        assert (await act(session, name, **arguments)).code is None


async def test_an_edit_keeps_what_the_person_saved_and_does_not_count_as_reading_it(session, act, workspace):
    await act(session, "write", content="one\n")
    (workspace / "notes").write_text("one\ntheirs\n")
    assert "has changed since" in (await act(session, "edit", old_text="one", new_text="1")).text
    assert "has changed since" in (await act(session, "edit", old_text="one", new_text="1")).text
    assert (await act(session, "write", content="1\n")).code
    assert (workspace / "notes").read_text() == "1\ntheirs\n"


async def failure(call, name, **arguments):
    with pytest.raises(SaysoError) as caught:
        await call(name, **arguments)
    return str(caught.value)


@pytest.mark.parametrize(
    ("real", "typed", "difference"),
    [
        ("Notes 9.15\u202fAM.txt", "Notes 9.15 AM.txt", "(U+202F NARROW NO-BREAK SPACE) where you wrote 1 space"),
        ("cafe\u0301.txt", "caf\u00e9.txt", "U+0301 COMBINING ACUTE ACCENT"),
        ("Ada\u2019s/a\u2013b.txt", "Ada's/a-b.txt", "U+2013 EN DASH"),
        ("README.md", "readme.md", "'README' where you wrote 'readme'"),
        ("todo.txt ", "todo.txt", "1 space where you wrote nothing"),
        ("src/settings.py", "src/setings.py", "'t' where you wrote nothing"),
    ],
)
async def test_a_missing_file_gets_the_near_name_and_the_difference(call, workspace, real, typed, difference):
    (workspace / real).parent.mkdir(exist_ok=True)
    (workspace / real).write_text("a")
    for name, more in (("read", {}), ("edit", {"old_text": "a", "new_text": "b"})):
        said = await failure(call, name, path=typed, **more)
        assert f"There is {real}," in said and difference in said
    assert (f"There is {real}," in (await call("write", path=typed, content="b")).text) == ("setings" not in typed)
    assert (workspace / real).read_text() == "a"


async def test_guarantee_4_a_near_name_shows_nothing_that_the_model_may_not_list(call, tmp_path, home):
    (tmp_path / "salary-2026.txt").touch()
    (tmp_path / "9.15\u202fAM.png").touch()
    assert "U+202F" in await failure(call, "read", path=f"{tmp_path}/9.15 AM.png")
    for path in (tmp_path / "salary-2025.txt", tmp_path / "Sayso" / home.key.name):
        assert "There is" not in await failure(call, "read", path=str(path))


TEXT = "# Fruit\r\nIt\u2019s ripe, they say.\r\nif ripe:\r\n\teat(plum,\u00a0pear)\r\n\trest(after=lunch)\r\n"


@pytest.mark.parametrize(
    ("typed", "place", "difference"),
    [
        ("It's ripe", "is at line 2,", "has '\u2019' (U+2019 RIGHT SINGLE QUOTATION MARK) where you wrote \"'\":"),
        ("plum, pear", "is at line 4,", "(U+00A0 NO-BREAK SPACE) where you wrote 1 space:"),
        ("if ripe:\n    eat(", "begins at line 3, and differs at line 4", "has 1 tab where you wrote 4 spaces:"),
        ("pear)\n\trest(after=brunch)\n", "differs at line 5", "has 'l' where you wrote 'br':"),
        ("rest(afters=lunch)", "is at line 5", "has nothing where you wrote 's':"),
        ("Its last word", "is at line 6", "(U+200B ZERO WIDTH SPACE) where you wrote nothing:"),
    ],
)
async def test_a_missing_text_gets_the_near_match_and_nothing_is_guessed(call, workspace, typed, place, difference):
    content = (TEXT + "x" * 5000 + " It\u200bs last word " + "y" * 5000).encode()
    (workspace / "a").write_bytes(content)
    said = await failure(call, "edit", path="a", old_text=typed, new_text="new")
    assert place in said and difference in said and len(said) < 1000
    assert (workspace / "a").read_bytes() == content
    assert "nearest" not in await failure(call, "edit", path="a", old_text="something else entirely", new_text="new")
