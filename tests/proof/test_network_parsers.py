"""Endpoints, DNS, TLS and HTTP: what is well formed is read rightly, and what is damaged breaks no promise."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proof.effort import effort
from proof.fuzz_network import TARGETS, hello_for, query
from sayso.gateway.hello import NoName, server_name
from sayso_approvals.endpoints import Endpoint, Origin

HOSTS = st.lists(st.text("abzAZ09", min_size=1, max_size=63), min_size=1, max_size=3).map(".".join)
ADDRESSES = st.ip_addresses().map(lambda each: f"[{each}]" if each.version == 6 else str(each))
NOISE = st.binary(max_size=3) | st.sampled_from([*b". : * [ ] / @ 0 \xff".split(), b" ", b"\r\n", b"9" * 18])
EDITS = st.lists(st.tuples(st.integers(0, 600), st.integers(0, 3), NOISE), min_size=1, max_size=3)
HELLO = hello_for("API.test")


@pytest.mark.parametrize("name", TARGETS)
def test_damage_breaks_no_promise(name, tmp_path):
    with TARGETS[name](tmp_path) as (attempt, seeds):
        verdicts = set()

        @effort(100)
        @given(st.sampled_from(range(len(seeds))), EDITS)
        def damaged(number, edits):
            data = bytearray(seeds[number])
            for place, cut, noise in edits:
                data[(at := place % (len(data) + 1)) : at + cut] = noise
            verdicts.add(attempt(bytes(data)))

        damaged()
        assert (all(map(attempt, seeds)), verdicts) == (True, {True, False})


@effort(100)
@given(st.sampled_from(["http", "HTTPS", "tcp"]), HOSTS | ADDRESSES, st.integers(1, 65535))
def test_an_entry_covers_its_own_origin_and_none_that_differs_in_one_part(scheme, host, port):
    entry, origin = Endpoint.parse(f"{scheme}://{host}:{port}"), Origin(scheme.lower(), host.strip("[]").lower(), port)
    others = [{"scheme": "ftp"}, {"port": port % 65535 + 1}, {"host": f"a.{origin.host}"}, {"host": f"{origin.host}.a"}]
    assert [entry.covers(origin._replace(**change)) for change in [{}, *others]] == [True, False, False, False, False]


@effort(30)
@given(HOSTS)
def test_a_lookup_of_any_name_is_answered(host):
    with TARGETS["dns"](None) as (attempt, _):
        assert attempt(query(host.encode()) + query(f"{host}.wild.test".encode()))


@effort(50)
@given(st.integers(1, 600))
def test_a_hello_is_read_however_it_is_cut_into_records_and_only_when_whole(size):
    pieces = [HELLO[at : at + size] for at in range(5, len(HELLO), size)]
    records = b"".join(HELLO[:3] + len(piece).to_bytes(2) + piece for piece in pieces)
    assert [server_name(records[:end]) for end in (None, -1, size % 9 + 1)] == ["api.test", None, None]


def test_a_hello_with_two_names_or_a_name_of_another_kind_has_none():
    def sized(content, size=2):
        return len(content).to_bytes(size) + content

    def hello(*names, kind=b"\0"):
        extensions = b"".join(b"\0\0" + sized(sized(kind + sized(name))) for name in names)
        return HELLO[:3] + sized(b"\1" + sized(bytes(35) + sized(b"ab") + b"\1\0" + sized(extensions), 3))

    hellos = [hello(b"a"), hello(), hello(b"a", b"b"), hello(b"\xff"), hello(b"a", kind=b"\1")]
    assert list(map(server_name, hellos)) == ["a", NoName.NONE_GIVEN, *[NoName.MALFORMED] * 3]


@pytest.mark.parametrize("digits", [20, 5000])
def test_a_length_that_no_machine_word_holds_raises_nothing_in_the_host(tmp_path, digits):
    rest = b"Content-Length: %b\r\n\r\nbegun" % (b"9" * digits)
    with TARGETS["request"](tmp_path) as (attempt, _):
        assert not attempt(b"PUT / HTTP/1.1\r\nHost: api.test\r\n" + rest)
    with TARGETS["reply"](tmp_path) as (attempt, _):
        assert not attempt(b"HTTP/1.1 200 OK\r\n" + rest)
