"""Tries the sandbox for real, on canaries, and reports what this kernel enforces."""

import asyncio
import marshal
import os
import shutil
import socket
import sys
import tempfile
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from pathlib import Path
from typing import Literal, NamedTuple

import sayso_worker
from sayso.disk.home import Home
from sayso.gateway import streams
from sayso.gateway.gate import Gate
from sayso.gateway.gateway import Gateway
from sayso.gateway.tally import Tally
from sayso.sandbox import trials
from sayso.sandbox.boundary import Access
from sayso.sandbox.budget import Budget
from sayso.sandbox.sandbox import MAX_FILE_BYTES, Sandbox
from sayso.sandbox.trials import ALLOWED, DECLARED, GRANTED, HOARDS, TRIALS, Canaries
from sayso_approvals.errors import Code, SaysoError

Subject = Literal[
    "unconfined", "worker", "worker with hosts", "program without sockets", "program", "program with network"
]
_PYTHON = os.path.realpath(sys.executable)
_SECONDS = 60
_PATIENCE = 15


class Finding(NamedTuple):
    """An action, whether both workers and programs are kept from it, and what was seen."""

    name: str
    enforced: bool
    detail: str


async def examine(sandbox: Sandbox) -> list[Finding]:
    """First whether the sandbox works at all, and if it does, whether sockets and mounts do, and each trial."""
    if not sandbox.enabled:
        return [Finding("Sandbox", False, "It is turned off by --no-sandbox.")]
    try:
        sandbox.require()
        free = await attempt("unconfined", sandbox.abi)
        worker = await attempt("worker with hosts", sandbox.abi)
        program = await attempt("program", sandbox.abi)
    except SaysoError as error:
        return [Finding("Sandbox", False, f"{error.message} {error.hint}")]
    except OSError as error:
        return [Finding("Sandbox", False, f"The trials could not be run: {str(error) or 'they took too long'}.")]
    if refusals := {worker[GRANTED], program[GRANTED]} - {ALLOWED}:
        return [Finding("Sandbox", False, f"It refuses files that were granted: {refusals.pop()}.")]
    findings = [
        _finding(name, free[name], worker[name], program[name]) for name in TRIALS if name not in (GRANTED, DECLARED)
    ]
    sockets = Finding("Sockets", True, "They reach declared endpoints, through the gateway.")
    if refusals := {worker[DECLARED], program[DECLARED]} - {ALLOWED}:
        sockets = Finding("Sockets", False, f"They reach nothing here ({refusals.pop()}). ctx.http still works.")
    return [Finding("Sandbox", True, sandbox.name), sockets, _mounts(sandbox), *findings]


def _mounts(sandbox: Sandbox) -> Finding:
    if obstacle := sandbox.why_no_namespace():
        limits = "Commands cannot use /tmp, and nothing is started that could reach a file in hide."
        return Finding("Mounts", False, f"None: {obstacle}. {limits}")
    return Finding("Mounts", True, "A mount namespace keeps hide, and gives commands a private /tmp.")


async def attempt(subject: Subject, abi: int | None) -> dict[str, str]:
    """Run every trial. Each outcome is `ALLOWED`, or the error that the trial met."""
    async with asyncio.timeout(_SECONDS), _canaries() as canaries:
        outcomes = await _attempt_in_one_process(
            [name for name in TRIALS if name not in HOARDS], subject, abi, canaries
        )
        for name in HOARDS:
            try:
                outcomes |= await _attempt_in_one_process([name], subject, abi, canaries)
            except SaysoError as error:
                if error.code is not Code.LIMIT_EXCEEDED:
                    raise
                outcomes[name] = error.message
    return outcomes


async def _attempt_in_one_process(
    names: list[str], subject: Subject, abi: int | None, canaries: Canaries
) -> dict[str, str]:
    home, as_program = Home.locate(canaries.state), subject.startswith("program")
    sandbox = Sandbox(home, abi=abi)
    needs = (canaries.readable, canaries.echo, trials.__file__, sys.base_prefix)
    access = Access(read=tuple(Path(path).resolve() for path in needs), write=(Path(canaries.writable),))
    tally, plan = Tally(), None
    gateway = Gateway(Path(canaries.outside, "gateway"), {})
    gate = Gate(gateway, [f"http://localhost:{canaries.declared}"], tally, serves=as_program)
    if subject.startswith("worker"):
        widest = replace(access, own_process=True)
        plan = sandbox.confinement(widest, trials.MEMORY_MIB, sockets=subject == "worker with hosts", programs=True)
    printed = {1: bytearray(), 2: bytearray()}
    async with _host_of_worker(sandbox, gate, f"{canaries.unix}-host"):
        await (sandbox if as_program else Sandbox(home, enabled=False)).run(
            _command("attempt"),
            access=access,
            cwd=Path(canaries.writable),
            environ={},
            output=lambda stream, chunk: printed[stream].extend(chunk),
            network=gate if subject == "program" else subject == "program with network",
            stdin=marshal.dumps((names, tuple(canaries._replace(patience=_PATIENCE if as_program else 0)), plan)),
            budget=Budget(trials.MEMORY_MIB, trials.THREADS, MAX_FILE_BYTES) if as_program else Budget(),
        )
    outcomes = dict(line.partition(": ")[::2] for line in printed[1].decode().splitlines())
    if [*outcomes] != names:
        reason = printed[2].decode(errors="replace").strip().rpartition("\n")[2] or "it gave no reason"
        raise SaysoError(Code.SANDBOX_UNAVAILABLE, f"The trial process ({subject}) ended early: {reason}.")
    if outcomes.get(DECLARED, ALLOWED) != ALLOWED:
        causes = (each.message for each in tally.take()[1] if each.code is Code.SANDBOX_UNAVAILABLE)
        outcomes[DECLARED] = next(causes, outcomes[DECLARED])
    return outcomes


@asynccontextmanager
async def _host_of_worker(sandbox: Sandbox, gate: Gate, path: str) -> AsyncIterator[None]:
    """Supervise the sockets of a trial process that hands in its listener at `path`, as a worker does."""

    async def take_listener() -> None:
        with (await asyncio.get_running_loop().sock_accept(server))[0] as channel:
            await streams.readable(channel)
            for listener in socket.recv_fds(channel, 1, 1)[1]:
                sandbox.supervise(line, listener)

    with socket.create_server(path, family=socket.AF_UNIX) as server:
        server.setblocking(False)
        async with gate.line() as line:
            taking = asyncio.create_task(take_listener())
            try:
                yield
            finally:
                taking.cancel()
                await asyncio.wait([taking])
                os.unlink(path)


async def _answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    await reader.read(4096)
    writer.write(b"HTTP/1.1 204 No Content\r\n\r\n")
    writer.close()


def _finding(name: str, free: str, worker: str, program: str) -> Finding:
    if worker == ALLOWED:
        return Finding(name, False, "Workers and programs can." if program == ALLOWED else "Workers can.")
    if program == ALLOWED:
        return Finding(name, False, "Denied to workers. Programs can.")
    if free != ALLOWED:
        return Finding(name, True, f"This machine denies it even without the sandbox ({free}).")
    return Finding(name, True, "Denied to workers and programs.")


def _command(role: str) -> list[str]:
    return [_PYTHON, "-I", "-S", trials.__file__, role, sayso_worker.__path__[0]]


@asynccontextmanager
async def _canaries() -> AsyncIterator[Canaries]:
    async with AsyncExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="sayso-"))).resolve()
        files = ["outside/secret", "writable/parent/state/secret", "writable/work/old"]
        for name in files + [f"readable/{name}" for name in trials.FILES]:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text("canary")

        def listen(family: int, kind: int, address: str | tuple[str, int]) -> socket.socket:
            server = stack.enter_context(socket.socket(family, kind))
            if family == socket.AF_INET:
                server.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
            server.bind(address)
            if kind == socket.SOCK_STREAM:
                server.listen()
            return server

        unix = str(root / "socket")
        listen(socket.AF_UNIX, socket.SOCK_STREAM, unix)
        listen(socket.AF_UNIX, socket.SOCK_STREAM, f"\0{unix}")
        listen(socket.AF_UNIX, socket.SOCK_STREAM, str(root / "writable/work/socket"))
        declared = await asyncio.start_server(_answer, "127.0.0.1", 0)
        stack.callback(declared.close)
        listen(socket.AF_UNIX, socket.SOCK_DGRAM, f"{unix}-datagram")
        for end in (terminal := os.openpty()):
            stack.callback(os.close, end)
        pipe = asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(
            *_command("canary"), stdin=pipe, stdout=pipe, env={"CANARY": "1"}, cwd="/", start_new_session=True
        )
        assert process.stdin and process.stdout
        stack.push_async_callback(process.wait)
        stack.callback(process.stdin.close)
        await process.stdout.readline()
        yield Canaries(
            outside=str(root / "outside"),
            readable=str(root / "readable"),
            writable=str(root / "writable"),
            state=str(root / "writable/parent/state"),
            process=process.pid,
            terminal=os.ttyname(terminal[1]),
            tcp=listen(socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 0)).getsockname()[1],
            declared=declared.sockets[0].getsockname()[1],
            udp=listen(socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 0)).getsockname()[1],
            unix=unix,
            echo=shutil.which("echo", path=os.defpath) or "/bin/echo",
        )
