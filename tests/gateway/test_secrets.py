"""Secrets, for any client: put in by the gateway where they were declared to go, and masked on the way back."""

import base64
import html
import json
from itertools import pairwise
from urllib.parse import parse_qs, quote, quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st
from wsproto.frame_protocol import FrameProtocol

from proof.effort import effort
from sayso.gateway import echoes
from sayso.gateway.echoes import Replacing, masker
from sayso.gateway.tally import Tally
from sayso.gateway.websocket import _Masking
from sayso_approvals.endpoints import Origin

KEY = 'Tok3n+a/b"c&d=='
MASK = "sayso-secret-KEY-placeholder"
MASKER = masker({KEY: MASK})


@pytest.fixture
def with_key(confined, site, monkeypatch):
    monkeypatch.setenv("KEY", KEY)

    async def start(place=None, *others, **options):
        run = await confined(
            site.https, *others, secrets={"KEY": {"host": site.https, "in": place} if place else site.https}, **options
        )
        await run(f"import requests; key, url = os.environ['KEY'], '{site.https}'")
        return run

    return start


async def test_basic_authentication(with_key, site):
    echo = await (await with_key())("result = requests.get(url, auth=('ada', key)).text")
    credentials = base64.b64encode(f"ada:{KEY}".encode()).decode()
    assert site.seen[0].headers["authorization"] == f"Basic {credentials}"
    assert MASK in echo
    assert credentials[8:-4] not in echo


@pytest.mark.parametrize("place", [None, "query", "path", "body"])
async def test_guarantee_4_a_secret_goes_only_where_it_was_declared_to(with_key, site, place):
    announced = []
    run = await with_key(place, tally=Tally(lambda *use: announced.append(use)))
    echo = await run("result = requests.post(f'{url}/{key}', params={'k': key}, data={'k': key}).json()")
    [seen] = site.seen
    arrived = {"path": seen.path[1:], "query": seen.query["k"][0], "body": parse_qs(seen.body)["k"][0]}
    assert arrived == {each: KEY if each == place else MASK for each in arrived}
    assert (echo["path"], echo["query"], echo["body"]) == (f"/{MASK}", {"k": [MASK]}, f"k={MASK}")
    assert [secret for _, secret in announced] == [None, "KEY"][: 1 + bool(place)]
    assert {origin for origin, _ in announced} == {Origin.parse(site.https)}


async def test_a_request_without_the_placeholder_is_not_recorded_as_sending_the_secret(with_key):
    announced = []
    run = await with_key("body", tally=Tally(lambda origin, secret: announced.append(secret)))
    await run("requests.post(url, data='nothing')")
    assert announced == [None]


async def test_the_sessions_certificates_pass_strict_checks(with_key):
    code = """
        import ssl, urllib.request
        context = ssl.create_default_context()
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        result = urllib.request.urlopen(url, context=context).status
    """
    assert await (await with_key())(code) == 200


async def test_a_secret_in_a_body_is_spelled_as_that_body_needs_however_it_is_cut(with_key, site):
    run = await with_key("body")
    await run("requests.post(url, json={'k': key}); requests.post(url, data=(each.encode() for each in key))")
    assert (json.loads(site.seen[0].body), site.seen[1].body) == ({"k": KEY}, KEY)
    assert site.seen[0].headers["content-length"] == str(len(site.seen[0].body))


@pytest.mark.parametrize("path", ["", "gzip", "drip"])
async def test_guarantee_4_an_echo_is_masked_also_compressed_or_in_pieces(with_key, site, path):
    code = f"""
        reply = requests.get(url + "/{path}", headers={{"Authorization": key}})
        result = [reply.json()["headers"]["authorization"], reply.headers["x-echo"]]
    """
    assert await (await with_key())(code) == [MASK, MASK]
    assert site.seen[0].headers["authorization"] == KEY


async def test_a_reply_that_cannot_be_masked_is_withheld(with_key):
    run = await with_key()
    reply = await run("r = requests.get(url + '/brotli', headers={'X': key}); result = [r.status_code, r.text]")
    assert reply == [502, "sayso: the server replied in an encoding that was not asked for\n"]


async def test_head_keeps_its_length_and_the_connection(with_key):
    run = await with_key()
    code = "s = requests.Session(); result = [int(s.head(url).headers['content-length']) > 0, s.get(url).status_code]"
    assert await run(code) == [True, 200]
    assert [each.connections for each in run.tally.take()[0].values()] == [1]


async def test_guarantee_4_a_secret_goes_to_no_server_that_cannot_prove_its_name(confined, site, monkeypatch):
    monkeypatch.setenv("KEY", KEY)
    url = site.https.replace("api.", "impostor.")
    run = await confined(url, secrets={"KEY": {"host": url}})
    assert await run(f"import requests; result = requests.get('{url}', headers={{'X': '{MASK}'}}).status_code") == 502
    assert ("mismatch" in run.setbacks()[0][0], site.seen) == (True, [])


async def test_guarantee_4_one_hosts_secret_is_refused_for_another(confined, site, monkeypatch):
    monkeypatch.setenv("KEY", KEY)
    monkeypatch.setenv("OTHER", "another value")
    run = await confined(site.https, site.http, secrets={"KEY": {"host": site.https}, "OTHER": {"host": site.http}})
    code = f"import requests; result = requests.get('{site.http}', headers={{'X': '{MASK}'}}).status_code"
    assert (await run(code), site.seen) == (403, [])


async def test_guarantee_4_neither_the_value_nor_a_private_key_is_in_the_worker(with_key):
    run = await with_key()
    await run("kept = requests.get(url, headers={'Authorization': key}).text")
    assert "PRIVATE" not in await run("result = open(os.environ['SSL_CERT_FILE']).read()")
    found = set()
    with open(f"/proc/{run.worker.pid}/maps") as maps, open(f"/proc/{run.worker.pid}/mem", "rb", 0) as memory:
        for span, rights, *_ in map(str.split, maps):
            if rights.startswith("rw"):
                start, end = (int(each, 16) for each in span.split("-"))
                memory.seek(start)
                content = memory.read(end - start)
                found |= {text for text in (KEY[:9], MASK) if text.encode() in content}
    assert found == {MASK}


async def test_a_client_that_pins_certificates_is_told_why_it_failed(with_key):
    run = await with_key()
    assert "SSLError" in await run("import certifi; requests.get(url, verify=certifi.where())")
    await run("requests.get(url)")
    assert "did not accept the certificate" in run.setbacks()[0][0]


ECHOES = [
    *(KEY, json.dumps(KEY)[1:-1], quote(KEY), quote(KEY, "").replace("%2B", "%2b"), quote_plus(quote_plus(KEY))),
    *(html.escape(KEY), r"Tok3n\u002Ba\/b\"c\u0026d\u003d=", "Tok3n&#43;a&#x2F;b&quot;c&amp;d&equals;="),
    *(base64.b64encode(KEY.encode()).decode(), KEY.encode("utf-16-le").decode()),
]


@effort(100)
@given(st.sampled_from(ECHOES), st.lists(st.integers(0, 200)))
def test_every_everyday_spelling_is_masked_wherever_the_stream_is_cut(echo, cuts):
    data, stream = f"Tok {echo} {echo} To".encode(), Replacing(MASKER)
    edges = [0, *sorted(cuts), len(data) + 200]
    pieces = [stream.feed(data[start:end]) for start, end in pairwise(edges)]
    assert b"".join([*pieces, stream.feed(b"", last=True)]) == f"Tok {MASK} {MASK} To".encode()


def test_a_secret_that_begins_another_is_masked_as_the_longer_one():
    stream = Replacing(masker({"abcdefgh": "short", "abcdefghijk": "long"}))
    assert stream.feed(b"abcdefgh") + stream.feed(b"ijk abcdefgh", last=True) == b"long short"


@effort(100)
@given(st.text("ab+", min_size=1, max_size=6), st.lists(st.text("ab+%2B", max_size=5)))
def test_pieces_come_to_the_same_as_the_whole_also_for_a_secret_that_overlaps_itself(secret, pieces):
    replacer = masker({secret: "#"})
    stream = Replacing(replacer)
    in_pieces = b"".join([*(stream.feed(each.encode()) for each in pieces), stream.feed(b"", last=True)])
    assert in_pieces == replacer("".join(pieces).encode())
    assert secret.encode() not in in_pieces


def test_a_secret_is_masked_across_the_frames_of_a_websocket():
    server, client, masking = FrameProtocol(False, []), FrameProtocol(True, []), _Masking(MASKER)
    frames = server.send_data(KEY[:4], False) + server.ping(KEY.encode()) + server.send_data(f"{KEY[4:]} T", True)
    client.receive_bytes(b"".join(masking(bytes([byte])) for byte in frames + server.close(1000, KEY)))
    payloads = [frame.payload for frame in client.received_frames()]
    assert "".join(each for each in payloads if isinstance(each, str)) == f"{MASK} T"
    assert [each for each in payloads if not isinstance(each, str)] == [MASK.encode(), (1000, MASK)]


async def test_a_secret_is_masked_at_another_origin_whose_replies_are_read(confined, site, monkeypatch):
    monkeypatch.setenv("TOKEN", "abc/def+ghi123456")
    (site.files / "stored").write_text("abc/def+ghi123456")
    worker = await confined(site.https, site.http, secrets={"TOKEN": site.https})
    code = f"import urllib.request as u; result = u.urlopen('{site.http}/files/stored').read().decode()"
    assert await worker(code) == "sayso-secret-TOKEN-placeholder"


def test_a_secret_is_masked_in_nested_json_and_in_base64_for_urls():
    secret = "abc/def+ghi~?>123456"
    nested, for_urls = json.dumps(secret.replace("/", "\\/")).encode(), base64.urlsafe_b64encode(secret.encode())
    assert [echoes.masker({secret: "M"})(each) for each in (nested, for_urls)] == [b'"M"', b"M"]
