"""The providers that can be named, and where each finds its key and address."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

Effort = Literal["default", "off", "minimal", "low", "medium", "high", "xhigh", "max"]
"""How much a model reasons before it answers. With `default` nothing is sent, and the provider decides."""


@dataclass(frozen=True)
class Provider:
    """How to set up one of the library's providers from the environment."""

    keys: tuple[str, ...]
    """The variables that may hold its key. The first one that is set wins."""
    options: Mapping[str, str] = field(default_factory=dict)
    """Further variables, each with the argument of the library's provider class that it fills."""
    base_url: str | None = None
    example: str | None = None
    """A model to suggest to someone who has the key."""
    extra: tuple[str, str] | None = None
    """The library's extra that it needs, and the module that shows that the extra is installed."""
    needs_key: bool = True
    local: bool = False
    """Whether people run it themselves, so that published prices and context windows do not apply."""
    takes_client: bool = True
    """Whether its SDK can use sayso's HTTP client. The others find a proxy by themselves."""


_OPENAI = ("OPENAI_API_KEY",), {"OPENAI_BASE_URL": "base_url"}, "https://api.openai.com/v1"
_AZURE = Provider(
    ("AZURE_OPENAI_API_KEY",), {"AZURE_OPENAI_ENDPOINT": "azure_endpoint", "OPENAI_API_VERSION": "api_version"}
)
_AWS = {
    "AWS_ACCESS_KEY_ID": "aws_access_key_id",
    "AWS_SECRET_ACCESS_KEY": "aws_secret_access_key",
    "AWS_SESSION_TOKEN": "aws_session_token",
    "AWS_REGION": "region_name",
}

PROVIDERS: Mapping[str, Provider] = {
    "anthropic": Provider(
        ("ANTHROPIC_API_KEY",), {"ANTHROPIC_BASE_URL": "base_url"}, "https://api.anthropic.com", "claude-sonnet-5-5"
    ),
    "openai": Provider(*_OPENAI, example="gpt-6.2-sol"),
    "openai-chat": Provider(*_OPENAI),
    "openrouter": Provider(
        ("OPENROUTER_API_KEY",), {"OPENROUTER_BASE_URL": "base_url"}, example="anthropic/claude-sonnet-4.6"
    ),
    "ollama": Provider(
        ("OLLAMA_API_KEY",), {"OLLAMA_BASE_URL": "base_url"}, "http://localhost:11434/v1", needs_key=False, local=True
    ),
    "vllm": Provider(("VLLM_API_KEY",), {"VLLM_BASE_URL": "base_url"}, needs_key=False, local=True),
    "google": Provider(
        ("GOOGLE_API_KEY", "GEMINI_API_KEY"), example="gemini-3.8-flash", extra=("google", "google.genai")
    ),
    "google-cloud": Provider(("GOOGLE_API_KEY",), extra=("google", "google.genai"), needs_key=False),
    "groq": Provider(("GROQ_API_KEY",), example="openai/gpt-oss-120b", extra=("groq", "groq"), takes_client=False),
    "mistral": Provider(("MISTRAL_API_KEY",), example="mistral-large-latest", extra=("mistral", "mistralai")),
    "xai": Provider(("XAI_API_KEY",), example="grok-4.7", extra=("xai", "xai_sdk"), takes_client=False),
    "bedrock": Provider(
        ("AWS_BEARER_TOKEN_BEDROCK",), _AWS, extra=("bedrock", "boto3"), needs_key=False, takes_client=False
    ),
    "cohere": Provider(("CO_API_KEY",), extra=("cohere", "cohere"), takes_client=False),
    "huggingface": Provider(("HF_TOKEN",), extra=("huggingface", "huggingface_hub"), takes_client=False),
    "alibaba": Provider(("ALIBABA_API_KEY", "DASHSCOPE_API_KEY")),
    "azure": _AZURE,
    "azure-responses": _AZURE,
    "cerebras": Provider(("CEREBRAS_API_KEY",)),
    "crusoe": Provider(("CRUSOE_API_KEY",)),
    "deepseek": Provider(("DEEPSEEK_API_KEY",), example="deepseek-v4-pro"),
    "fireworks": Provider(("FIREWORKS_API_KEY",)),
    "github-copilot": Provider(("GITHUB_COPILOT_API_KEY", "GITHUB_COPILOT_API_TOKEN", "COPILOT_GITHUB_TOKEN")),
    "heroku": Provider(("HEROKU_INFERENCE_KEY",)),
    "meta": Provider(("META_API_KEY",)),
    "moonshotai": Provider(("MOONSHOTAI_API_KEY",)),
    "nebius": Provider(("NEBIUS_API_KEY",)),
    "ovhcloud": Provider(("OVHCLOUD_API_KEY",)),
    "sambanova": Provider(("SAMBANOVA_API_KEY",)),
    "together": Provider(("TOGETHER_API_KEY",)),
    "vercel": Provider(("VERCEL_AI_GATEWAY_API_KEY", "VERCEL_OIDC_TOKEN")),
    "zai": Provider(("ZAI_API_KEY",)),
}

OTHER_KEYS = (
    "SAYSO_API_KEY",
    "ANTHROPIC_AUTH_TOKEN",
    "OPENAI_ADMIN_KEY",
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
)
"""Credentials that open a provider's account, beyond the `keys` above."""

KEY_VARIABLES: frozenset[str] = frozenset(OTHER_KEYS).union(*(provider.keys for provider in PROVIDERS.values()))
"""The names of all variables that hold a provider's credentials."""

ADDRESS_VARIABLES: frozenset[str] = frozenset(
    variable for provider in PROVIDERS.values() for variable in provider.options if variable not in KEY_VARIABLES
)
"""The variables that decide where a key is sent. They must never come from a file that a model could write."""
