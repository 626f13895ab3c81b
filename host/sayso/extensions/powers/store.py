"""`store`: a private folder for each extension id and workspace, which outlasts restarts, revisions and sessions."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from pydantic import StrictBool

from sayso.disk.home import private_folder
from sayso.disk.stores import LIMIT
from sayso.extensions.power import Arguments, Asked, Attachment, Caller, Method, Phase, Power
from sayso.extensions.scope import Scope
from sayso.values.tool import Effect, Use
from sayso.workers import Plan
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.next_step import command
from sayso_approvals.review import Subject

_EXAMPLE = '''\
# /// script
# [tool.sayso]
# store = true
# ///
"""Remember facts from one session to the next."""

from sayso_worker import Context, tool


@tool
def remember(ctx: Context, fact: str) -> list[str]:
    """Keep a fact, and list all that are kept."""
    with open(ctx.store / "facts.txt", "a+") as file:
        print(fact, file=file)
        file.seek(0)
        return file.read().splitlines()
'''


class _Nothing(Arguments):
    pass


async def _folder(asked: Asked, nothing: _Nothing) -> str:
    if asked.caller.phase is Phase.CHECK:
        return str(asked.scratch)
    if asked.caller.phase is not Phase.TIMER:  # A line for each run would fill the ledger of an idle session.
        asked.note("its folder")
    return str(asked.scope.stores.folder(asked.subject.target.extension))


class _Folder(Attachment):
    """The kernel has no quota for a folder, so it is measured after each call. Over the limit, no other begins."""

    def __init__(self, scope: Scope, extension: str) -> None:
        self._stores, self._extension = scope.stores, extension
        try:
            self._path = private_folder(scope.stores.folder(extension))
        except OSError as error:
            message = f"the store of {extension} cannot be made: {error.strerror}"
            raise SaysoError(Code.ACTIVATION_FAILED, message, "sayso's state folder must be writable.") from None
        self.uses = (Use(Effect.READ, self._path), Use(Effect.WRITE, self._path))
        self._has_room = False

    def equip(self, plan: Plan) -> Plan:
        return replace(plan, store=self._path)

    @contextmanager
    def during(self, caller: Caller | None) -> Iterator[None]:
        if caller and not self._has_room:
            self._require_room()
        self._has_room = False
        yield
        if caller:
            self._require_room()

    def _require_room(self) -> None:
        if (size := self._stores.size(self._extension)).over:
            hint = f"Keep less. First the person must empty it with: {command('store', self._extension, '--clear')}"
            raise SaysoError(Code.LIMIT_EXCEEDED, f"the store of {self._extension} holds {size}", hint)
        self._has_room = True


class _Store(Power[bool]):
    key, shape, default, rank = "store", StrictBool, False, 60
    line = "store = true: ctx.store, a private folder that lasts"
    guide = (
        f"ctx.store is a Path for JSON, SQLite or any file, up to {LIMIT}. Later revisions and sessions of this id in "
        "this workspace get the same folder, and nothing else can read it. In test_* functions it is temporary. "
        "Tell the person that /extension keep ID --always starts it in every session."
    )
    example = _EXAMPLE
    sees = "reads its store"
    methods = (Method("store", _Nothing, _folder, tuple(Phase)),)

    def words(self, declared: bool, bound: list[str]) -> Iterable[str]:
        return [f"Keep up to {LIMIT} in a private store that lasts, and see what earlier revisions stored there"]

    def notes(self, declared: bool, subject: Subject, scope: Scope) -> Iterable[str]:
        extension = subject.target.extension
        if (size := scope.stores.size(extension)).entries:
            found = f"It will see what earlier revisions of {extension} stored in this workspace: {size}."
            yield f"{found} To empty that first: {command('store', extension, '--clear')}"

    def attach(self, declared: bool, subject: Subject, scope: Scope) -> Attachment:
        return _Folder(scope, subject.target.extension)


POWER = _Store()
