"""Which model, address and key a resumed session gets. A key goes only where it was set for, or has gone before."""

from collections.abc import Callable
from urllib.parse import urlsplit

from sayso.config.settings import Settings, destination, is_explicit, without_key


def public_address(base_url: str) -> str:
    """A base URL without the parts that may hold a password or a key."""
    url = urlsplit(base_url)
    return f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path.rstrip('/')}"


def resumed(
    settings: Settings, model: str, address: str | None, was_sent: Callable[[str], bool]
) -> tuple[Settings, str | None]:
    """The settings and the model for a session that last used `model` at `address`.

    `was_sent` says whether the session has already sent a key there.
    """
    if is_explicit(settings, "base_url"):
        keeps_name = not is_explicit(settings, "model") and (address or not settings.model)
        return settings, model if keeps_name else settings.model
    if is_explicit(settings, "model"):
        if not (address and settings.model) or destination(settings.model, settings.base_url):
            return settings, settings.model
        model = settings.model  # A bare name can only mean another model on the session's server.
    elif settings.base_url and address and (settings.model == model or public_address(settings.base_url) == address):
        return settings, model  # The settings know best where that model is now, and any password for it.
    meant = destination(settings.model, settings.base_url)
    if meant and not (address or settings.base_url):
        return settings, model  # As after /model, which leaves the key with the configured provider.

    key = settings.api_key or settings.environ.get("SAYSO_API_KEY", "").strip()
    changes = {"model": model, "base_url": address, "api_key": key if key and was_sent(key) else None}
    limits = {"context_window": None, "max_tokens": None} if meant else {}
    return without_key(settings).model_copy(update=changes | limits), model
