"""Pictures as results."""

import base64

import pytest

from driving import events, extension, install
from powers import audit, evaluator, failure, outcomes, png
from sayso import Code
from sayso.providers.scripted import call
from sayso.session.commands import execute


async def test_pictures_alone_or_among_values_reach_the_model_and_outlast_a_resume(open_session, workspace):
    (workspace / "blue.png").write_bytes(png("blue"))
    session = await open_session()
    await evaluator(session, read=["blue.png"])
    alone, mixed = await outcomes(
        session,
        call("do", code="Image('blue.png')"),
        call("do", code=f"['a', Image({png()!r}), {{'b': Image(ctx.workspace / 'blue.png')}}]"),
    )
    size = len(png("blue"))
    assert alone.text == f"[picture 1: image/png, {size} bytes]"
    first, second = f"[picture 1: image/png, {len(png())} bytes]", f"[picture 2: image/png, {size} bytes]"
    assert mixed.text == f'["a", "{first}", {{"b": "{second}"}}]'
    assert [base64.b64decode(each.data) for each in mixed.images] == [png(), png("blue")]
    assert audit(session)[0] == f"do r1 used image: image/png, {size} bytes"
    assert "more_images" not in events(session.ledger, "tool/result")[0]["result"]
    await session.close()
    assert (await open_session(resume=session.id)).messages[-2] == mixed


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("Image(b'<svg/>')", "not PNG, JPEG, GIF or WebP"),
        ("Image(object())", "Image(buffer.getvalue())"),
        (f"Image({png()!r} + bytes(4_000_000))", "over the limit of 3,750,000"),
        (f"[Image({png()!r})] * 9", "may hold 8 pictures"),
        ("Image('blue.png')", 'read = ["blue.png"]'),
    ],
    ids=range(5),
)
async def test_a_bad_picture_fails_the_call_and_none_is_sent(session, workspace, code, words):
    (workspace / "blue.png").write_bytes(png("blue"))
    await evaluator(session)
    [result] = await outcomes(session, call("do", code=code))
    assert result.code and words in result.text and result.images == ()


async def test_only_a_tool_returns_one(session):
    await install(session, "x", extension(f"@command('show')\ndef show(args): return Image({png()!r})"))
    error = await failure(execute(session, "/show"))
    assert (error.code, error.hint) == (Code.PERMISSION_DENIED, "It works in: a tool.")
