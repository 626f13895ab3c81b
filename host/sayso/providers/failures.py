"""Class a failed request, and say what to do about it."""

import math
import re

from pydantic_ai import exceptions as library

from sayso.providers import valid
from sayso.providers.endpoint import Endpoint
from sayso.providers.model import ModelError
from sayso_approvals.errors import Code

_LONGEST_MESSAGE = 600

# The library knows the hosted providers' wording. These are the words of other servers and of proxies.
_OVERFLOW = re.compile(
    r"exceeds? (the )?(available |maximum |model's )?context|context (size|length|window) (has been |is )?exceeded"
    r"|maximum (context|prompt|model) length|(prompt|input) is too long|greater than the context length",
    re.IGNORECASE,
)
_QUOTA = re.compile(r"exceeded your current quota|credit balance is too low|insufficient (credits|balance)", re.I)


def classify(error: Exception, endpoint: Endpoint) -> ModelError:
    """The error as one of ours, with no key in it."""
    said = _said(error)
    code, hint = _kind(error, said, endpoint)
    status = f" (HTTP {error.status_code})" if isinstance(error, library.ModelHTTPError) else ""
    # Masking comes before the cut, which could leave half a key.
    detail = " ".join(valid.text(endpoint.masked(said)).split())[:_LONGEST_MESSAGE]
    detail = "".join(character if character.isprintable() else "\ufffd" for character in detail)
    wait = getattr(error, "retry_after", None)
    wait = wait if wait is not None and 0 <= wait < math.inf else None
    return ModelError(code, f"{endpoint.name} failed{status}: {detail}", hint, retry_after=wait)


def stated_context_window(error: Exception) -> int | None:
    """The context size that llama-server reports with an overflow."""
    body = _body(error)
    size = body.get("n_ctx") if isinstance(body, dict) else None
    return size if isinstance(size, int) and size > 0 else None


def _kind(error: Exception, said: str, endpoint: Endpoint) -> tuple[Code, str]:
    status = error.status_code if isinstance(error, library.ModelHTTPError) else None
    # Google words a per-minute limit like an exhausted quota, and tells them apart by saying when to retry.
    if isinstance(error, library.ModelQuotaExceededError) or (
        _QUOTA.search(said) and getattr(error, "retry_after", None) is None
    ):
        return Code.MODEL_REJECTED, "The account's quota or credit is used up. Add to it, or switch with /model."
    if isinstance(error, library.ModelRateLimitError):
        return Code.MODEL_RATE_LIMITED, "Wait and try again, or switch with /model."
    if isinstance(error, library.ModelContextWindowExceededError) or status == 413 or _OVERFLOW.search(said):
        return Code.MODEL_OVERFLOW, "Run /compact, and set SAYSO_CONTEXT_WINDOW to the size that the model really has."
    if isinstance(error, library.ModelAuthenticationError):
        return Code.MODEL_AUTHENTICATION, f"Check {endpoint.key_variable}, and that the key may use this model."
    if isinstance(error, library.ModelNotFoundError):
        address = ", and the base URL, which usually ends in /v1" if endpoint.local else ""
        return Code.MODEL_UNKNOWN, f"Check the model's name{address}. Choose another with --model or /model."
    if isinstance(error, library.ModelConnectionError | library.ModelEmptyResponseError):
        what = "that the server is running at the base URL" if endpoint.local else "the network connection"
        return Code.MODEL_UNAVAILABLE, f"Check {what}, then try again."
    rejected = isinstance(error, library.ModelRequestRejectedError | library.UserError | library.ContentFilterError)
    rejected |= "invalid_prompt" in f"{_body(error)} {said}"  # Inside a stream, where there is no status to go by.
    if rejected or (status is not None and status < 500 and status != 409):
        return Code.MODEL_REJECTED, "The same request would fail again. Try /compact, or another model with /model."
    # What is left is a fault of the server, or a stream that could not be read. Another sample may be fine.
    return Code.MODEL_UNAVAILABLE, "Try again later, or switch with /model."


def _body(error: Exception) -> object:
    body = getattr(error, "body", None)
    return body.get("error", body) if isinstance(body, dict) else body


def _said(error: Exception) -> str:
    """The server's own words, where it had any."""
    body = _body(error)
    if isinstance(body, dict) and isinstance(body.get("message"), str):
        # OpenRouter's message is only "Provider returned error", with the cause beside it.
        metadata = body.get("metadata")
        return f"{body['message']} {metadata.get('raw', '') if isinstance(metadata, dict) else ''}"
    if isinstance(error, library.ModelHTTPError):
        return str(body or "no reason given")
    if isinstance(error, library.ModelConnectionError) and error.__cause__ and error.__cause__.__cause__:
        return f"{error.message} {error.__cause__.__cause__}"
    return error.message if isinstance(error, library.AgentRunError) else f"{type(error).__name__}: {error}"
