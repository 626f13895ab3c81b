"""All that the viewer may ask about stored sessions."""

import contextlib
from functools import partial

from sayso.config.settings import Settings
from sayso.extensions.blocks import Blocks
from sayso.session.exported import Exported
from sayso.session.past import PastExtensions
from sayso.session.records import Records
from sayso.session.verdicts import Doubts, Verdicts, doubt
from sayso_approvals.errors import SaysoError
from sayso_approvals.revision import Target


class Viewing:
    """The sessions in `records`. With `settings`, this machine's own are reviewed as in its terminal."""

    def __init__(self, records: Records, settings: Settings | None = None) -> None:
        self.records = records
        self.history = records.history()
        self.verdict = Verdicts(records).of
        self.export = records.verified if isinstance(records, Exported) else None
        self._settings = settings

    def is_open(self, session: str) -> bool:
        """Whether some process has the session open. None has one that cannot be read."""
        with contextlib.suppress(SaysoError):
            return self.records.is_live(session)
        return False

    def doubts(self, session: str) -> Doubts:
        """How far to believe each event of a session. Ask after reading them, so that the answer covers them all."""
        live = self.is_open(session)  # First: a session that closes in order seals its ledger before it lets go.
        return partial(doubt, self.verdict(session), live=live)

    def extensions(self, session: str) -> PastExtensions:
        """The extensions that a session has had. Those of an export stand as they did when it was made."""
        settings, live = (None, True) if self.export else (self._settings, self.is_open(session))
        return PastExtensions(self.history, session, self.verdict, settings, live=live)

    def blocked(self, hash: str) -> str | None:
        """Why this machine would not run these bytes now, if it would not."""
        if not self._settings:
            return None
        lists = Blocks(self._settings.home, self._settings.trust.blocked, lambda path: None)
        refusal = lists.refusal(Target("", "this", "hash", hash))
        return refusal.message if refusal else None
