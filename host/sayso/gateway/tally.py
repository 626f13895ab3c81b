"""What went through one gate, and what did not, in a form that does not grow with packets or retries."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from sayso_approvals.endpoints import Origin
from sayso_approvals.errors import Code, SaysoError

MOST_SETBACKS = 8
MOST_NEW_ENDPOINTS = 1000


@dataclass(slots=True)
class Traffic:
    """The counts for one endpoint."""

    connections: int = 0
    sent: int = 0
    received: int = 0

    def add_sent(self, size: int) -> None:
        self.sent += size

    def add_received(self, size: int) -> None:
        self.received += size


class Tally:
    """`announce(origin, secret)` is told before an endpoint is first reached, and before a secret first goes there.

    If it raises SaysoError, nothing goes out. `report` is told of each distinct setback.
    """

    def __init__(
        self,
        announce: Callable[[Origin, str | None], None] = lambda origin, secret: None,
        report: Callable[[SaysoError], None] = lambda error: None,
    ) -> None:
        self._announce = announce
        self._report = report
        self._announced: set[tuple[Origin, str | None]] = set()
        self._new = 0
        self._traffic: dict[Origin, Traffic] = {}
        self._setbacks: dict[str, SaysoError] = {}

    def announce(self, origin: Origin, secret: str | None = None) -> None:
        """Call this before anything goes to `origin`."""
        if (origin, secret) not in self._announced:
            if self._new >= MOST_NEW_ENDPOINTS:
                message = f"one call may reach at most {MOST_NEW_ENDPOINTS:,} new endpoints"
                raise SaysoError(Code.LIMIT_EXCEEDED, message, "Spread the work over several calls.")
            self._announce(origin, secret)
            self._announced.add((origin, secret))
            self._new += 1

    def connected(self, origin: Origin) -> Traffic:
        """Count a connection. Its bytes are to be added to the result."""
        traffic = self._traffic.setdefault(origin, Traffic())
        traffic.connections += 1
        return traffic

    @property
    def sent(self) -> int:
        """How many bytes have gone out since the last `take`."""
        return sum(each.sent for each in self._traffic.values())

    def setback(self, error: SaysoError) -> None:
        """Note a denial or a failure."""
        alike = sum(each.code is error.code for each in self._setbacks.values())  # Failures must not crowd denials out.
        if error.message not in self._setbacks and alike < MOST_SETBACKS:
            self._setbacks[error.message] = error
            self._report(error)

    def take(self) -> tuple[dict[Origin, Traffic], list[SaysoError]]:
        """The traffic and the setbacks since this was last called."""
        taken = {origin: replace(each) for origin, each in self._traffic.items() if each != Traffic()}
        for origin in taken:  # Open connections go on counting in these.
            each = self._traffic[origin]
            each.connections = each.sent = each.received = 0
        setbacks, self._setbacks, self._new = self._setbacks, {}, 0
        return taken, list(setbacks.values())
