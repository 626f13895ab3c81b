"""A model wired to a loopback server, in each wire format."""

from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass
from typing import Any

import pytest
import trustme

from model_server import ModelServer, Scripted
from sayso.config.providers import ADDRESS_VARIABLES, KEY_VARIABLES
from sayso.providers.catalog import ProviderModel, open_model
from sayso.providers.model import ModelError, Request
from sayso.values.messages import Message, Reply, Text, Thinking, ToolResult, ToolSpec, UserMessage

FORMATS = {"chat": "local", "responses": "openai:gpt-5.2", "anthropic": "anthropic:claude-sonnet-4-6"}
READ = ToolSpec(
    name="read", description="Read a file.", input_schema={"type": "object", "properties": {"path": {"type": "string"}}}
)


@dataclass
class Wire:
    """A model, the server behind it, and a conversation between them."""

    model: ProviderModel
    server: ModelServer
    history: list[Message]
    key = "sk-test-0123456789"

    @property
    def request(self) -> Request:
        return Request("Be brief.", tuple(self.history), [READ])

    @property
    def sent(self) -> list[dict[str, Any]]:
        """The history in the last request."""
        body = self.server.requests[-1]
        return body.get("messages") or body["input"]

    async def pieces(self, *replies: Scripted) -> list[Text | Thinking | Reply]:
        self.server.add(*replies)
        return [piece async for piece in self.model.stream(self.request)]

    async def step(self, *replies: Scripted) -> Reply:
        """Get a reply, store it as a ledger would, and answer it."""
        reply = (await self.pieces(*replies))[-1]
        assert isinstance(reply, Reply)
        stored = Reply.model_validate_json(reply.model_dump_json())
        assert stored == reply
        results = [ToolResult(id=call.id, name=call.name, text="contents") for call in reply.calls]
        self.history += [stored, *(results or [UserMessage(text="Go on.")])]
        return reply

    async def failure(self, *replies: Scripted) -> ModelError:
        with pytest.raises(ModelError) as caught:
            await self.pieces(*replies)
        return caught.value


@pytest.fixture(scope="session")
def one_authority(tmp_path_factory):
    trustme.CA().cert_pem.write_to_path(path := tmp_path_factory.mktemp("trust") / "ca.pem")
    return path


@pytest.fixture(autouse=True)
def little_trust(one_authority, monkeypatch):
    """Loading the usual authorities would take longer than most of these tests."""
    monkeypatch.setenv("SSL_CERT_FILE", str(one_authority))


@pytest.fixture
def server() -> Iterator[ModelServer]:
    with ModelServer() as running:
        yield running


@pytest.fixture
async def connect(server: ModelServer) -> AsyncIterator[Callable[..., Wire]]:
    """Open any model with every address pointing at the server. A name without a provider uses it as its base URL."""
    environ = dict.fromkeys(KEY_VARIABLES, Wire.key) | dict.fromkeys(ADDRESS_VARIABLES, server.url)
    del environ["OPENAI_API_VERSION"]
    models: list[ProviderModel] = []

    def opened(name: str, **settings: Any) -> Wire:
        defaults = {} if ":" in name else {"base_url": server.url, "api_key": Wire.key}
        models.append(open_model(name, environ=environ, **(defaults | settings)))
        return Wire(models[-1], server, [UserMessage(text="Hello.")])

    yield opened
    for model in models:
        await model.aclose()


@pytest.fixture(params=FORMATS)
def wire(request: pytest.FixtureRequest, connect: Callable[..., Wire]) -> Wire:
    return connect(FORMATS[request.param])


@pytest.fixture
def chat(connect: Callable[..., Wire]) -> Wire:
    return connect("local")
