"""Write reference.md from the code: `make docs`. A test fails when the two differ."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import click
from pydantic import BaseModel

from sayso import Code, Settings
from sayso.cli import main
from sayso.config.settings import SCALARS, Pin
from sayso.config.shell import Shell
from sayso.config.storage import Storage
from sayso.config.trust import Trust
from sayso.session.commands import ALIASES, COMMANDS
from sayso.session.extension_commands import COMMANDS as EXTENSION_COMMANDS

PAGE = Path(__file__).with_suffix(".md")
TABLES = {"[shell]": Shell, "[trust]": Trust, "[storage]": Storage, "[[pins]]": Pin}
NEEDS_A_SESSION = "The session.  [required]"


def _list(entries: Iterable[tuple[str, str]]) -> str:
    return "\n".join(f"- `{name}`: {' '.join(text.split())}" for name, text in entries)


def _commands(command: click.Command, parent: click.Context | None, name: str) -> Iterator[click.Context]:
    ctx = click.Context(command, parent, name)
    if parent is None or not isinstance(command, click.Group):
        yield ctx
    if isinstance(command, click.Group):
        for child in command.list_commands(ctx):
            yield from _commands(command.get_command(ctx, child), ctx, child)


def _options(ctx: click.Context) -> dict[str, str]:
    records = (each.get_help_record(ctx) for each in ctx.command.params if isinstance(each, click.Option))
    return dict(filter(None, records))


def _command_line() -> Iterator[str]:
    """Each command, except that those which repeat a slash command are only named."""
    repeated = []
    for ctx in _commands(main, None, "sayso"):
        options = _options(ctx)
        if NEEDS_A_SESSION in options.values():
            repeated.append(f"`{ctx.info_name}`")
            continue
        words = [
            each for each in ctx.command.collect_usage_pieces(ctx) if each != "[OPTIONS]" and "COMMAND" not in each
        ]
        words += ["[--json]"] if ctx.parent and options.pop("--json", None) else []
        yield f"### `{' '.join([ctx.command_path, *words]).strip()}`"
        yield " ".join((ctx.command.help or "").split())
        yield _list(options.items())
    yield "### `sayso extension COMMAND --session ID [--json]`"
    yield f"Give a slash command to a session from outside it: {', '.join(repeated)}."


def _keys(model: type[BaseModel], names: Iterable[str]) -> str:
    fields = {name: model.model_fields[name] for name in names}
    defaults = {name: f" By default {each.default}." for name, each in fields.items() if type(each.default) is int}
    return _list((name, each.description + defaults.get(name, "")) for name, each in fields.items())


def page() -> str:
    """The whole page."""
    slash = [(each.usage, each.summary) for each in (*EXTENSION_COMMANDS.values(), *COMMANDS.values())]
    blocks = [
        "# Reference",
        "Every command, setting and error code. `make docs` writes this page from the code.",
        "## Slash commands",
        _list([*slash, ("/skill:NAME [ARGS]", "Send a skill to the model, as your message.")]),
        f"Aliases: {', '.join(f'`/{alias}` for `/{name}`' for alias, name in ALIASES.items())}.",
        "## Settings",
        "These go in `config.toml`, or in a variable such as `SAYSO_MODEL`. A flag beats a variable, and a variable\n"
        "beats the file. Nothing in a workspace is read as a setting, and `--env-file` supplies only keys and secrets.",
        _keys(Settings, [name for name in Settings.model_fields if name in SCALARS]),
        "`SAYSO_HOME` names one folder for all state and configuration. For `[[rules]]`, see [Rules](tools.md#rules).",
        *(block for name, model in TABLES.items() for block in (f"### `{name}`", _keys(model, model.model_fields))),
        "## Command line",
        *_command_line(),
        "## Error codes",
        "A code is never renamed. [Writing an extension](extensions.md#errors) explains those that an author meets.",
        ", ".join(f"`{code}`" for code in Code),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
