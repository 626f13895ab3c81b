"""All that the viewer may ask about stored sessions."""

import contextlib

from sayso.config.settings import Settings
from sayso.extensions.blocks import Blocks
from sayso.session.exported import Exported
from sayso.session.past import PastExtensions
from sayso.session.records import Records
from sayso.session.verdicts import Verdicts
from sayso_approvals.errors import SaysoError
from sayso_approvals.revision import Target


class Viewing:
    """The sessions in `records`. With `settings` they are this machine's, and are reviewed as in its terminal."""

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

    def extensions(self, session: str) -> PastExtensions:
        """The extensions that a session has had. Those of an export stand as they did when it was made."""
        live = bool(self.export) or self.is_open(session)
        return PastExtensions(self.history, session, self.verdict, self._settings, live=live)

    def blocked(self, hash: str) -> str | None:
        """Why this machine would not run these bytes now, if it would not."""
        if not self._settings:
            return None
        lists = Blocks(self._settings.home, self._settings.trust.blocked, lambda path: None)
        refusal = lists.refusal(Target("", "this", "hash", hash))
        return refusal.message if refusal else None
