"""The guards that a session counts on and does not have. Tool calls wait for each, until the person decides."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict

from sayso_approvals import receipts as r
from sayso_approvals.errors import Code
from sayso_approvals.revision import number
from sayso_approvals.transitions import Extension


class MissedGuards:
    """A fold of receipts. It yields the one that says why, for each guard that is missed."""

    def __init__(self) -> None:
        self.accounted: set[tuple[str, str | None]] = set()
        """Each id and hash that has ever started here, or been missed. A guard is expected only until then."""
        self._open: list[r.Denied] = []

    def __iter__(self) -> Iterator[r.Denied]:
        return iter(self._open)

    def of(self, extension: str) -> list[r.Denied]:
        """Those that have this id."""
        return [each for each in self._open if each.extension == extension]

    def apply(self, receipt: r.Receipt) -> None:
        """Fold in a receipt."""
        self._open = [each for each in self._open if not _settles(receipt, each)]
        if isinstance(receipt, r.Denied) and receipt.blocks:
            self._open.append(receipt)
        elif not isinstance(receipt, r.Launch):
            return
        self.accounted.add((receipt.extension, receipt.hash))

    def in_a_fork(self, extensions: Iterable[Extension]) -> Iterator[r.Denied]:
        """What a fork misses: these, and every guard among `extensions`, since it inherits no approval."""
        why = "it guarded the session that this one was forked from, and is not approved here"
        for each in extensions:
            if each.guard and each.current:
                target = asdict(each.current.target)
                yield r.Denied(**target, actor="host", code=Code.NOT_APPROVED, message=why, blocks=True)
        yield from self._open


def _settles(receipt: r.Receipt, missed: r.Denied) -> bool:
    """Whether the person gives up the guard that is missed, or starts it, another guard or something newer."""
    if (receipt.extension, receipt.actor) != (missed.extension, "person"):
        return False
    if isinstance(receipt, r.Launch):
        return receipt.guard or number(receipt.revision or "") >= number(missed.revision or "r0")
    refuses = isinstance(receipt, r.Rejected | r.Revoked) and receipt.hash == missed.hash
    return refuses or isinstance(receipt, r.Removed)
