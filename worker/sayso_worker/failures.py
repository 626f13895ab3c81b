"""Describe an exception: in brief for the host, and in full in the log."""

from __future__ import annotations

import _thread
import os
import sys

from sayso_worker import denials, wire
from sayso_worker.context import PermissionDenied

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def report(code: str, message: str, hint: str = "", line: int = 0, missing: tuple[str, str] | None = None) -> object:
    """The body of a FAILURE frame."""
    return {
        "code": f"EXTENSION_{code}",
        "message": _clipped(message),
        "hint": _clipped(hint),
        "line": line,
        "missing": missing and [_clipped(part) for part in missing],
    }


def describe(error: BaseException, filename: str) -> object:
    """The report of an exception that escaped from the extension, whose source is called `filename`."""
    causes = _causes(error)
    _exit_if_out_of_memory(causes)
    # A group says only how many failed.
    first = next((cause for cause in causes if not isinstance(cause, BaseExceptionGroup)), error)
    try:
        missing = next(filter(None, map(denials.missing, causes)), None)
        text = str(first)
    except Exception:  # The exception is the extension's own, and even its __str__ may be broken.
        missing, text = None, ""
    _log(error)
    if isinstance(error, BaseExceptionGroup) or missing is None:
        denied = next((cause for cause in causes if isinstance(cause, PermissionDenied)), None)
        if denied:
            return report("PERMISSION_DENIED", str(denied), str(denied.hint))
    message = f"{type(first).__name__}: {text}" if text else type(first).__name__
    code = "LIMIT_EXCEEDED" if isinstance(first, wire.OverLimit) else "HANDLER_FAILED"
    return report(code, message, line=_line(first, filename) or _line(error, filename), missing=missing)


def watch_threads() -> None:
    """Make a MemoryError end the worker in whichever thread it is raised."""
    unraisable = sys.unraisablehook

    def in_thread(failure: Any) -> None:
        _exit_if_out_of_memory([failure.exc_value])
        if failure.exc_type is not SystemExit:
            _log(failure.exc_value)

    def elsewhere(failure: Any) -> None:
        _exit_if_out_of_memory([failure.exc_value])
        unraisable(failure)

    # `threading` takes its excepthook from here when it is imported, which most workers never need to do.
    _thread._excepthook = in_thread
    if threading := sys.modules.get("threading"):  # From Python 3.14 on, ctypes has imported it.
        vars(threading).update(excepthook=in_thread)
    sys.unraisablehook = elsewhere


def _exit_if_out_of_memory(errors: list[BaseException]) -> None:
    for error in errors:
        if isinstance(error, MemoryError):
            os._exit(wire.OUT_OF_MEMORY)


def _causes(error: BaseException) -> list[BaseException]:
    """`error` and what led to it, since libraries wrap a denial in exceptions of their own."""
    found = [error]
    for each in found:
        if len(found) < 32:
            cause = each.__cause__ or (None if each.__suppress_context__ else each.__context__)
            found += each.exceptions if isinstance(each, BaseExceptionGroup) else [cause] if cause else []
    return found


def _line(error: BaseException, filename: str) -> int:
    """The innermost line of the extension's own source."""
    line, trace = 0, error.__traceback__
    while trace:
        if trace.tb_frame.f_code.co_filename == filename:
            line = trace.tb_lineno or 0
        trace = trace.tb_next
    return line


def _log(error: BaseException) -> None:
    trace = error.__traceback__
    while trace and trace.tb_frame.f_globals.get("__package__") == __package__:
        trace = trace.tb_next
    try:
        import traceback

        os.write(2, "".join(traceback.format_exception(type(error), error, trace))[-16_000:].encode(errors="replace"))
    except (OSError, ImportError):  # The extension closed the log, or has used up its descriptors.
        return


def _clipped(text: str) -> str:
    limit = wire.MAX_MESSAGE_CHARACTERS
    text = text if len(text) <= limit else text[: limit - 1] + "…"
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
