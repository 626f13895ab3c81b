"""An export, opened as if it were the only session of a home."""

import json
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from sayso.disk.home import Home, private_folder
from sayso.history import History
from sayso.history.audits import Checked, Findings
from sayso.history.queries import Listing
from sayso.ledger.export import ExportFile
from sayso.ledger.lines import chain_of, encode, parse
from sayso.ledger.listing import Summary
from sayso.ledger.rows import Filter
from sayso.ledger.store import Store
from sayso.session.records import Records
from sayso.session.verification import Verification, verification
from sayso_approvals.record import Event


class Exported(Records):
    """A copy of an export's events. It was verified as it was made, and its own chain proves nothing."""

    def __init__(self, home: Home, verified: Verification) -> None:
        super().__init__(home)
        self.verified = verified

    def summaries(self, workspace: Path | None = None) -> list[Summary]:
        """Its one session, with the time of its last event. That of the copy would say nothing."""
        [last] = self.history().page(Listing(session=self.verified.session, limit=1)).events
        return [replace(each, updated=last.cited.time) for each in super().summaries(workspace)]

    def events(self, subject: str, trusted: Collection[str] = ()) -> Iterator[Event]:
        """The events that were verified."""
        with self._store.reader(subject) as file:
            yield from (parse(line, json.loads(line)["seq"]) for line in file)

    def audit(self, wanted: Filter, trusted: Collection[str] = ()) -> Findings:
        """The rows of its one session that pass a filter."""
        session = self.verified.session
        rows = [entry.row(session) for entry in self.timeline(session)]
        unmatched = [name for name, part in wanted.parts().items() if not any(map(part.admits, rows))]
        workspaces = {session: self.summary(session).workspace}
        return Findings(list(filter(wanted.admits, rows)), workspaces, Checked(1, 0, {}, ()), unmatched)

    def verify(self, subject: str, trusted: Collection[str] = (), seals: Collection[str] = ()) -> Verification:
        """The verdict on the export itself."""
        return self.verified

    def history(self, workspace: Path | None = None) -> History:
        """Search and browse it."""
        return History(self._store, workspace, gaps=self.verified.receipts_only)


@contextmanager
def opened(home: Home, path: Path, trusted: Collection[str] = ()) -> Iterator[Exported]:
    """Verify an export, and keep a copy for as long as the block lasts. It never becomes a session of `home`."""
    store = Store(home)
    with tempfile.TemporaryDirectory(prefix="export-", dir=private_folder(home.index)) as folder:
        apart = Home.locate(folder)
        copy = private_folder(apart.sessions) / "copy.jsonl"
        verified = verification(_copied(ExportFile(store, path, trusted).events(), copy), store.keys)
        copy.rename(copy.with_stem(verified.session))
        (private_folder(apart.seals) / verified.session).touch()
        yield Exported(apart, verified)


def _copied(events: Iterable[Event], path: Path) -> Iterator[Event]:
    chain = b""
    with path.open("xb") as file:
        for event in events:
            file.write(line := encode(event, chain))
            chain = chain_of(line)
            yield event
