"""Class a failed request, and say what to do about it."""

import math
import re
from collections.abc import Iterator

from pydantic_ai import exceptions as library

from sayso.providers import overflow, valid
from sayso.providers.endpoint import Endpoint
from sayso.providers.model import ModelError
from sayso_approvals.errors import Code

_LONGEST_MESSAGE = 600
_LONGEST_READ = 4000

_QUOTA = re.compile(r"exceeded your current quota|credit balance is too low|insufficient (credits|balance)", re.I)
# Routers pass Google's error on as text inside their own, so these are looked for in the body as a whole.
_DAILY_QUOTA = re.compile(r"quotaId\W+[\w-]*PerDay")
_RETRY_DELAY = re.compile(r"retry_?[dD]elay\W+(?:seconds\W+)?(\d+(?:\.\d+)?)")
_RETRY_WORDS = re.compile(r"(?:(?:retry|try again) (?:in|after)|wait) (?:(\d+)m)?(\d+(?:\.\d+)?) ?(ms|s|min)", re.I)
_IMAGES = re.compile(r"\b(images?|image_url|vision|multi-?modal)\b", re.I)
_WEB_PAGE = re.compile(r"<(!doctype )?html", re.I)
_SECONDS = {"ms": 0.001, "s": 1, "min": 60}

OVERFLOW_HINT = "Run /compact, and set SAYSO_CONTEXT_WINDOW to the size that the model really has."


def classify(error: Exception, endpoint: Endpoint, proxy: str | None) -> ModelError:
    """The error as one of ours, with no key in it. `proxy` is the one that the request went through."""
    status, wait = _status(error), _wait(error)
    if ours := next((each for each in _causes(error) if isinstance(each, ModelError)), None):
        said, code, hint = ours.message, ours.code, ours.hint
    else:
        said = _said(error)
        code, hint = _kind(error, said[:_LONGEST_READ], endpoint)
    if proxy and not ours and (status in (None, 403, 407, 502, 503, 504)):
        hint = f"Check the proxy, or add the model's host to NO_PROXY. {'' if status in (None, 407) else hint}".strip()
    # Masking comes before the cut, which could leave half a key.
    detail = " ".join(valid.text(endpoint.masked(said)).split())[:_LONGEST_MESSAGE]
    detail = "".join(character if character.isprintable() else "\ufffd" for character in detail)
    how = (f" (HTTP {status})" if status else "") + (f" through the proxy {proxy}" if proxy else "")
    return ModelError(code, f"{endpoint.name} failed{how}: {detail}", hint, retry_after=wait)


def stated_context_window(error: Exception) -> int | None:
    """The context size that a server gives with an overflow: in a field, as llama-server does, or in words."""
    body = _body(error)
    size = body.get("n_ctx") if isinstance(body, dict) else None
    return size if isinstance(size, int) and size > 0 else overflow.stated_window(_said(error)[:_LONGEST_READ])


def is_unexplained(error: Exception) -> bool:
    """Whether a server refused a request as bad, and blamed nothing that we recognise."""
    return _status(error) in (400, 422) and not overflow.names_a_cause(_said(error)[:_LONGEST_READ])


def may_be_about_effort(error: Exception, failure: ModelError) -> bool:
    """Whether the same request might be taken without its effort. A chat template refuses one with HTTP 500."""
    if _status(error) == 500:
        return "effort" in _said(error)
    return _status(error) in (400, 422) and failure.code is Code.MODEL_REJECTED


def may_be_about_images(failure: ModelError, endpoint: Endpoint) -> bool:
    """Whether the same request might be taken without its images. A model's name or a web page is no sign of that."""
    if failure.retry_after or failure.code in (Code.MODEL_OVERFLOW, Code.MODEL_RATE_LIMITED):
        return False
    said = failure.message.removeprefix(endpoint.name).replace(endpoint.model, " ")
    return bool(_IMAGES.search(said)) and not _WEB_PAGE.search(said)


def _kind(error: Exception, said: str, endpoint: Endpoint) -> tuple[Code, str]:
    status, body = _status(error), str(_body(error))
    # Google words a per-minute limit like an exhausted quota, and tells them apart by saying when to retry.
    used_up = isinstance(error, library.ModelQuotaExceededError) and not _RETRY_DELAY.search(body)
    if used_up or _DAILY_QUOTA.search(body) or (_QUOTA.search(said) and _wait(error) is None):
        return Code.MODEL_REJECTED, "The account's quota or credit is used up. Add to it, or switch with /model."
    if status == 413 or "request too large" in said.lower():  # Also for a minute's allowance, which no wait mends.
        return Code.MODEL_OVERFLOW, OVERFLOW_HINT
    if isinstance(error, library.ModelRateLimitError) or status == 429:
        return Code.MODEL_RATE_LIMITED, "Wait and try again, or switch with /model."
    if isinstance(error, library.ModelContextWindowExceededError):
        return Code.MODEL_OVERFLOW, OVERFLOW_HINT
    if isinstance(error, library.ModelAuthenticationError) and not (status == 403 and overflow.counts_tokens(said)):
        return Code.MODEL_AUTHENTICATION, f"Check {endpoint.key_variable}, and that the key may use this model."
    if isinstance(error, library.ModelConnectionError | library.ModelEmptyResponseError):
        what = "that the server is running at the base URL" if endpoint.local else "the network connection"
        return Code.MODEL_UNAVAILABLE, f"Check {what}, then try again."
    if isinstance(error, library.ModelAPIError) and overflow.says_too_large(said):
        return Code.MODEL_OVERFLOW, OVERFLOW_HINT
    if isinstance(error, library.ModelNotFoundError):
        address = ", and the base URL, which usually ends in /v1" if endpoint.local else ""
        return Code.MODEL_UNKNOWN, f"Check the model's name{address}. Choose another with --model or /model."
    rejected = isinstance(error, library.ModelRequestRejectedError | library.UserError | library.ContentFilterError)
    rejected |= "invalid_prompt" in f"{body} {said}"  # Inside a stream, where there is no status to go by.
    if rejected or (status is not None and status < 500 and status != 409):
        return Code.MODEL_REJECTED, "The same request would fail again. Try /compact, or another model with /model."
    # What is left is a fault of the server, or a stream that could not be read. Another sample may be fine.
    return Code.MODEL_UNAVAILABLE, "Try again later, or switch with /model."


def _status(error: Exception) -> int | None:
    return error.status_code if isinstance(error, library.ModelHTTPError) else None


def _wait(error: Exception) -> float | None:
    """The seconds that the server asks for: in a header, in a field, or with HTTP 429 in words."""
    wait: float | None = getattr(error, "retry_after", None)
    if wait is None and (delay := _RETRY_DELAY.search(str(_body(error)))):
        wait = float(delay[1])
    elif wait is None and _status(error) == 429 and (words := _RETRY_WORDS.search(_said(error))):
        wait = float(words[1] or 0) * 60 + float(words[2]) * _SECONDS[words[3].lower()]
    return wait if wait is not None and 0 <= wait < math.inf else None


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__


def _body(error: Exception) -> object:
    body = getattr(error, "body", None)
    body = body[0] if isinstance(body, list) and body else body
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
