"""`run`: programs, which the host starts for the worker, under the worker's own file and network grants."""

import json
import os
import re
import shlex
from collections.abc import Container, Iterable
from pathlib import PurePath
from typing import Annotated, cast

from pydantic import AfterValidator, StrictStr

from sayso.extensions.power import Arguments, Asked, Attachment, Method, Power
from sayso.extensions.program_places import bound_places, in_workspace, installed, undeclared_program
from sayso.extensions.programs import MOST_AT_ONCE, Argv, Programs
from sayso.extensions.scope import Scope
from sayso.values.tool import Effect, Use
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.permissions import Grants, Permissions
from sayso_approvals.record import JsonObject
from sayso_approvals.review import Subject

MAX_OUTPUT_BYTES = 4 * 1024 * 1024
_CHANGEABLE = " in the workspace"
_EXAMPLE = '''\
# /// script
# [tool.sayso]
# read = ["."]
# run = ["git"]
# ///
"""Who wrote a file."""

import subprocess

from sayso_worker import tool


@tool
def authors(path: str) -> str:
    """Count the commits of each author of a file."""
    return subprocess.check_output(["git", "shortlog", "-sn", "HEAD", "--", path], text=True)
'''


def _is_relative(name: str) -> bool:
    return "/" in name and not name.startswith("/")


def _program(text: str) -> str:
    relative = _is_relative(text)
    leaves = relative and (".." in text.split("/") or os.path.basename(text) in ("", "."))
    if leaves or not re.fullmatch(r"[\w.+@/-]+" if relative else r"/?[\w+][\w.+@/-]*", text, re.ASCII):
        examples = 'a name such as "git", a path in the workspace such as ".venv/bin/pytest", or an absolute path'
        raise ValueError(f"{text!r} is not a program. Write {examples}")
    return text


class _Command(Arguments):
    argv: Argv
    input: str


async def _run(asked: Asked, run: _Command) -> JsonObject:
    programs, name = cast(Programs, asked.caller.attachments[POWER.key]), run.argv[0]
    argv = [str(programs.places.of(name)), *run.argv[1:]]
    await asked.obey_rules(Use(Effect.RUN), {"argv": run.argv})
    asked.note(shlex.join(run.argv))

    output = {1: bytearray(), 2: bytearray()}

    def collect(stream: int, chunk: bytes) -> None:
        output[stream] += chunk
        if len(output[stream]) > MAX_OUTPUT_BYTES:
            message = f"{name} printed more than the limit of {MAX_OUTPUT_BYTES >> 20} MiB"
            raise SaysoError(Code.LIMIT_EXCEEDED, message, "Ask it for less.")

    status = await programs.run(argv, asked.scratch, collect, stdin=run.input.encode(errors="replace"))
    stdout, stderr = (each.decode(errors="replace") for each in output.values())
    return {"returncode": status, "stdout": stdout, "stderr": stderr}


class _Run(Power[tuple[str, ...]]):
    key, shape, default, rank = "run", tuple[Annotated[StrictStr, AfterValidator(_program)], ...], (), 40
    line = (
        'run = ["git"]: subprocess can start these, also ".venv/bin/pytest". A program sees only the paths that you '
        'declare: git log needs ".git" in read, and git status or diff need ".", or they answer wrongly.'
    )
    guide = (
        'asyncio, libraries and ctx.run(argv, input="") can start them too. shell=True needs "sh". A name that is not '
        "on PATH may come from dependencies. A Popen kept in a global stays up between calls. A program has the "
        f"extension's network and memory_mib, and cannot listen. At most {MOST_AT_ONCE} run at once."
    )
    example = _EXAMPLE
    effects = (Effect.RUN,)
    methods = (Method("run", _Command, _run),)
    lacks_in_format_1 = "only ctx.run starts programs, and none in the workspace"

    def faults(self, permissions: Permissions, withheld: Container[str]) -> Iterable[tuple[str, str]]:
        granted = [PurePath(os.path.normpath(path)) for path in (*permissions.read, *permissions.write)]
        if any(path.is_absolute() or ".." in path.parts for path in granted):
            return  # Where those lead depends on the workspace.
        for name in filter(_is_relative, self.declared(permissions)):
            if not any(map(PurePath(name).is_relative_to, granted)):
                line = f"read = {json.dumps([*permissions.read, '.'])}"
                yield f"{name} is in the workspace, and cannot start unless it can be read", f"Write {line}."

    def bind(self, declared: tuple[str, ...], paths: Grants, scope: Scope) -> Iterable[str]:
        for name in declared:
            own = in_workspace(name, scope.workspace)
            yield f"{name}={own}{_CHANGEABLE}" if own else f"{name}={installed(name, paths, scope) or ''}"

    def words(self, declared: tuple[str, ...], bound: list[str]) -> Iterable[str]:
        places = bound_places(bound)
        for name in declared:
            place = places.get(name, name)
            if place.endswith(_CHANGEABLE):
                place = "in the workspace, so the model can change that code"
            where = "" if place == name else f" ({place or 'not installed yet, or in its packages'})"
            yield f"Run {name} with any arguments; it can do whatever the file and network permissions allow{where}"

    def require(self, declared: tuple[str, ...], arguments: _Command) -> None:
        if (name := arguments.argv[0]) not in declared:
            raise undeclared_program(name, declared)

    def attach(self, declared: tuple[str, ...], subject: Subject, scope: Scope) -> Attachment:
        return Programs(scope, subject, declared)


POWER = _Run()
