"""Save the answer "always" in config.toml, under the workspace in which it was given."""

from collections.abc import Sequence
from pathlib import Path

from sayso.config.settings import edit_config
from sayso.config.shell import leads_to
from sayso.disk.home import Home
from sayso.values.tool import Use


def save_grants(home: Home, workspace: Path, uses: Sequence[Use]) -> None:
    """Add each use's host or path to `[workspaces."/path".shell]`."""
    import tomlkit

    with edit_config(home) as document:
        table = document.setdefault("workspaces", tomlkit.table(is_super_table=True))
        key = next((key for key in table if leads_to(key, workspace)), str(workspace))
        for name in (key, "shell"):
            inline = isinstance(table, tomlkit.items.InlineTable)
            table = table.setdefault(name, tomlkit.inline_table() if inline else tomlkit.table(name == key))
        for use in uses:
            entries = table.setdefault("hosts" if use.host else use.effect.value, [])
            if (entry := use.host or str(use.path)) not in entries:
                entries.append(entry)
