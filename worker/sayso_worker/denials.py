"""Work out which permission a failed handler lacked.

This is not a security measure. The kernel does the denying, but all it says is EACCES or EPERM, so an audit hook notes
the latest attempts in order to word the error. An extension that fools the hook gets a worse message and nothing more.
"""

from __future__ import annotations

import errno
import os
import sys
from collections import deque

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

_LISTS = {"os.listdir", "os.scandir"}
_SEARCHERS = {"glob", "os", "pathlib"}
_CHANGES_FOLDER = {"os.remove", "os.rmdir", "os.rename", "os.link", "os.symlink"}
_METADATA = {"os.chmod", "os.chown", "os.utime", "os.setxattr", "os.removexattr"}
_FILES = {"open", "os.mkdir", "os.truncate", *_LISTS, *_CHANGES_FOLDER, *_METADATA}
_LOOKUPS = {"socket.getaddrinfo", "socket.gethostbyname"}
_PROGRAMS = {"subprocess.Popen", "os.exec", "os.posix_spawn"}
_SIGNALS = {"os.kill", "os.killpg"}
_WITHOUT_FILE = {"socket.__new__", "os.fork", "os.forkpty", *_SIGNALS, *_LOOKUPS, *_PROGRAMS, *_METADATA}
_NOTED = frozenset({"sqlite3.connect", "os.system", *_FILES, *_WITHOUT_FILE})

# More than one, because a `finally` block or another thread may try something else before the error arrives.
_attempts: deque[tuple[str, tuple[Any, ...]]] = deque(maxlen=32)
_endpoints: deque[str] = deque(maxlen=1)
_workspace = ""
_confined = _has_sockets = False


def forget() -> None:
    """Begin afresh, for the next call."""
    _attempts.clear()
    _endpoints.clear()


def unreached() -> str | None:
    """The endpoint that a worker without sockets last meant to reach. The code may have caught the refusal."""
    return _endpoints[0] if _endpoints and _confined and not _has_sockets else None


def watch(workspace: str, *, confined: bool, has_sockets: bool) -> None:
    """Begin to note what the extension attempts."""
    global _workspace, _confined, _has_sockets
    _workspace, _confined, _has_sockets = workspace, confined, has_sockets
    sys.addaudithook(_note)


def _note(event: str, arguments: tuple[Any, ...]) -> None:
    if event in _NOTED:
        # Keeping a socket here would keep it open.
        _attempts.append((event, arguments[1:] if event == "socket.__new__" else arguments))
        if event.startswith("socket."):
            _endpoints.extend(_endpoint(event, arguments, sys._getframe(1)))
        elif event == "os.system" and _confined:  # It would only return a status, as if the command had failed.
            _attempts.append(("subprocess.Popen", ("sh",)))
            raise PermissionError(errno.EPERM, "os.system needs the run permission, as subprocess does")
        elif event == "os.scandir" and not isinstance(arguments[0], int):
            caller = sys._getframe().f_back
            if caller and caller.f_globals.get("__name__") in _SEARCHERS and caller.f_code.co_name != "iterdir":
                _require_searchable(_spelled(arguments[0]))


def _require_searchable(folder: str) -> None:
    """`glob` and `os.walk` take a folder that they may not list for an empty one, and so give a wrong answer.

    That is left alone below a folder that can be listed, and outside the workspace, where libraries look around.
    """
    path = os.path.abspath(folder)
    unlistable = (_kept_from(each, os.O_DIRECTORY) for each in (path, os.path.dirname(path)))
    if f"{path}/".startswith(_workspace + "/") and all(unlistable):
        denial = PermissionError(errno.EACCES, os.strerror(errno.EACCES), folder)
        raise RuntimeError(f"{folder} cannot be searched") from denial  # They would swallow an OSError.


def _kept_from(path: str, flags: int = 0) -> bool:
    """Whether the sandbox keeps a path from being read, although its mode does not."""
    try:
        os.close(os.open(path, os.O_RDONLY | flags))
    except OSError as error:
        return error.errno == errno.EACCES and os.access(path, os.R_OK)
    return False


def missing(error: BaseException) -> tuple[str, str] | None:
    """The permission whose lack explains `error`, and for what: a path, a host, a program or a variable."""
    attempts = list(_attempts)[::-1]
    if isinstance(error, KeyError) and _raised_in(error).f_code is type(os.environ).__getitem__.__code__:
        return "env", str(error.args[0])
    if getattr(error, "sqlite_errorname", "").startswith(("SQLITE_CANTOPEN", "SQLITE_READONLY")):
        names = (arguments[0] for event, arguments in attempts if event == "sqlite3.connect")
        return next((_database(name, getattr(error, "sqlite_errorname", "")) for name in names), None)
    if isinstance(error, getattr(sys.modules.get("_socket"), "gaierror", ())):
        return _network(attempts)
    if not isinstance(error, OSError) or error.errno not in (errno.EACCES, errno.EPERM, errno.EXDEV):
        return _quoted_file(str(error))
    if _raised_in(error).f_globals.get("__name__") == "multiprocessing.synchronize":
        return "fork", ""  # A pool makes its locks before its processes.
    for event, arguments in attempts:
        if error.filename is None and event in _WITHOUT_FILE:
            if event == "socket.__new__" and not _is_tcp(*arguments):
                return "socket", ""
            if event.startswith("socket."):
                return _network(attempts)
            if event in _SIGNALS:
                return "signal", ""
            if event in _METADATA:
                return "metadata", event
            return ("run", os.fsdecode(arguments[0])) if event in _PROGRAMS else ("fork", "")
        if event in _FILES | _PROGRAMS and _spelled(arguments[0]) == _spelled(error.filename):
            return _file(event, arguments)
    return _quoted_file(str(error))


def _quoted_file(message: str) -> tuple[str, str] | None:
    """Native code opens files unseen, and quotes the one that it was denied. Its words are only a clue."""
    if "permission denied" not in message.lower():
        return None
    import re

    for quoted in re.findall(r"""["']([^"'\n]*[./][^"'\n]*)["']|: (\S*[./]\S*)$""", message[:1000]):
        path = os.path.realpath("".join(quoted))
        if os.path.isfile(path) and os.access(path, os.R_OK):
            return "perhaps read" if _kept_from(path) else "perhaps write", path
        if not os.path.exists(path) and os.access(os.path.dirname(path), os.W_OK):
            return "perhaps write", path
    return None


def _raised_in(error: BaseException) -> FrameType:
    trace = error.__traceback__
    while trace and trace.tb_next:
        trace = trace.tb_next
    return trace.tb_frame if trace else sys._getframe()


def _spelled(path: object) -> str:
    return os.fsdecode(path) if isinstance(path, str | bytes | os.PathLike) else "."


def _file(event: str, arguments: tuple[Any, ...]) -> tuple[str, str]:
    if event in _METADATA:
        return "metadata", event
    if event in _PROGRAMS:
        return "run", _spelled(arguments[0])
    if event in _CHANGES_FOLDER:
        changed = {"os.rename": arguments[:2], "os.link": arguments[:2], "os.symlink": arguments[1:2]}
        folders = [os.path.realpath(os.path.dirname(_spelled(path))) for path in changed.get(event, arguments[:1])]
        outside = [folder for folder in folders if not f"{folder}/".startswith(os.environ["TMPDIR"] + "/")]
        return "write", os.path.commonpath(outside or folders)
    path = os.path.realpath(_spelled(arguments[0]))
    if event == "os.mkdir":
        return "write", path + "/"
    reads = event in _LISTS or (event == "open" and not arguments[2] & (os.O_WRONLY | os.O_RDWR | os.O_CREAT))
    return "read" if reads else "write", path


def _database(name: object, failure: str) -> tuple[str, str] | None:
    path, _, options = _spelled(name).removeprefix("file:").partition("?")
    path = os.path.realpath(path)
    # SQLite settles for reading a database that it cannot write, so one that it cannot open is not even readable.
    if failure == "SQLITE_CANTOPEN" and os.path.isfile(path):
        return "read", path
    if "mode=ro" in options and failure != "SQLITE_READONLY_DIRECTORY":
        return None
    folder = os.path.dirname(path)  # SQLite keeps its journal beside the file, and in WAL mode even a reader does.
    return ("write", folder) if os.path.isdir(folder) else None


def _is_tcp(family: int, kind: int, protocol: int) -> bool:
    return family in (-1, 2, 10) and (kind == -1 or kind & 0xF == 1)  # -1 is Python's default.


def _network(attempts: list[tuple[str, tuple[Any, ...]]]) -> tuple[str, str]:
    names = (_spelled(arguments[0]) for event, arguments in attempts if event in _LOOKUPS)
    return "network", _endpoints[0] if _endpoints else next(names, "")


def _endpoint(event: str, arguments: tuple[Any, ...], caller: FrameType) -> list[str]:
    """The entry of `network` for a connection that begins with this event, if one does."""
    if event == "socket.getaddrinfo":
        host, port = arguments[:2]
    elif caller.f_back and caller.f_back.f_code.co_name == "_connect_sock":  # asyncio does not look an address up.
        host, port = caller.f_back.f_locals.get("addr_info", [(None, None)])[-1][:2]
    else:
        return []
    if not host or not str(port).isdecimal() or not int(port):
        return []
    host = f"[{_spelled(host)}]" if ":" in _spelled(host) else _spelled(host)
    return [{443: host, 80: f"http://{host}"}.get(int(port), f"{_scheme(caller)}://{host}:{port}")]


def _scheme(frame: FrameType | None) -> str:
    """That of the connection being made, if it is urllib's or requests'. TCP carries whatever another one speaks."""
    while frame:
        if frame.f_globals.get("__name__") in ("http.client", "urllib3.connection"):
            return "https" if "HTTPS" in type(frame.f_locals.get("self")).__name__ else "http"
        frame = frame.f_back
    return "tcp"
