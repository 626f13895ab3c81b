"""Commands for a live session from another process: signed files in the private state, which no sandbox reaches.

The session posts a ticket, which is new each time it opens. An order is signed over that ticket and its own name,
which says when it was made, so it is good for one use, in one opening of one session, for a few seconds. The session
claims NAME.order by renaming it NAME.taken, and answers with NAME.reply. The sender withdraws it by deleting it, so
exactly one of them gets it.
"""

import asyncio
import contextlib
import os
import shutil
import time
from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path

from sayso.disk.home import private_folder
from sayso.ledger.events import FORMAT
from sayso.ledger.store import Store
from sayso_approvals.approval import Statement
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.record import Value

POLL_SECONDS = 0.25
PICKUP_SECONDS = 10.0
_GLANCE_SECONDS = 0.02


class Ticket(Value):
    """What a live session tells those who would command it."""

    nonce: str
    format: int = 1
    sandbox: bool
    """Whether it confines what it runs. A review in another process has to say so."""
    program_folders: tuple[str, ...] = ()
    """Its PATH, by which such a review finds the programs."""
    shell_writes: tuple[str, ...] = ()
    """Where its shell may write beyond the workspace from the start, as with `--add-dir`."""


def read_ticket(store: Store, session: str) -> Ticket | None:
    """The ticket of a session, if it is taking orders or was when it crashed."""
    try:
        return Ticket.model_validate_json((store.home.inbox / session / "ticket").read_bytes())
    except (OSError, ValueError):
        return None


def _statement(session: str, ticket: Ticket, name: str, body: str) -> Statement:
    return ["sayso/order", session, ticket.nonce, name, body]


def _put(path: Path, text: str) -> None:
    draft = private_folder(path.parent) / f"{path.name}.draft"
    draft.write_text(text, "utf-8")
    draft.rename(path)


class Inbox:
    """The receiving end."""

    def __init__(
        self,
        store: Store,
        session: str,
        handle: Callable[[str], Awaitable[str]],
        sandbox: bool,
        shell_writes: Iterable[Path],
    ) -> None:
        self._folder = store.home.inbox / session
        self._key = store.signer.public
        self._session = session
        self._handle = handle
        self._ticket = Ticket(
            nonce=os.urandom(16).hex(),
            format=FORMAT,
            sandbox=sandbox,
            program_folders=tuple(filter(str.isprintable, os.get_exec_path())),
            shell_writes=tuple(filter(str.isprintable, map(str, shell_writes))),
        )
        self._seen: set[str] = set()
        self._task: asyncio.Task[None] | None = None

    async def start(self) -> None:
        """Begin to take orders."""
        shutil.rmtree(self._folder, ignore_errors=True)
        self._orders()
        self._task = asyncio.create_task(self._watch())

    async def stop(self) -> None:
        """Take no more."""
        if task := self._task:
            self._task = None
            task.cancel()
            await asyncio.wait([task])
            with contextlib.suppress(OSError):
                (self._folder / "ticket").unlink()
                self._folder.rmdir()  # It stays if a sender has yet to read a reply.

    def _orders(self) -> list[Path]:
        """The orders that wait, oldest first. The ticket is posted if it is missing."""
        try:
            if not (self._folder / "ticket").exists():
                _put(self._folder / "ticket", self._ticket.model_dump_json())
            return [self._folder / name for name in sorted(os.listdir(self._folder)) if name.endswith(".order")]
        except OSError:
            return []

    async def _watch(self) -> None:
        async with asyncio.TaskGroup() as answers:
            while True:
                await asyncio.sleep(POLL_SECONDS)
                for order in self._orders():
                    answers.create_task(self._answer(order))

    async def _answer(self, order: Path) -> None:
        try:
            text = order.rename(order.with_suffix(".taken")).read_text("utf-8", "replace")
        except OSError:
            return
        signature, _, body = text.partition("\n")
        reply = ""
        try:
            if self._genuine(order.stem, body, signature):
                self._seen.add(order.stem)
                reply = await self._handle(body)
        except Exception as error:  # One order's fault must not leave the session deaf to the next.
            asyncio.get_running_loop().call_exception_handler({"message": "an order failed", "exception": error})
        with contextlib.suppress(OSError):
            if order.with_suffix(".taken").exists():  # Otherwise the sender has left.
                _put(order.with_suffix(".reply"), reply)

    def _genuine(self, name: str, body: str, signature: str) -> bool:
        fresh = name.isascii() and name > _stamp(time.time() - PICKUP_SECONDS) and name not in self._seen
        return fresh and self._key.signed(_statement(self._session, self._ticket, name, body), signature)


def _stamp(seconds: float) -> str:
    return f"{round(seconds * 1e6):020d}"


async def send(store: Store, session: str, body: str) -> str | None:
    """Have the live session carry out an order, and return its reply. That waits for the end of any turn.

    None means that the session is closed, and never saw the order.
    """
    deadline = time.monotonic() + PICKUP_SECONDS
    while store.is_live(session):
        if time.monotonic() > deadline:
            hint = "Nothing was changed. If its process is suspended, or its state was moved, undo that."
            raise SaysoError(Code.SESSION_LOCKED, f"session {session} is open, but is not taking orders", hint)
        ticket = read_ticket(store, session)
        if ticket and ticket.format != FORMAT:  # It would hold an approval to other rules than its review's.
            hint = "Nothing was changed. Decide in the session itself, or start it again."
            raise SaysoError(Code.SESSION_LOCKED, f"session {session} is open in another version of sayso", hint)
        try:
            if ticket and (reply := await _offer(store, session, ticket, body, deadline)):
                return reply
        except OSError as error:
            message = f"cannot use {store.home.inbox / session}: {error.strerror}"
            raise SaysoError(Code.FILE_UNREADABLE, message, "Check that it is yours and the disk has room.") from None
        await asyncio.sleep(_GLANCE_SECONDS)
    return None


async def _offer(store: Store, session: str, ticket: Ticket, body: str, deadline: float) -> str | None:
    """Offer an order to the opening that posted `ticket`. None means that it was withdrawn unseen."""
    name = f"{_stamp(time.time())}-{os.urandom(8).hex()}"
    order, taken, reply = (store.home.inbox / session / f"{name}.{kind}" for kind in ("order", "taken", "reply"))
    if not (signer := store.keys.present()):
        hint = "Decide in the session itself, or close it: it then goes on under a new key."
        raise SaysoError(Code.KEY_LOST, f"the signing key {store.home.key} is lost, so no order can be signed", hint)
    try:
        _put(order, f"{signer.sign(_statement(session, ticket, name, body))}\n{body}")
        while not reply.exists() and store.is_live(session) and read_ticket(store, session) == ticket:
            offered = order.exists() and time.monotonic() < deadline
            if not offered and not taken.exists():
                break
            await asyncio.sleep(_GLANCE_SECONDS)
        with contextlib.suppress(FileNotFoundError):
            order.unlink()
            return None
        if reply.exists() and (text := reply.read_text("utf-8")):
            return text
        hint = f"See what it did with `sayso audit {session}`, and try again."
        raise SaysoError(Code.SESSION_LOCKED, f"session {session} did not answer", hint)
    finally:
        for path in (order, taken, reply):
            with contextlib.suppress(OSError):
                path.unlink()
