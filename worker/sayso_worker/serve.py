"""The life of a worker: greet the host, confine itself, load one revision, and answer calls."""

from __future__ import annotations

import builtins
import io
import os
import sys

from sayso_worker import denials, failures, metadata, registry, wire
from sayso_worker.channel import Call, Channel
from sayso_worker.confine import allow_in_proc, confine
from sayso_worker.context import Context
from sayso_worker.images import without_images
from sayso_worker.values import NotJson, plain

TYPE_CHECKING = False
if TYPE_CHECKING:
    from asyncio import Runner
    from collections.abc import Awaitable
    from typing import Any

# Numerical libraries otherwise reserve a thread and a buffer for each core, which overruns the memory limit.
# The only variable that tells DuckDB so is that of the Slurm scheduler.
_ONE_THREAD = {f"{name}_NUM_THREADS": "1" for name in ("OPENBLAS", "OMP", "MKL", "NUMEXPR", "RAYON")}
_ONE_THREAD |= dict.fromkeys(("POLARS_MAX_THREADS", "OPENCV_FOR_THREADS_NUM", "SLURM_CPUS_ON_NODE"), "1")


def serve(descriptor: int) -> None:
    """Answer the host until it hangs up."""
    os.set_inheritable(descriptor, False)
    wire.reuse_large_buffers()
    channel = Channel(descriptor)
    server = _Server(channel)
    steps = {wire.HELLO: server.hello, wire.PROGRAMS: server.programs, wire.LOAD: server.load, wire.CALL: server.call}
    try:
        while True:
            kind, request, value = channel.receive()
            if kind == wire.PREPARE:
                server.prepare(*value)
            elif kind != wire.CANCEL:  # One that the call never looked for, or that crossed with its result.
                channel.send(server.reply(steps[kind], request, value))
            del value
    except (EOFError, ConnectionError):
        return
    except MemoryError:
        os._exit(wire.OUT_OF_MEMORY)


class _Source:
    """The loader through which tracebacks and `inspect` find a source that is in no file."""

    def __init__(self, source: bytes) -> None:
        # Just as the manifest's reader decodes it. Compiling text ignores a `# coding:` line.
        self.text = io.TextIOWrapper(io.BytesIO(source), encoding="utf-8-sig").read()

    def get_source(self, name: str) -> str:
        return self.text


class _Server:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._module = type(sys)("sayso_extension")
        self._filename = ""
        self._confined = self._has_sockets = False
        self._identity: dict[str, Any] = {}
        self._runner: Runner | None = None
        self._output = [stream for stream in (sys.stdout, sys.stderr) if isinstance(stream, io.TextIOWrapper)]
        for stream in self._output:
            stream.reconfigure(line_buffering=True, errors="backslashreplace")
        failures.watch_threads()
        os.environ.clear()
        os.environ.update(_ONE_THREAD, USER="sayso")  # Without a name, `getpass.getuser` raises.
        compile(_Source(b"\n").text, "", "exec")  # The first use is slow, and a spare has time to spare.

    def reply(self, step: Any, request: int, value: Any) -> list[memoryview]:
        """The frame that closes a request."""
        denials.forget()
        try:
            result = step(request, *value)
            try:
                return wire.frame(wire.RESULT, request, plain(result, "result"))
            except NotJson as error:
                hint = "Return only None, bool, int, finite float, str, list and dict."
                failure = failures.report("RESULT_NOT_JSON", f"The result is not JSON: {error}", hint)
            except wire.OverLimit as error:
                hint = "Return less: a summary, a page at a time, or the name of a file that holds the rest."
                failure = failures.report("LIMIT_EXCEEDED", f"The result {error}", hint)
        except MemoryError:
            raise
        except BaseException as error:  # Even sys.exit() ends only the call.
            failure = failures.describe(error, self._filename)
        finally:
            self._flush()
        return wire.frame(wire.FAILURE, request, failure)

    def prepare(self, version: int, *rules: Any) -> None:
        if version == wire.VERSION:
            allow_in_proc(*rules)

    def hello(self, request: int, version: object = None, *plan: Any) -> int:
        if version == wire.VERSION:  # Whatever an older host sends, it does not begin with this number.
            self._confine(*plan)
        return wire.VERSION

    def _confine(self, confinement: dict[str, Any]) -> None:
        if (listener := confine(confinement)) is not None:
            self._channel.hand_over(listener)
        self._confined, self._has_sockets = confinement["kernel"] is not None, listener is not None

    def programs(self, request: int) -> None:
        from sayso_worker.programs import install

        self._channel.hand_over(install())

    def load(
        self, request: int, source: bytes, identity: dict[str, Any], environ: dict[str, str], packages: str | None
    ) -> object:
        os.chdir(identity["workspace"])
        os.environ.update(environ)
        if packages:
            sys.path.append(packages)
        if self._has_sockets:
            from sayso_worker import lookups

            lookups.install()
        sys.dont_write_bytecode = True
        self._identity = identity
        self._filename = f"{identity['extension']}@{identity['revision']}.py"
        sys.argv = [self._filename]
        vars(builtins).update(exit=sys.exit, quit=sys.exit)  # They come from `site`, which a worker does not import.
        loader = _Source(source)
        vars(self._module).update(__file__=self._filename, __loader__=loader)
        sys.modules[self._module.__name__] = self._module
        metadata.pass_over(identity["scratch"])
        denials.watch(identity["workspace"], confined=self._confined, has_sockets=self._has_sockets)
        exec(compile(loader.text, self._filename, "exec", dont_inherit=True), vars(self._module))
        return registry.registration

    def call(
        self,
        request: int,
        kind: str,
        name: str,
        index: int,
        arguments: dict[str, Any],
        takes_ctx: bool,
        tool_call_id: str | None,
    ) -> object:
        function = getattr(self._module, name) if kind == "check" else registry.handlers[kind, name][index]
        call = Call(self._channel, request)
        if takes_ctx:
            arguments["ctx"] = Context(call, tool_call_id, **self._identity)
        try:
            result = function(**arguments)
            if hasattr(type(result), "__await__"):
                result = self._await(result)
            if kind != "check":
                result = without_images(result, lambda image: call.ask("image", {}, data=image.data))
            if kind != "check" and (endpoint := denials.unreached()):
                call.tell("unreached", {"endpoint": endpoint})
        finally:
            call.end()
        if kind == "check" and (hasattr(result, "gi_frame") or hasattr(result, "ag_frame")):
            raise TypeError(f"{name} is a generator, so none of its assertions ran")
        return None if kind == "check" else result

    def _await(self, awaitable: Awaitable[object]) -> object:
        import asyncio

        async def finish() -> object:
            return await awaitable

        # One loop for the worker's life, so that a lock or a queue made in one call works in the next.
        self._runner = self._runner or asyncio.Runner()
        return self._runner.run(finish())

    def _flush(self) -> None:
        for stream in self._output:
            try:
                stream.flush()
            except (OSError, ValueError):  # The extension closed it.
                continue
