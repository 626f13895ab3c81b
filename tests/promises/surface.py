"""All that a program can be written against, as lines of text. A line that a release had must stay.

To note a release, run this with that release installed: python tests/promises/surface.py > tests/promises/COMMIT.txt
"""

import dataclasses
import enum
import inspect
import os
import re
import tempfile
from pathlib import Path

import click
from pydantic import BaseModel

import sayso
import sayso.web
import sayso_worker
from sayso.cli import main
from sayso.session import commands


def _signature(name, function):
    """Each way of calling it: by position and by keyword. What it requires comes apart, since that may only shrink."""
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        if each.name not in ("self", "cls"):
            if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD):
                yield f"{name} takes {each.name} in place {place}"
            else:
                yield f"{name} takes {each.name}"
            if each.default is each.empty and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
                yield f"{name} requires {each.name}"


def _class(name, kind):
    if issubclass(kind, enum.Enum):
        yield from (f"{name}.{each.name} = {each.value}" for each in kind)
        return
    if issubclass(kind, BaseModel):
        for field, about in kind.model_fields.items():
            yield from [f"{name}.{field}", *[f"{name} requires {field}"] * about.is_required()]
    elif dataclasses.is_dataclass(kind):
        yield from (f"{name}.{field.name}" for field in dataclasses.fields(kind) if field.name[0] != "_")
    ours = (base for base in kind.__mro__ if base.__module__.startswith("sayso"))
    for member in {member for base in ours for member in vars(base) if member[0] != "_" or member == "__init__"}:
        value = inspect.getattr_static(kind, member)
        if member != "__init__" and not member.startswith("model_"):
            yield f"{name}.{member}"
        # Only the host makes these.
        if inspect.isfunction(value) and (member != "__init__" or kind.__name__ not in ("Context", "Extensions")):
            yield from _signature(f"{name}.{member}", value)


def _python():
    for module in (sayso, sayso_worker):
        for short in module.__all__:
            yield (name := f"{module.__name__}.{short}")
            if inspect.isclass(value := getattr(module, short)):
                yield from _class(name, value)
            elif inspect.isfunction(value):
                yield from _signature(name, value)


def _command_line(command, name):
    yield name
    for place, each in enumerate(each for each in command.params if isinstance(each, click.Argument)):
        yield from [f"{name} takes argument {place}", *[f"{name} requires argument {place}"] * each.required]
    for each in (each for each in command.params if isinstance(each, click.Option)):
        yield from (f"{name} {flag}{'' if each.is_flag else ' VALUE'}" for flag in each.opts + each.secondary_opts)
        yield from [f"{name} requires {each.opts[0]}"] * each.required
    if isinstance(command, click.Group):
        for child in command.list_commands(ctx := click.Context(command)):
            yield from _command_line(command.get_command(ctx, child), f"{name} {child}")


def _slash_commands():
    for command in (*commands.COMMANDS.values(), *commands.extension.COMMANDS.values()):
        yield f"/{command.name}"
        for place, word in enumerate(command.arguments.split()):
            yield f"/{command.name} takes word {place}"
            yield from [f"/{command.name} requires word {place}"] * (word[0] != "[")
    yield from (f"/{alias} is /{name}" for alias, name in commands.ALIASES.items())


def _routes():
    for file in Path(sayso.web.__file__).parent.glob("*.py"):
        yield from (f"GET {path}" for path in re.findall(r'Route\("(/[^"]*)"', file.read_text()))


def _tools():
    with tempfile.TemporaryDirectory() as folder:
        os.mkdir(workspace := f"{folder}/workspace")
        session = sayso.Session(workspace, in_memory=True, settings=sayso.load_settings({}, home=f"{folder}/home"))
        for tool in session.tools:
            yield f"tool {tool.name}"
            yield from (f"tool {tool.name} takes {each}" for each in tool.input_schema.get("properties", ()))
            yield from (f"tool {tool.name} requires {each}" for each in tool.input_schema.get("required", ()))


def surface():
    return {*_python(), *_command_line(main, "sayso"), *_slash_commands(), *_routes(), *_tools()}


if __name__ == "__main__":
    print(*sorted(surface()), sep="\n")
