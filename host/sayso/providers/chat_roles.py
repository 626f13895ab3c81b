"""Put Chat Completions messages in an order that every chat template takes.

Mistral's models refuse a user's message straight after a tool's, and so does any server that runs one, under any name.
That order follows an interrupt, a failed request, steering, and a picture in a result, which travels as the user's.
"""

from collections.abc import Iterable
from typing import Any

_BETWEEN = "(I have the results.)"
_REASONING = "reasoning_content"


def alternating(messages: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    """The messages, with the assistant's between a tool's and the user's, and with the user's in a row as one."""
    fitted: list[dict[str, Any]] = []
    previous, reply = "", {}
    for message in messages:
        role = message["role"]
        if role == "assistant":
            reply = message
        elif role == "user" and previous == "tool":
            # A server that wants reasoning back wants the field on each of the assistant's messages.
            fitted.append(
                {"role": "assistant", "content": _BETWEEN} | ({_REASONING: ""} if _REASONING in reply else {})
            )
        elif role == "user" and previous == "user":
            message = message | {"content": [*_parts(fitted.pop()), *_parts(message)]}
        fitted.append(message)
        previous = role
    return fitted


def _parts(message: dict[str, Any]) -> list[Any]:
    content = message["content"]
    return [{"type": "text", "text": content}] if isinstance(content, str) else content
