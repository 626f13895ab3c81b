"""Bounded command output."""

import os
import tracemalloc

import pytest

from sayso.coding import capture
from sayso.values.tool import MAX_SHOWN_BYTES, MAX_SHOWN_LINES


def collect(folder, data, size=4096):
    collected = capture.Capture(folder)
    for start in range(0, len(data), size):
        collected.add(data[start : start + size])
    return collected.finish()


def test_short_output_is_whole_however_it_arrives_and_makes_no_file(tmp_path):
    assert collect(tmp_path, "日本\n語".encode(), size=1) == "日本\n語"
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("size", [1000, 1 << 20])
@pytest.mark.parametrize(
    "middle",
    [
        b"\n" * 3000,
        b"a line of some length, like those in a log file\n" * 9000,
        "日".encode() * 99_999,
        b"\xff" * 30_000,
    ],
    ids=["lines", "log", "one line", "binary"],
)
def test_long_output_keeps_both_ends_and_is_saved_whole(tmp_path, middle, size):
    data = b"first" + middle + b"last\n"
    text = collect(tmp_path, data, size)
    assert len(text.encode()) < MAX_SHOWN_BYTES
    assert text.count("\n") < MAX_SHOWN_LINES
    assert text.startswith("first")
    assert text.endswith("last\n")
    [path] = tmp_path.iterdir()
    assert f"All of it is in {path}]" in text
    assert path.read_bytes() == data


def test_a_flood_is_bounded_in_memory_and_on_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(capture, "MAX_FILE_BYTES", 100_000)
    data = b"y\n" * 10_000_000 + b"last"
    tracemalloc.start()
    try:
        text = collect(tmp_path, data, 65536)
        assert tracemalloc.get_traced_memory()[1] < 4 << 20
    finally:
        tracemalloc.stop()
    assert "The first 100,000 bytes are in" in text
    assert text.endswith("last")
    assert [path.stat().st_size for path in tmp_path.iterdir()] == [100_000]


def test_the_oldest_output_makes_room(tmp_path):
    for age in range(9):
        with (tmp_path / f"old{age}").open("wb") as file:
            file.truncate(capture.MAX_FILE_BYTES)
        os.utime(tmp_path / f"old{age}", (100 - age, 100 - age))
    collect(tmp_path, b"\n" * 3000)
    assert sorted(path.name for path in tmp_path.glob("old*")) == [f"old{age}" for age in range(7)]


def test_output_that_cannot_be_saved_is_still_shown(tmp_path):
    (tmp_path / "file").touch()
    text = collect(tmp_path / "file", b"\n" * 300_000 + b"last")
    assert "could not be saved: File exists" in text
    assert text.endswith("last")
