"""Keep provider keys and extensions' secrets out of whatever is stored or shown."""

import json
from collections.abc import Iterable
from typing import Any

from sayso_approvals.visible import well_formed

_MASK = "[masked]"
SHORTEST_KEY = 8  # Local servers take placeholders such as "x", and masking those would garble every result.


class Mask:
    """Makes untrusted text fit to store: it is well formed, and holds no known key."""

    def __init__(self, keys: Iterable[str]) -> None:
        self._keys = sorted(keys, key=len, reverse=True)

    def add(self, secret: str) -> None:
        """Mask this too from now on, also where JSON has escaped it."""
        if len(secret := secret.strip()) >= SHORTEST_KEY:
            forms = {*self._keys, secret, json.dumps(secret, ensure_ascii=False)[1:-1]}
            self._keys = sorted(forms, key=len, reverse=True)

    def finds(self, text: str) -> bool:
        """Whether `text` holds a key."""
        return any(key in text for key in self._keys)

    def value(self, value: Any) -> Any:
        """A JSON value with all its text masked."""
        if not self._keys or not isinstance(value, str | list | dict):
            return value
        if isinstance(value, dict):
            return {self(key): self.value(each) for key, each in value.items()}
        return self(value) if isinstance(value, str) else [self.value(each) for each in value]

    def __call__(self, text: str) -> str:
        for key in self._keys:
            text = text.replace(key, _MASK)
        return well_formed(text)


class MaskedStream:
    """Masks bytes that come in pieces. `held` is the end of the latest, for as long as it could begin a key."""

    def __init__(self, keys: Iterable[str]) -> None:
        self.held = b""
        self._keys = sorted((key.encode(errors="replace") for key in keys), key=len, reverse=True)

    def feed(self, piece: bytes) -> bytes:
        """What can be passed on by now."""
        data = self.held + piece
        for key in self._keys:
            data = data.replace(key, _MASK.encode())
        begun = (size for key in self._keys for size in range(1, len(key)) if data.endswith(key[:size]))
        cut = len(data) - max(begun, default=0)
        self.held = data[cut:]
        return data[:cut]
