"""A session as another process sees it: read without a lock, and commanded through its inbox if it is live."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pydantic import ValidationError

from sayso.config.settings import Settings
from sayso.disk.source_file import read_file
from sayso.extensions.ahead import Given
from sayso.extensions.core import Core
from sayso.extensions.receipts import PERSON
from sayso.extensions.scope import Scope
from sayso.extensions.shown import Shown, ShownReviews
from sayso.ledger.change_lock import ChangeLock
from sayso.ledger.inbox import read_ticket, send
from sayso.ledger.journal import Journal
from sayso.ledger.repair import repair
from sayso.ledger.store import Store
from sayso.library.kept import KeptExtensions
from sayso.session import parts
from sayso.session.controls import Controls
from sayso.session.extension_commands import find, with_review_if_refused
from sayso.session.grammar import Outcome
from sayso.session.opening import open_journal
from sayso.session.orders import Answer, Order, other_version
from sayso.session.session import Session
from sayso.session.view import SessionView
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.next_step import for_shell
from sayso_approvals.review import Review
from sayso_approvals.revision import Target
from sayso_approvals.transitions import Revision
from sayso_approvals.visible import well_formed

_NEED_WORKERS = ("run", "rollback", "restore", "call", "logs")


class Remote:
    """One session, live or closed."""

    def __init__(self, settings: Settings, session: str) -> None:
        self._store = Store(settings.home)
        self.id = self._store.path(session).stem
        self._settings = settings.model_copy(update={"model": None})
        self._shown = ShownReviews(settings.home, shell=True)

    @property
    def live(self) -> bool:
        """Whether some process has it open."""
        return self._store.is_live(self.id)

    def look(self) -> Controls:
        """Its extensions as they are now, to inspect and review. They refuse every change."""
        core = _core(scope := self._as_it_stands())
        kept, change_lock = KeptExtensions(scope, core), ChangeLock(scope.journal, tuple, _unreachable)
        return Controls(scope, core, kept, change_lock, _unreachable).from_elsewhere(self._shown)

    def _as_it_stands(self) -> Scope:
        live, journal = self.live, self._store.snapshot(self.id)
        if not live:
            repair(journal)  # After a crash the ledger still says that things run. This mends only the copy.
        if ticket := read_ticket(self._store, self.id) if live else None:  # A review says what holds over there.
            scope = _scope(journal, self._settings.model_copy(update={"sandbox": ticket.sandbox}))
            scope.sandbox.boundary.shell_writes.update(map(Path, ticket.shell_writes))
            return replace(scope, program_folders=ticket.program_folders)
        return _scope(journal, self._settings)

    def drawn(self, extension: str, revision: str, against: Revision | None) -> Review:
        """The review that `show` gives, for a page that nobody may be reading. So it replaces no noted one."""
        scope, shown = self._as_it_stands(), ShownReviews(self._store.home)
        with for_shell(self.id):
            return _core(scope).reviews.show(scope.lifecycle.revision(extension, revision), shown, against=against)

    def is_pending(self, target: Target) -> bool:
        """Whether a revision is still there, and needs a decision."""
        return self.look().is_undecided(target)

    async def show(self, extension: str, revision: str | None = None) -> Review:
        """The review of a revision. A later `approve` is held to what it shows."""
        with for_shell(self.id):
            return await self.look().show(extension, revision)

    async def command(self, name: str, words: Sequence[str]) -> Outcome:
        """Carry out `/extension NAME WORDS…`. One that starts code needs a live session."""
        words = [well_formed(word) for word in words]
        if name == "inspect":
            with for_shell(self.id):
                return await find(name).run(self.look(), words)
        outcome = await with_review_if_refused(name, words, self._order(name, words), self.show)
        return replace(outcome, review=await self.show(*words)) if name == "resolve" else outcome

    async def _order(self, name: str, words: Sequence[str]) -> Outcome:
        order = Order(name=name, words=tuple(words), shown=tuple(self._shown.own.items()))
        while (reply := await send(self._store, self.id, order.model_dump_json())) is None:
            if name in _NEED_WORKERS:
                hint = f"Open it first, with `sayso --resume {self.id}` or your MCP client."
                raise SaysoError(Code.SESSION_CLOSED, f"session {self.id} is not live, so nothing runs in it", hint)
            try:
                session = Session(resume=self.id, settings=self._settings, builtin_tools=False)
            except SaysoError as error:
                if error.code is not Code.SESSION_LOCKED or not self.live:
                    raise
                continue  # Someone else has just opened it, and can be sent the order.
            async with session:
                return (await order.carry_out(SessionView(session).controls, self._settings.home)).outcome()
        try:
            answer = Answer.model_validate_json(reply)
        except ValidationError:
            answer = other_version()
        return answer.outcome()


async def review_file(settings: Settings, path: Path) -> Review:
    """The review that a file would get in the current folder. `--approve` is held to it, and no session is stored."""
    (scope, core), shown = unstored(settings), ShownReviews(None)
    extension, source = read_file(path)
    await core.revisions.examine(extension, source)
    review = core.reviews.show(core.revisions.define(extension, source, PERSON), shown)
    if set(review.grants.paths) - {str(scope.workspace)} or review.grants.of("run"):  # Only these could change.
        ShownReviews(settings.home).add_file(scope.workspace, review.target.hash, Shown(grants=review.grants))
    return review


def unstored(settings: Settings, workspace: Path | None = None) -> tuple[Scope, Core]:
    """A session in memory that can only define and review: by default in the current folder."""
    scope = _scope(open_journal(Store(settings.home), workspace, resume=None, fork=None, memory=True).journal, settings)
    return scope, _core(scope)


def _scope(journal: Journal, settings: Settings) -> Scope:
    return parts.scope(journal, settings, _unreachable, lambda update: None, None)


def _core(scope: Scope) -> Core:
    return Core(scope, Given((), lambda extension, hash: None), list)


async def _unreachable(*arguments: object) -> None:
    raise SaysoError(Code.SESSION_CLOSED, "this is only a view of the session")
