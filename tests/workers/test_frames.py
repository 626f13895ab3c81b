"""The host's parser, on honest frames and on anything else."""

import json

import msgpack
import pytest
from hypothesis import given
from hypothesis import strategies as st

from proof.effort import effort
from sayso.workers.frames import BadFrame, Frame, Parser, Pause
from sayso_worker import wire
from sayso_worker.values import plain

scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text()
values = st.recursive(scalars, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=12)
quick = effort(150)


def parse(data, step=None):
    parser, frames = Parser(), []
    for start in range(0, len(data), step or len(data)):
        parser.feed(data[start : start + (step or len(data))])
        while (frame := parser.next()) is not Pause.NEEDS_DATA:
            frames += [] if frame is Pause.GIVES_WAY else [frame]
    return frames


def encode(kind, request, value):
    return b"".join(wire.frame(kind, request, value))


def raw(body, kind=wire.RESULT):
    return wire.HEADER.pack(len(body), kind, 1) + body


@pytest.mark.parametrize("step", [None, 1], ids=["whole", "byte by byte"])
def test_frames_arrive_however_they_are_cut(step):
    frames = [
        Frame(wire.ASK, 1, ["http", {"body": b"\0\xff"}]),
        Frame(wire.RESULT, 1, {"a": [1.5, None, -(2**80), "日本語"], "b": {}}),
        Frame(wire.FAILURE, 2**40, []),
    ]
    assert parse(b"".join(encode(*frame) for frame in frames), step) == frames


@quick
@given(values, st.integers(1, 40))
def test_every_json_value_survives(value, step):
    [frame] = parse(encode(wire.RESULT, 1, plain(value, "result")), step)
    assert json.dumps(frame.value) == json.dumps(value)


@quick
@given(values, st.integers(0, 60), st.integers(0, 3), st.binary(max_size=6))
def test_a_damaged_body_is_refused_or_is_json(value, at, cut, noise):
    body = encode(wire.RESULT, 1, value)[wire.HEADER.size :]
    at %= len(body)
    body = body[:at] + noise + body[at + cut :]
    try:
        [frame] = parse(raw(body))
    except BadFrame:
        return
    assert json.loads(json.dumps(frame.value, allow_nan=False)) == frame.value
    assert frame.value == msgpack.unpackb(body, ext_hook=wire.unpack_integer)


@pytest.mark.parametrize("step", [None, 1], ids=["whole", "byte by byte"])
@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (wire.HEADER.pack(wire.MAX_FRAME_BYTES + 1, wire.RESULT, 1), "16 MiB"),
        (raw(b"\xc0", wire.CALL), "not a frame"),
        (raw(b""), "decoded"),
        (raw(b"\xc1"), "decoded"),
        (raw(b"\x92\x01"), "decoded"),
        (raw(b"\xa1\xff"), "decoded"),
        (raw(b"\xa3\xed\xa0\x80"), "decoded"),
        (raw(b"\xdb\xff\xff\xff\xff"), "decoded"),
        (raw(msgpack.packb(msgpack.ExtType(9, b"x"))), "decoded"),
        (raw(b"\x01\x01"), "left over"),
        (raw(b"\xdd\xff\xff\xff\xff"), "1,000,000 values"),
        (raw(b"\xdc\xff\xff" * 16), "1,000,000 values"),
        (raw(b"\x91" * 64 + b"\x90"), "64 deep"),
        (raw(msgpack.packb([float("nan")])), "nan"),
        (raw(msgpack.packb([[b"x"]])), "bytes"),
        (raw(msgpack.packb(["http", {"headers": {"a": b"x"}}]), wire.ASK), "bytes"),
        (raw(msgpack.packb(msgpack.Timestamp(1))), "Timestamp"),
        (raw(msgpack.packb({1: 2})), "key"),
        (raw(b"\x81\x90\x01"), "key"),
        (raw(msgpack.packb(msgpack.ExtType(1, b"\x01" * 2000))), "bits"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_guarantee_5_a_bad_frame_is_refused_with_its_reason(data, reason, step):
    with pytest.raises(BadFrame, match=reason):
        parse(data, step)


def test_guarantee_5_a_large_frame_is_decoded_a_little_at_a_time():
    parser, pauses = Parser(), 0
    parser.feed(encode(wire.RESULT, 1, list(range(50_000))))
    while (frame := parser.next()) is Pause.GIVES_WAY:
        pauses += 1
    assert frame.value == list(range(50_000))
    assert pauses >= 20
    assert parser.empty
