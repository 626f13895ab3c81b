"""Where requests go, and with which credentials."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Endpoint:
    """Everything needed to reach one model, checked and free of the library."""

    provider: str | None
    """The library's name for the provider, or None for a Chat Completions server at a base URL."""
    model: str
    local: bool
    key_variable: str
    """The variable to name when the key is refused."""
    options: Mapping[str, str] = field(repr=False)
    """Arguments for the library's provider class, the key among them."""
    secrets: frozenset[str] = field(repr=False)

    @property
    def name(self) -> str:
        """The model's name as the person gave it."""
        return f"{self.provider}:{self.model}" if self.provider else self.model

    def masked(self, text: str) -> str:
        """The text without any known key. Servers quote keys in their errors."""
        for secret in sorted(self.secrets, key=len, reverse=True):
            text = text.replace(secret, "[key]")
        return text
