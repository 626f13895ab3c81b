"""A session as another process sees it: read without a lock, and commanded through its inbox if it is live."""

from collections.abc import Sequence
from pathlib import Path

from sayso.extensions.commands import Order, find
from sayso.extensions.controls import Extensions
from sayso.extensions.host import ExtensionHost
from sayso.extensions.receipting import PERSON
from sayso.extensions.revisions import Shown, read_file
from sayso.grammar import Outcome
from sayso.ledger.inbox import send
from sayso.ledger.journal import Journal
from sayso.ledger.store import Store
from sayso.opening import open_journal
from sayso.sandbox import Sandbox
from sayso.session import Session
from sayso.settings import Settings
from sayso.updates import Result
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.review import Review
from sayso_approvals.revision import Target

_START_CODE = ("run", "rollback", "restore", "call")


class Remote:
    """One session, live or closed."""

    def __init__(self, settings: Settings, session: str) -> None:
        self.id = session
        self._settings = settings
        self._store = Store(settings.home)
        self._shown: dict[Target, Shown] = {}

    @property
    def live(self) -> bool:
        """Whether some process has it open."""
        return self._store.is_live(self.id)

    def look(self) -> Extensions:
        """Its extensions as they are now, to inspect and review. They refuse every change."""
        return Extensions(_idle_host(self._store.snapshot(self.id), self._settings), _unreachable, self._shown)

    def review(self, extension: str, revision: str | None = None) -> Review:
        """The review of a revision. A later `approve` is held to what it shows."""
        return self.look().review(extension, revision)

    async def command(self, name: str, words: Sequence[str]) -> Outcome:
        """Carry out `/extension NAME WORDS…`. One that starts code needs a live session."""
        if name == "inspect":
            return await find(name).run(self.look(), words)
        order = Order(name=name, words=tuple(words), shown=tuple(self._shown.items()))
        if self.live:
            result = Result.model_validate_json(await send(self._store, self.id, order.model_dump_json()))
        elif name in _START_CODE:
            hint = f"Open it first, with `sayso --resume {self.id}` or your MCP client."
            raise SaysoError(Code.SESSION_CLOSED, f"session {self.id} is not live, so nothing can run in it", hint)
        else:
            async with Session(resume=self.id, settings=self._settings, coding=False) as session:
                result = await order.carry_out(session.extensions)
        if not result.ok:
            raise SaysoError(Code(result.code or ""), *result.message.split("\n", 1))
        return Outcome(result.message, result.data, self.review(*words) if name == "resolve" else None)


def review_file(settings: Settings, path: Path) -> Review:
    """The review that a file would get in the current folder. No session is stored."""
    host = _idle_host(open_journal(Store(settings.home), None, resume=None, fork=None, memory=True).journal, settings)
    target = host.revisions.define(*read_file(path), PERSON)
    return host.revisions.review(host.journal.state.lifecycle.exactly(target))


def _idle_host(journal: Journal, settings: Settings) -> ExtensionHost:
    sandbox = Sandbox(settings.home, enabled=settings.sandbox, abi=settings.landlock_abi)
    return ExtensionHost(journal, settings, sandbox, _unreachable, (), lambda update: None)


async def _unreachable(*arguments: object) -> None:
    raise SaysoError(Code.SESSION_CLOSED, "this is only a view of the session")
