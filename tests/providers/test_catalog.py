"""Names, keys and addresses."""

import subprocess
import sys
from dataclasses import replace

import pytest
from pydantic_ai.providers import infer_provider_class

from sayso.config.providers import ADDRESS_VARIABLES, KEY_VARIABLES, PROVIDERS
from sayso.providers import catalog
from sayso.providers.catalog import open_model, suggestions
from sayso.providers.model import ModelError
from sayso_approvals.errors import Code


def test_opening_a_model_imports_no_provider_library():
    script = (
        "import sys; from sayso.providers.catalog import open_model\n"
        "open_model('anthropic:claude', environ={'ANTHROPIC_API_KEY': 'key'}).context_window\n"
        "print({'pydantic_ai', 'openai', 'anthropic', 'httpx', 'httpx2', 'genai_prices'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


@pytest.mark.parametrize(
    ("name", "settings", "advice"),
    [
        ("", {}, "--base-url"),
        ("gpt-5", {}, "provider:name"),
        ("openai:", {}, "provider:name"),
        ("antropic:claude", {}, "Did you mean anthropic:claude?"),
        ("qqq:model", {}, "openrouter"),
        ("anthropic:claude", {}, "Set ANTHROPIC_API_KEY"),
        ("anthropic:claude", {"api_key": "two\nlines"}, "Copy the key again"),
        ("model", {"base_url": "localhost:8080"}, "http://"),
        ("model", {"base_url": "http://localhost:port"}, "http://"),
    ],
)
def test_a_wrong_setting_is_refused_at_once_with_advice(name, settings, advice):
    with pytest.raises(ModelError) as caught:
        open_model(name, environ={}, **settings)
    assert caught.value.code == Code.MODEL_NOT_CONFIGURED
    assert advice in str(caught.value)


def test_a_missing_extra_is_named_and_not_suggested(monkeypatch):
    monkeypatch.setitem(PROVIDERS, "groq", replace(PROVIDERS["groq"], extra=("groq", "absent.module")))
    with pytest.raises(ModelError, match=r"pydantic-ai-slim\[groq\]"):
        open_model("groq:model", environ={"GROQ_API_KEY": "key"})
    assert suggestions({"GROQ_API_KEY": "key"}) == []


def test_suggestions_follow_the_keys():
    environ = {"OPENAI_API_KEY": "key", "ANTHROPIC_API_KEY": ""}
    [name] = suggestions(environ)
    assert name.startswith("openai:")
    assert open_model(name, environ=environ).name == name


@pytest.mark.parametrize("prefix", [prefix for prefix, provider in PROVIDERS.items() if not provider.extra])
@pytest.mark.slow
async def test_every_provider_without_an_extra_loads_and_its_keys_are_known(prefix, connect, server):
    model = connect(f"{prefix}:openai.gpt/model").model
    await model.warm()
    assert await model._loaded()
    assert set(infer_provider_class(prefix).credential_env_vars) <= KEY_VARIABLES - ADDRESS_VARIABLES
    assert server.requests == []


async def test_a_failed_load_is_reported_by_the_request_and_not_by_warming(connect, monkeypatch):
    monkeypatch.setitem(sys.modules, "sayso.providers.adapter", None)
    wire = connect("local")
    await wire.model.warm()
    assert (await wire.failure()).code == Code.MODEL_NOT_CONFIGURED


async def test_a_base_url_gets_no_providers_credentials(connect, server, monkeypatch):
    for variable in ("OPENAI_API_KEY", "OPENAI_ADMIN_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        monkeypatch.setenv(variable, "ambient")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "Authorization: Bearer ambient\nX-Token: ambient")
    wire = connect("openai:any/name", base_url=server.url)
    await wire.step("Hi.")
    assert server.requests[0]["model"] == "openai:any/name"
    assert "ambient" not in str(server.headers)
    assert wire.key not in str(server.headers)


async def test_the_key_reaches_its_own_server(wire):
    await wire.step("Hi.")
    headers = wire.server.headers[0]
    assert headers.get("x-api-key") == wire.key or headers["authorization"] == f"Bearer {wire.key}"


async def test_the_context_window_is_the_given_one_then_the_known_one_then_a_default(connect):
    known, unknown = connect("openai:gpt-4.1").model, connect("openai:unheard-of").model
    given, local = connect("openai:gpt-4.1", context_window=5000).model, connect("gpt-4.1").model
    for model in (known, unknown, given, local):
        await model.warm()
    assert known.context_window >= 1_000_000
    assert unknown.context_window == catalog.HOSTED_CONTEXT_WINDOW
    assert given.context_window == 5000
    assert local.context_window == catalog.LOCAL_CONTEXT_WINDOW


@pytest.mark.parametrize(
    ("name", "field"),
    [("local", "max_tokens"), ("openai:gpt-5.2", "max_output_tokens"), ("anthropic:claude-sonnet-4-6", "max_tokens")],
)
async def test_max_tokens_is_sent(connect, server, name, field):
    await connect(name, max_tokens=777).step("Hi.")
    assert server.requests[0][field] == 777
