"""The read tool."""

import asyncio
import base64
import re
import tracemalloc

import pytest

from sayso.values.tool import MAX_SHOWN_BYTES, MAX_SHOWN_LINES
from sayso_approvals.errors import SaysoError


def fits(text):
    return len(text.encode()) <= MAX_SHOWN_BYTES and text.count("\n") < MAX_SHOWN_LINES


@pytest.mark.parametrize(
    ("data", "shown"),
    [
        (b"a\n\tb\n", "a\n\tb\n"),
        (b"a", "a"),
        (b"", "[The file is empty.]"),
        ("\ufeffé\u2028x\n".encode(), "é\u2028x\n"),
        (b"a\r\nb\r\n", "a\nb\n[Lines end in CRLF, which edit keeps.]"),
        (b"caf\xe9\n", "caf\ufffd\n[Bytes that are not UTF-8 are shown as U+FFFD.]"),
    ],
)
async def test_a_short_file_is_shown_whole(call, workspace, data, shown):
    (workspace / "é x.txt").write_bytes(data)
    assert (await call("read", path="é x.txt")).text == shown


@pytest.mark.parametrize("filler", [b"", "日本".encode() * 20, b"\xff" * 40])
async def test_following_the_footer_shows_every_line_once(call, workspace, filler):
    data = b"".join(b"%d%s\n" % (number, filler) for number in range(4500))
    (workspace / "a").write_bytes(data)
    lines, offset = [], 1
    while offset:
        text = (await call("read", path="a", offset=offset)).text
        assert fits(text)
        lines += [line for line in text.splitlines() if not line.startswith("[")]
        offset = (more := re.search(r"offset=(\d+)", text)) and int(more[1])
    assert lines == data.decode(errors="replace").splitlines()


async def test_offset_and_limit_choose_lines(call, workspace):
    (workspace / "a").write_text("1\n2\n3\n4")
    text = (await call("read", path="a", offset=2, limit=2)).text
    assert text == "2\n3\n[Lines 2-3 of a file of 7 bytes. Continue with offset=4.]"
    assert (await call("read", path="a", offset=4.0, limit=1)).text == "4"
    for offset in (5, 10**30):
        with pytest.raises(SaysoError, match="last line is 4"):
            await call("read", path="a", offset=offset)


async def test_a_huge_line_is_cut_and_passed_in_little_memory(call, workspace):
    with (workspace / "a").open("wb") as file:
        file.write("日".encode() * 30_000)
        file.seek(128 << 20)
        file.write(b"\nsecond\n")
    tracemalloc.start()
    try:
        first, second = [(await call("read", path="a", offset=offset)).text for offset in (1, 2)]
        assert tracemalloc.get_traced_memory()[1] < 16 << 20
    finally:
        tracemalloc.stop()
    assert fits(first)
    assert "日\n[Line 1 is too long" in first
    assert second == "second\n"


async def test_a_read_that_would_take_hours_can_be_cancelled(call, workspace):
    with (workspace / "a").open("wb") as file:
        file.write(b"x" * 10_000)
        file.truncate(1 << 42)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(call("read", path="a", offset=2), 0.1)


async def test_an_image_is_known_by_its_content(call, workspace):
    data = b"\x89PNG\r\n\x1a\n" + bytes(20_000)
    (workspace / "shot").write_bytes(data)
    [image] = (await call("read", path="shot")).images
    assert (image.media_type, base64.b64decode(image.data)) == ("image/png", data)
    (workspace / "shot").write_bytes(data * 200)
    with pytest.raises(SaysoError, match="over the limit"):
        await call("read", path="shot")


@pytest.mark.parametrize("data", [b"\x7fELF\0\0", "text".encode("utf-16")])
async def test_what_is_not_text_is_named(call, workspace, data):
    (workspace / "a").write_bytes(data)
    with pytest.raises(SaysoError, match="binary, or saved as UTF-16"):
        await call("read", path="a")
