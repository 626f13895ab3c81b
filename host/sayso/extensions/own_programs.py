"""Run a program that the host itself relies on, such as uv. No model has written it, so it is not confined."""

import asyncio
import os
import signal
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from subprocess import PIPE, CompletedProcess


async def run_to_end(
    command: Sequence[str], folder: Path, environ: Mapping[str, str], seconds: float, stdin: bytes = b""
) -> CompletedProcess[bytes]:
    """Run it with no terminal. A cancellation or TimeoutError ends all that it started."""
    process = await asyncio.create_subprocess_exec(
        *command, cwd=folder, env=environ, stdin=PIPE, stdout=PIPE, stderr=PIPE, start_new_session=True
    )
    try:
        async with asyncio.timeout(seconds):
            output = await process.communicate(stdin)
    except BaseException:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        await process.wait()
        raise
    return CompletedProcess(command, await process.wait(), *output)
