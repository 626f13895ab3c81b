"""Commands for a live session from another process: signed files in the private state, which no sandbox reaches."""

import asyncio
import contextlib
import os
import shutil
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

from sayso.home import private_folder
from sayso.ledger.store import Store
from sayso_approvals.approval import Statement
from sayso_approvals.errors import Code, SaysoError

POLL_SECONDS = 0.25
_PICKUP_SECONDS = 10


def _statement(session: str, name: str, body: str) -> Statement:
    return ["sayso/order", session, name, body]


def _put(path: Path, text: str) -> None:
    draft = private_folder(path.parent) / f"{path.name}.draft"
    draft.write_text(text, "utf-8")
    draft.rename(path)


class Inbox:
    """The receiving end. An order's name holds the time at which it was made, and is good for one use."""

    def __init__(self, store: Store, session: str, handle: Callable[[str], Awaitable[str]]) -> None:
        self._folder = store.home.inbox / session
        self._key = store.signer.public
        self._session = session
        self._handle = handle
        self._opened = f"{time.time_ns():020d}"
        self._seen: set[str] = set()
        self._task: asyncio.Task[None] | None = None

    async def start(self) -> None:
        """Begin to take orders."""
        shutil.rmtree(self._folder, ignore_errors=True)
        self._task = asyncio.create_task(self._watch())

    async def stop(self) -> None:
        """Take no more."""
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])

    async def _watch(self) -> None:
        async with asyncio.TaskGroup() as orders:
            while True:
                await asyncio.sleep(POLL_SECONDS)
                with contextlib.suppress(OSError):
                    for name in sorted(os.listdir(self._folder)):
                        if name.endswith(".order") and (body := self._take(self._folder / name)):
                            orders.create_task(self._answer(self._folder / name, body))

    def _take(self, path: Path) -> str | None:
        signature, _, body = path.read_text("utf-8", "replace").partition("\n")
        path.unlink()  # Whoever unlinks it owns it: the sender may be withdrawing it just now.
        fresh = path.stem > self._opened and path.stem not in self._seen
        if fresh and self._key.signed(_statement(self._session, path.stem, body), signature):
            self._seen.add(path.stem)
            return body
        with contextlib.suppress(OSError):
            _put(path.with_suffix(".reply"), "")
        return None

    async def _answer(self, path: Path, body: str) -> None:
        reply = await self._handle(body)
        with contextlib.suppress(OSError):
            _put(path.with_suffix(".reply"), reply)


async def send(store: Store, session: str, body: str) -> str:
    """Have the live session carry out an order, and return its reply. That waits for the end of any turn."""
    name = f"{time.time_ns():020d}-{os.urandom(8).hex()}"
    order, reply = (store.home.inbox / session / f"{name}.{kind}" for kind in ("order", "reply"))
    deadline = time.monotonic() + _PICKUP_SECONDS
    try:
        _put(order, f"{store.signer.sign(_statement(session, name, body))}\n{body}")
        while not reply.exists() and store.is_live(session) and (time.monotonic() < deadline or not order.exists()):
            await asyncio.sleep(0.02)
        if text := reply.read_text("utf-8"):
            return text
        raise FileNotFoundError
    except FileNotFoundError:
        hint = f"See what it did with `sayso audit {session}`, and try again."
        raise SaysoError(Code.SESSION_LOCKED, f"session {session} did not answer", hint) from None
    except OSError as error:
        raise SaysoError(Code.FILE_UNREADABLE, f"cannot use {order.parent}: {error.strerror}") from None
    finally:
        for path in (order, reply):
            with contextlib.suppress(OSError):
                path.unlink()
