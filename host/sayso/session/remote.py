"""A session as another process sees it: read without a lock, and commanded through its inbox if it is live."""

import re
from collections.abc import Sequence
from pathlib import Path

from sayso.config.settings import Settings
from sayso.extensions.controls import Extensions
from sayso.extensions.host import ExtensionHost
from sayso.extensions.receipting import PERSON
from sayso.extensions.revisions import Shown, read_file
from sayso.ledger.inbox import read_ticket, send
from sayso.ledger.journal import Journal
from sayso.ledger.repair import repair
from sayso.ledger.store import Store
from sayso.sandbox import Sandbox
from sayso.session.extension_commands import Order, find
from sayso.session.grammar import Outcome
from sayso.session.opening import open_journal
from sayso.session.session import Session
from sayso.values.updates import Result
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.review import Review
from sayso_approvals.revision import Target
from sayso_approvals.visible import well_formed

_NEED_WORKERS = ("run", "rollback", "restore", "call", "logs")
_SLASH_COMMAND = re.compile(
    r"(?<!\S)/extension (inspect|resolve|approve|reject|revoke|run|stop|rollback|remove|restore|logs)\b"
)


def for_shell(text: str, session: str) -> str:
    """`text` with the slash commands that it suggests spelled for someone who has only a shell."""
    return _SLASH_COMMAND.sub(rf"sayso extension \1 --session {session}", text)


class Remote:
    """One session, live or closed."""

    def __init__(self, settings: Settings, session: str) -> None:
        self.id = session
        self._settings = settings.model_copy(update={"model": None})
        self._store = Store(settings.home)
        self._shown: dict[Target, Shown] = {}

    @property
    def live(self) -> bool:
        """Whether some process has it open."""
        return self._store.is_live(self.id)

    def look(self) -> Extensions:
        """Its extensions as they are now, to inspect and review. They refuse every change."""
        live, journal, settings = self.live, self._store.snapshot(self.id), self._settings
        if not live:
            repair(journal)  # After a crash the ledger still says that things run. This mends only the copy.
        elif ticket := read_ticket(self._store, self.id):
            settings = settings.model_copy(update={"sandbox": ticket.sandbox})
        return Extensions(_idle_host(journal, settings), _unreachable, self._shown)

    def review(self, extension: str, revision: str | None = None) -> Review:
        """The review of a revision. A later `approve` is held to what it shows."""
        return self.look().review(extension, revision)

    async def command(self, name: str, words: Sequence[str]) -> Outcome:
        """Carry out `/extension NAME WORDS…`. One that starts code needs a live session."""
        words = [well_formed(word) for word in words]
        try:
            if name == "inspect":
                return await find(name).run(self.look(), words)
            result = await self._deliver(Order(name=name, words=tuple(words), shown=tuple(self._shown.items())))
            if not result.ok:
                raise SaysoError(Code(result.code or ""), *result.message.split("\n", 1))
        except SaysoError as error:
            raise SaysoError(error.code, for_shell(error.message, self.id), for_shell(error.hint, self.id)) from None
        message = result.message if name in ("logs", "call") else for_shell(result.message, self.id)
        return Outcome(message, result.data, self.review(*words) if name == "resolve" else None)

    async def _deliver(self, order: Order) -> Result:
        while (reply := await send(self._store, self.id, order.model_dump_json())) is None:
            if order.name in _NEED_WORKERS:
                hint = f"Open it first, with `sayso --resume {self.id}` or your MCP client."
                raise SaysoError(Code.SESSION_CLOSED, f"session {self.id} is not live, so nothing runs in it", hint)
            try:
                session = Session(resume=self.id, settings=self._settings, builtin_tools=False)
            except SaysoError as error:
                if error.code is not Code.SESSION_LOCKED or not self.live:
                    raise
                continue  # Someone else has just opened it, and can be sent the order.
            async with session:
                return await order.carry_out(session.extensions)
        return Result.model_validate_json(reply)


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
