"""Which requests go through a proxy. Every proxy here is the test's own, and leads only to its model."""

import asyncio
import os
import socket
from contextlib import suppress
from urllib.parse import urlsplit

import pytest

from model_server import Raw
from sayso_approvals.errors import Code

REMOTE = "http://model.test:8080/v1"


@pytest.fixture(autouse=True)
def no_proxies(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
def closed():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{reserved.getsockname()[1]}"


@pytest.fixture
async def socks(server):
    """The address of a SOCKS5 proxy, and the names that it has been asked for."""
    asked = []

    async def carry(reader, writer):
        with suppress(ConnectionError):
            while data := await reader.read(65536):
                writer.write(data)
        writer.close()

    async def serve(reader, writer):
        await reader.readexactly((await reader.readexactly(2))[1])
        writer.write(b"\5\0")
        asked.append((await reader.readexactly((await reader.readexactly(5))[4] + 2))[:-2].decode())
        writer.write(b"\5\0\0\1" + bytes(6))
        answers, onward = await asyncio.open_connection("127.0.0.1", urlsplit(server.url).port)
        await asyncio.gather(carry(reader, onward), carry(answers, writer))

    async with await asyncio.start_server(serve, "127.0.0.1") as proxy:
        yield f"127.0.0.1:{proxy.sockets[0].getsockname()[1]}", asked


@pytest.mark.parametrize("name", ["local", "openai:gpt-5.2", "anthropic:claude-sonnet-4-6", "ollama:qwen3"])
async def test_loopback_is_reached_directly_whatever_the_proxies(connect, monkeypatch, closed, name):
    for variable, scheme in (("http_proxy", "http"), ("HTTPS_PROXY", "socks4"), ("ALL_PROXY", "socks5")):
        monkeypatch.setenv(variable, f"{scheme}://{closed}")
    assert (await connect(name).step("Hi.")).text == "Hi."


async def test_localhost_is_loopback_too(connect, server, monkeypatch, closed):
    monkeypatch.setenv("HTTP_PROXY", closed)
    assert (await connect("local", base_url=server.url.replace("127.0.0.1", "localhost")).step("Hi.")).text == "Hi."


@pytest.mark.parametrize("scheme", ["socks5", "socks5h", "socks"])
async def test_a_model_behind_a_socks_proxy_answers(connect, monkeypatch, socks, scheme):
    address, asked = socks
    monkeypatch.setenv("ALL_PROXY", f"{scheme}://{address}")
    monkeypatch.setenv("NO_PROXY", "other.test,10.0.0.0/8")
    assert (await connect("local", base_url=REMOTE).step("Hi.")).text == "Hi."
    assert asked == ["model.test"]


@pytest.mark.parametrize("exempt", ["model.test", ".test", "a.example, model.test:8080", "*"])
async def test_no_proxy_exempts_a_model(connect, server, monkeypatch, closed, exempt):
    look_up = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda host, *more, **options: look_up("127.0.0.1", *more, **options))
    monkeypatch.setenv("ALL_PROXY", f"socks5://{closed}")
    monkeypatch.setenv("NO_PROXY", exempt.replace("8080", str(urlsplit(server.url).port)))
    assert (await connect("local", base_url=server.url.replace("127.0.0.1", "model.test")).step("Hi.")).text == "Hi."


async def test_an_error_names_the_proxy_and_not_its_password(connect, server, monkeypatch, closed):
    answering = urlsplit(server.url).netloc  # Asked for a whole URL, it says that it has no such path.
    for scheme, address in (("http", closed), ("socks5", closed), ("http", answering)):
        monkeypatch.setenv("HTTP_PROXY", f"{scheme}://me:hunter2@{address}")
        failure = await connect("local", base_url=REMOTE).failure(Raw(502, {}, []))
        assert f"through the proxy {scheme}://{address} (HTTP_PROXY)" in failure.message
        assert "hunter2" not in str(failure)
    monkeypatch.setenv("HTTP_PROXY", f"socks4://me:hunter2@{closed}")
    failure = await connect("local", base_url=REMOTE).failure()
    assert (failure.code, "HTTP_PROXY" in failure.message) == (Code.MODEL_NOT_CONFIGURED, True)
    assert "hunter2" not in str(failure)
