"""`run`: programs, which the host starts for the worker, under the worker's own file grants."""

import json
import re
import shlex
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field, StrictStr

from sayso.extensions.power import Arguments, Asked, Method, Power, undeclared
from sayso.extensions.scope import Scope
from sayso.sandbox import Access, Budget
from sayso.sandbox.sandbox import MAX_FILE_BYTES
from sayso.values.tool import Effect, Use
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.next_step import command
from sayso_approvals.permissions import Grants
from sayso_approvals.record import JsonObject

MAX_OUTPUT_BYTES = 4 * 1024 * 1024


def _program(text: str) -> str:
    if not re.fullmatch(r"/?[\w+][\w.+/-]*", text, re.ASCII) or ("/" in text and not text.startswith("/")):
        raise ValueError(f'{text!r} is not a program. Write a name such as "git", or an absolute path')
    return text


class _Command(Arguments):
    argv: Annotated[list[Annotated[str, Field(pattern=r"^[^\x00]*$")]], Field(min_length=1, max_length=4096)]
    input: str


def _find(name: str, paths: Grants, scope: Scope) -> Path | None:
    return scope.sandbox.find_program(name, [scope.workspace, *map(Path, paths.write)], scope.program_folders)


def _places(bound: list[str]) -> dict[str, str]:
    """Where each program was when it was approved. One that was not installed has no place, nor has any in format 1."""
    return dict(each.split("=", 1) for each in bound)


def _approved_program(asked: Asked, name: str) -> Path:
    target, grants = asked.subject.target, asked.subject.grants
    program = _find(name, grants, asked.scope)
    if program is None:
        hint = "Install it. A program that a model could have written is never run."
        raise SaysoError(Code.HANDLER_FAILED, f"there is no program {name} outside the workspace", hint)
    if _places(grants.of(POWER.key)).get(name, "") not in ("", str(program)):
        hint = f"The person can review it again with: {command('inspect', target)}"
        raise SaysoError(Code.PERMISSION_DENIED, f"{name} is now {program}, which was not approved", hint)
    return program


async def _run(asked: Asked, run: _Command) -> JsonObject:
    scope, subject, name = asked.scope, asked.subject, run.argv[0]
    program = _approved_program(asked, name)
    await asked.obey_rules(Use(Effect.RUN), {"argv": run.argv})
    asked.note(shlex.join(run.argv))

    output = {1: bytearray(), 2: bytearray()}

    def collect(stream: int, chunk: bytes) -> None:
        output[stream] += chunk
        if len(output[stream]) > MAX_OUTPUT_BYTES:
            message = f"{name} printed more than the limit of {MAX_OUTPUT_BYTES >> 20} MiB"
            raise SaysoError(Code.LIMIT_EXCEEDED, message, "Ask it for less.")

    own, gate = str(asked.scratch), asked.caller.gate
    environ = {"PATH": scope.sandbox.search_path(scope.workspace), "HOME": own, "TMPDIR": own, "LANG": "C.UTF-8"}
    status = await scope.sandbox.run(
        [str(program), *run.argv[1:]],
        access=replace(
            Access.of(subject.grants), own_read=(gate.gateway.folder,) if gate else (), own_write=(asked.scratch,)
        ),
        cwd=scope.workspace,
        environ={**environ, **asked.caller.environ, **(gate.program_variables if gate else {})},
        network=gate or False,
        output=collect,
        stdin=run.input.encode(errors="replace"),
        budget=Budget(memory_mib=subject.manifest.permissions.memory_mib, file_bytes=MAX_FILE_BYTES),
    )
    stdout, stderr = (each.decode(errors="replace") for each in output.values())
    return {"returncode": status, "stdout": stdout, "stderr": stderr}


class _Run(Power[tuple[str, ...]]):
    key, shape, default, rank = "run", tuple[Annotated[StrictStr, AfterValidator(_program)], ...], (), 40
    line = (
        'run = ["git"]: ctx.run(["git", "log"]) has .returncode, .stdout, .stderr. No subprocess. A program sees only '
        'the paths that you declare: git log needs ".git" in read, and git status or diff need ".", or they answer '
        "wrongly."
    )
    effects = (Effect.RUN,)
    methods = (Method("run", _Command, _run),)

    def bind(self, declared: tuple[str, ...], paths: Grants, scope: Scope) -> Iterable[str]:
        return (f"{name}={_find(name, paths, scope) or ''}" for name in declared)

    def words(self, declared: tuple[str, ...], bound: list[str]) -> Iterable[str]:
        places = _places(bound)
        for name in declared:
            place = "" if places.get(name, name) == name else f" ({places[name] or 'not installed yet'})"
            yield f"Run {name} with any arguments; it can do whatever the file and network permissions allow{place}"

    def require(self, declared: tuple[str, ...], arguments: _Command) -> None:
        if (name := arguments.argv[0]) not in declared:
            raise undeclared(f"running {name[:200]}", f"run = {json.dumps([*declared, name[:200]])}")


POWER = _Run()
