"""Print for programs and for people. Whatever is printed for people has been made unable to move the cursor."""

import json
from collections.abc import Mapping
from typing import Any

import click

from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.visible import inert


def json_line(value: Mapping[str, Any]) -> None:
    """One object on one line, in ASCII, so that no reader can split or misread it."""
    click.echo(json.dumps(value))


def result_object(ok: bool, code: str | None, message: str, data: Any = None) -> dict[str, Any]:
    """The object that ends each input line of a script."""
    return {"type": "result", "ok": ok, "code": code, "message": message, "data": data}


def say(text: str, *, err: bool = False, end: str = "\n") -> None:
    """Print text that may come from anywhere."""
    click.echo(inert(text) + end, err=err, nl=False)


def error_text(code: str | None, text: str) -> str:
    """An error as people see it: the cause with its code, and under it the next step."""
    cause, *rest = text.split("\n")
    return "\n".join([f"error: {cause} ({code})", *(f"  {line}" for line in rest)])


def fail(error: SaysoError) -> int:
    """Print an error, and return the exit status that goes with it."""
    say(error_text(error.code, str(error)), err=True)
    return 2 if error.code is Code.USAGE else 1
