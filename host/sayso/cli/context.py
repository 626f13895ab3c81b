"""What every subcommand needs: the settings, a session's id, and an event loop that ends in order on a signal."""

import os
import shlex
import signal
import time
from collections.abc import Coroutine, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from sayso_approvals.errors import Code, SaysoError

if TYPE_CHECKING:  # The terminal shows its prompt before it loads these.
    from sayso.config.settings import Settings
    from sayso.session.records import Records

T = TypeVar("T")

_REPEAT_SECONDS = 1


def settings(**flags: Any) -> "Settings":
    """The settings, with the flags that came before the subcommand, and then `flags`."""
    from sayso.config.settings import load_settings
    from sayso.config.shell import with_folders

    root = click.get_current_context().find_root().params
    given = {name: root.get(name) for name in ("model", "base_url", "effort", "env_file")}
    given |= {"sandbox": False} if root.get("no_sandbox") else {}
    loaded = load_settings(os.environ, **given | {name: value for name, value in flags.items() if value is not None})
    return loaded.model_copy(update={"shell": with_folders(loaded.shell, root.get("add_dir") or ())})


def records() -> "Records":
    """The stored sessions."""
    from sayso.session.records import Records

    return Records(settings().home)


def resume_command(session: str, model: str | None, *, restore: bool) -> str:
    """The command that goes on with a session. A session keeps no flags, so it repeats those that it would miss.

    A --model would override the session's own, so it names the `model` that was last in use.
    """
    root = click.get_current_context().find_root().params
    root = root | {"model": root.get("model") and model}
    words = ["sayso", "--resume", session, *["--restore"] * restore]
    for name in ("model", "base_url", "env_file"):
        words += [f"--{name.replace('_', '-')}", str(root[name])] if root.get(name) else []
    for folder in root.get("add_dir") or ():
        words += ["--add-dir", str(folder)]
    return shlex.join(words)


def here() -> Path:
    """The current folder."""
    try:
        return Path.cwd()
    except OSError as error:
        message = f"the current folder cannot be used: {error.strerror}"
        raise SaysoError(Code.FILE_UNREADABLE, message, "Change to a folder that exists.") from None


def run(work: Coroutine[Any, Any, T], signals: Iterable[int] = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)) -> T:
    """Run `work`. The first signal cancels it, so that its session closes in order, and then sayso exits.

    A later one cuts short what the closing waits for. Not one that comes at once: signals often arrive in pairs.
    """
    import asyncio  # Many subcommands need no event loop.

    caught: list[int] = []
    latest = float("-inf")

    async def watched() -> T:
        task = asyncio.current_task()

        def stop(number: int) -> None:
            nonlocal latest
            if task and time.monotonic() - latest > _REPEAT_SECONDS:
                latest = time.monotonic()
                caught.append(number)
                task.cancel()

        for number in signals:
            if (number, signal.getsignal(number)) != (signal.SIGHUP, signal.SIG_IGN):  # That is `nohup`.
                asyncio.get_running_loop().add_signal_handler(number, stop, number)
        return await work

    try:
        return asyncio.run(watched())
    except asyncio.CancelledError:
        raise SystemExit(128 + caught[0] if caught else 1) from None
