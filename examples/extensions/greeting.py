"""Greet people by name. It needs no permission, so it has no script block."""

from typing import Literal

from sayso_worker import tool

HELLO = {"en": "Hello", "fr": "Bonjour", "ja": "こんにちは"}


@tool
def greet(name: str, language: Literal["en", "fr", "ja"] = "en") -> str:
    """Greet someone.

    Args:
        name: Who to greet.
        language: The language of the greeting.
    """
    return f"{HELLO[language]}, {name}!"
