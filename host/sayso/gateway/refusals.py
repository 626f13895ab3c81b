"""Why the gateway did not carry a connection."""

from sayso_approvals.endpoints import Origin
from sayso_approvals.errors import Code, SaysoError


class Undeclared(SaysoError):
    """A denial that `entry` would lift. Whoever owns the list adds the hint that says where it goes."""

    def __init__(self, message: str, entry: str, hint: str = "") -> None:
        super().__init__(Code.PERMISSION_DENIED, message, hint)
        self.entry = entry

    @classmethod
    def origin(cls, origin: Origin) -> "Undeclared":
        """The usual case."""
        return cls(f"{origin} is not declared", origin.entry)


def denied(message: str, hint: str = "") -> SaysoError:
    """A denial that no entry lifts."""
    return SaysoError(Code.PERMISSION_DENIED, message, hint)


def over_udp() -> SaysoError:
    """The denial of a lookup that did not come to the gateway."""
    hint = "Use the system's resolver, or leave the name to the proxy that HTTPS_PROXY names."
    return denied("a name was looked up over UDP, which is not allowed", hint)


def failed(message: str, hint: str) -> SaysoError:
    """What was allowed, and did not work."""
    return SaysoError(Code.HANDLER_FAILED, message, hint)
