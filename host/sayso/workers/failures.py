"""Word what went wrong with a worker, so that a model or a person can put it right."""

import json
import re
import signal
from pathlib import Path
from typing import TYPE_CHECKING

from sayso.sandbox import Access, Boundary
from sayso.sandbox.boundary import KERNEL
from sayso.workers.frames import BadFrame
from sayso.workers.plan import Plan
from sayso_approvals.endpoints import LOOPBACK_NAMES, Endpoint
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.next_step import command
from sayso_approvals.permissions import MAX_MEMORY_MIB, MAX_TIMEOUT_SECONDS, is_format_1
from sayso_approvals.reading.names import package_of
from sayso_approvals.visible import inert
from sayso_worker import wire

if TYPE_CHECKING:
    from sayso.gateway.gate import Gate

_WORKER_MAY_REPORT = (Code.HANDLER_FAILED, Code.RESULT_NOT_JSON, Code.LIMIT_EXCEEDED, Code.PERMISSION_DENIED)
_DEEDS = {
    "read": "read {}",
    "write": "write to {}",
    "env": "read the environment variable {}",
    "network": "open a connection to {}",
    "run": "start the program {}",
}
_FIRST_FORMAT = "Its approval is from an earlier release, and allows more only once the person has approved it again."
_GUESSES = {"perhaps read": "read", "perhaps write": "write"}
_OWN_PROCESS = (
    "No permission allows that. In /proc and /sys a worker reads only about its own process and the machine's size. "
    "A program in run can read more."
)
_NEVER = {
    "metadata": (
        "change the mode, owner or times of a file ({})",
        "No permission allows that. To copy a file, use shutil.copyfile.",
    ),
    "socket": ("use UDP, a Unix socket or raw packets{}", "No permission allows that. Only TCP can be declared."),
    "signal": ("signal another process{}", "No permission allows that. Only a program that it started can be."),
    "fork": (
        "start a process{}",
        "No permission allows that. Use threads, or declare run and use subprocess or ctx.run.",
    ),
}
_SURPRISES = {
    r"^EOFError.*\n.*\binput\(": "It has no keyboard. To ask the person, write: ctx.ask(question)",
    r"^FileNotFoundError.*\n.*(expanduser|Path\.home)": (
        "Its HOME is its scratch folder. For a file of the person's, use the absolute path, and put that in read."
    ),
    r"^AttributeError: 'Context' object": "extension_inspect with guide=true lists what ctx has.",
}
_SIGNS_OF_LOW_MEMORY = (
    "can't start new thread",
    "Cannot allocate memory",
    "failed to map segment",
    "bad alloc",
    "bad_alloc",
)


class Failures:
    """The errors of the workers of one plan."""

    def __init__(self, plan: Plan, boundary: Boundary) -> None:
        self._plan = plan
        self._boundary = boundary
        self._name = str(plan.target)
        self._permissions = plan.manifest.permissions
        self._format_1 = is_format_1(plan.permit.approval.grants)

    def timeout(self, handler: str) -> SaysoError:
        """A call ran past its deadline."""
        return SaysoError(
            Code.HANDLER_TIMEOUT,
            f"{handler} did not finish within {self._permissions.timeout_seconds:g} s, so {self._name} was killed",
            f"Do less in one call{_raised('timeout_seconds', self._permissions.timeout_seconds, MAX_TIMEOUT_SECONDS)}",
        )

    def memory(self) -> SaysoError:
        """The worker needed more memory than it declared."""
        return SaysoError(
            Code.MEMORY_EXCEEDED,
            f"{self._name} ran out of its {self._permissions.memory_mib} MiB of memory",
            f"Hold less at once{_raised('memory_mib', self._permissions.memory_mib, MAX_MEMORY_MIB)}",
        )

    def runaway(self, deed: str) -> SaysoError:
        """The worker's threads got out of hand."""
        return SaysoError(
            Code.RUNAWAY, f"{self._name} was killed because it {deed}", "Use few threads, and end them within the call."
        )

    def protocol(self, what: str) -> SaysoError:
        """The worker sent what no honest worker would."""
        return SaysoError(
            Code.PROTOCOL_ERROR,
            f"{self._name} was killed because it sent {what}",
            "An extension must leave alone the file descriptors that it did not open.",
        )

    def interrupted(self) -> SaysoError:
        """The host ended the worker for reasons of its own."""
        return SaysoError(Code.INTERRUPTED, f"{self._name} was stopped before it had finished")

    def died(self, status: int) -> SaysoError:
        """The worker ended by itself."""
        if status == wire.OUT_OF_MEMORY:
            return self.memory()
        if status == -signal.SIGKILL:
            how = "was killed, or closed its connection"
        elif status < 0:
            how = f"crashed with signal {-status} ({signal.strsignal(-status)})"
        else:
            how = f"exited with status {status}"
        hint = f"A person can see its output with: {command('logs', self._plan.target.extension)}"
        return SaysoError(Code.WORKER_CRASHED, f"The worker of {self._name} {how}", hint)

    def mismatch(self, registration: object) -> SaysoError | None:
        """How what the worker registered differs from the manifest, if it does."""
        expected = self._plan.manifest.registration()
        if not isinstance(registration, list):
            raise BadFrame("a malformed registration")
        difference = ""
        for entry in registration:
            match entry:
                case [str(), str(), str()] if entry in expected:
                    expected.remove(entry)
                case [str(kind), str(name), str(text)]:
                    declared = [each[2] for each in expected if each[:2] == [kind, name]]
                    difference = f"registered the {kind:.20} {name:.80}" + (
                        f" as {text!r:.200}, but its source declares {declared[0]!r:.200}"
                        if declared
                        else ", which its source does not declare"
                    )
                    break
                case _:
                    raise BadFrame("a malformed registration")
        if expected and not difference:
            difference = f"did not register the {expected[0][0]} {expected[0][1]}, which its source declares"
        hint = "Declare everything at the top level with literal text, and use functools.wraps in your own decorators."
        return SaysoError(Code.MANIFEST_MISMATCH, inert(f"{self._name} {difference}"), hint) if difference else None

    def reported(self, report: object) -> SaysoError:
        """The error that a FAILURE frame describes."""
        match report:
            case {
                "code": str(code),
                "message": str(message),
                "hint": str(hint),
                "line": int(line),
                "missing": None | [str(), str()] as missing,
            } if code in _WORKER_MAY_REPORT and (not missing or missing[0] in (*_DEEDS, *_NEVER, *_GUESSES)):
                message, hint, quote = _bounded(message), _bounded(hint), self._quote(line)
                where = f" (line {line})" if quote else ""
            case _:
                raise BadFrame("a malformed error")
        if missing and missing[0] == "env" and missing[1] in getattr(self._permissions, "secrets", ()):
            hint = self._no_placeholder(missing[1])
            missing = None
        if missing and missing[0] in _GUESSES:
            denial = self._denial(_GUESSES[missing[0]], _bounded(missing[1]))
            hint = f"{self._name} may not {denial[0]}. {denial[1]}".strip() if denial else hint
        elif missing and (denial := self._denial(missing[0], _bounded(missing[1]))):
            return SaysoError(Code.PERMISSION_DENIED, f"{self._name} may not {denial[0]}{where}", denial[1], quote)
        if missing and missing[0] == "env":
            hint = "The variable is declared, but it was not set when sayso started."
        elif any(sign in message for sign in _SIGNS_OF_LOW_MEMORY):
            hint = hint or self.memory().hint
        elif absent := re.fullmatch(r"ModuleNotFoundError: No module named '(\w+)'", message):
            packages = json.dumps([*self._plan.manifest.dependencies, package_of(absent[1])])
            hint = hint or f"Name its package above [tool.sayso], most likely as: # dependencies = {packages}"
        elif message.startswith(("FileExistsError", "NotADirectoryError")):
            hint = hint or self._meant_as_folder(message)
        else:
            hint = hint or self._surprise(message, quote)
        return SaysoError(Code(code), message.rstrip() + where, hint, quote)

    def _surprise(self, message: str, quote: str) -> str:
        """Ordinary code that fails because a worker's surroundings are not the person's."""
        asked = re.search(r"""(?:getenv|environ\.get)\(["'](\w+)["']""", quote)
        if asked and "NoneType" in message and (denial := self._denial("env", asked[1])):
            return denial[1]
        return next((hint for pattern, hint in _SURPRISES.items() if re.search(pattern, f"{message}\n{quote}")), "")

    def _no_placeholder(self, name: str) -> str:
        if self._plan.checking:
            return ""
        if is_format_1(self._plan.grants):
            return f'Use ctx.secret("{name}"). {_FIRST_FORMAT}'
        return f"The secret {name} is declared, but has no value. Set it, or name a file that sets it with --env-file."

    def _meant_as_folder(self, message: str) -> str:
        for declared in self._permissions.write:
            if declared in message and (self._plan.workspace / declared).is_file():
                return f'{declared} is a file. For a folder, delete it and declare "{declared}/".'
        return ""

    def _quote(self, line: int) -> str:
        lines = self._plan.source.splitlines()
        if not 0 < line <= len(lines):
            return ""
        return inert(f"line {line}: {lines[line - 1].decode('utf-8-sig', 'replace').strip():.200}")

    def _denial(self, permission: str, subject: str) -> tuple[str, str] | None:
        """What was denied and how to allow it, or None if it was declared and so failed for some other reason."""
        if permission in _NEVER:
            deed, hint = _NEVER[permission]
            return deed.format(subject), hint
        if permission in ("read", "write"):
            grants, path = self._plan.grants, Path(subject)
            if self._boundary.hiding and self._boundary.hiding.covers(path):
                return _DEEDS[permission].format(subject), "It is hidden by the person, and no permission opens it."
            granted = grants.write + (grants.read if permission == "read" else ())
            if any(path.is_relative_to(grant) for grant in granted):
                holes = self._boundary.limits(Access.of(grants))
                return (_DEEDS[permission].format(subject), "\n".join(holes)) if holes else None
            if any(path.is_relative_to(folder) for folder in KERNEL):
                return _DEEDS[permission].format(subject), f"{_OWN_PROCESS} {_FIRST_FORMAT * self._format_1}".strip()
            if path.is_relative_to(self._plan.workspace):
                subject = str(path.relative_to(self._plan.workspace)) + "/" * subject.endswith("/")
        declared = getattr(self._permissions, permission)
        deed = _DEEDS[permission].format(subject or "the network")
        if self._plan.checking:
            return deed, ""
        if permission == "network" and declared:
            if is_format_1(self._plan.grants):
                return deed, f"Send the request with ctx.http(method, url). {_FIRST_FORMAT}"
            if not self._plan.gate or not _is_unknown(subject, self._plan.gate):
                return None  # The gateway knows more.
        if permission == "run" and subject in declared and self._format_1:
            return deed, f"Start it with ctx.run(argv). {_FIRST_FORMAT}"
        if subject in declared:
            return None
        entries = json.dumps([*declared, subject or "api.example.com"], ensure_ascii=False)
        hint = f"It lacks the {permission} permission. Under [tool.sayso] in the script block, put:"
        temporary = permission == "write" and subject.startswith(("/tmp/", "/var/tmp/"))
        scratch = "A temporary file needs no permission in ctx.scratch, or from tempfile. " * temporary
        return deed, f"{scratch}{hint}\n# {permission} = {entries}"


def _is_unknown(entry: str, gate: "Gate") -> bool:
    """Whether it is a name that the gateway would not look up. Only the worker then knows which port was meant."""
    try:
        host = Endpoint.parse(entry).host
    except ValueError:
        return False
    return host not in LOOPBACK_NAMES and not gate.routes.knows(host)


def _raised(key: str, now: float, most: int) -> str:
    if now >= most:
        return f": {key} is already at its limit."
    return f", or raise {key} under [tool.sayso]: {key} = {min(4 * now, most):g}"


def _bounded(text: str) -> str:
    return inert(text[: wire.MAX_MESSAGE_CHARACTERS])
