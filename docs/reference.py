"""Write reference.md from the code: `make docs`. A test fails when the two differ."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import click

from sayso import Code, Settings
from sayso.cli import main
from sayso.config.settings import SCALARS
from sayso.session.commands import ALIASES, COMMANDS
from sayso.session.extension_commands import COMMANDS as EXTENSION_COMMANDS

PAGE = Path(__file__).with_suffix(".md")


def _table(headings: list[str], rows: Iterable[Iterable[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *([cell.replace("|", "\\|") for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _command_line(command: click.Command, parent: click.Context | None, name: str) -> Iterator[str]:
    ctx = click.Context(command, parent, name)
    words = [each for each in command.collect_usage_pieces(ctx) if each != "[OPTIONS]" and "COMMAND" not in each]
    options = [each.get_help_record(ctx) for each in command.params if isinstance(each, click.Option)]
    if parent is None or not isinstance(command, click.Group):
        yield f"### `{' '.join([ctx.command_path, *words]).strip()}`"
        yield " ".join((command.help or "").split())
        if rows := [(f"`{record[0]}`", record[1]) for record in options if record]:
            yield _table(["Option", ""], rows)
    if isinstance(command, click.Group):
        for child in command.list_commands(ctx):
            yield from _command_line(command.get_command(ctx, child), ctx, child)


def _settings() -> Iterator[list[str]]:
    for name, field in Settings.model_fields.items():
        key = f"`{name}`" if name in (*SCALARS, "rules", "pins", "shell", "workspaces", "trust") else ""
        variable = f"`SAYSO_{name.upper()}`" if name in (*SCALARS, "home") else ""
        if key or variable:
            yield [key, variable, field.description + (f" By default {field.default}." if name == "max_steps" else "")]


def page() -> str:
    """The whole page."""
    slash = [(f"`{each.usage}`", each.summary) for each in (*EXTENSION_COMMANDS.values(), *COMMANDS.values())]
    blocks = [
        "# Commands and settings",
        "`make docs` writes this page from the code.",
        "## Slash commands",
        "They work while the session is idle. A hash is always given in full.",
        _table(["Command", ""], [*slash, ("`/skill:NAME [ARGS]`", "Send a skill to the model, as your message.")]),
        f"Aliases: {', '.join(f'`/{alias}` for `/{name}`' for alias, name in ALIASES.items())}.",
        "## Settings",
        "A flag beats a variable, and a variable beats `config.toml`. Nothing in a workspace is read as a setting.\n"
        "`--env-file` supplies keys and secrets only, never a folder or an address.",
        _table(["In `config.toml`", "Variable", ""], _settings()),
        "## Command line",
        *_command_line(main, None, "sayso"),
        "## Error codes",
        "A code is never renamed.",
        "\n".join(f"- `{code}`" for code in Code),
    ]
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
