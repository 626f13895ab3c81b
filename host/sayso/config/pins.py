"""Read, write and remove pins: approvals that the person gave ahead of time, in config.toml."""

import os
from collections.abc import Container, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from sayso.config.settings import Pin, edit_config, load_settings
from sayso.disk.files import identity
from sayso.disk.home import Home
from sayso_approvals.permissions import real_path

if TYPE_CHECKING:
    from tomlkit.items import Item, Key


def read_pins(home: Home) -> tuple[Pin, ...]:
    """The pins as they are right now."""
    return load_settings({}, home=home).pins


def is_dead(pin: Pin) -> bool:
    """Whether no session can have the pin's workspace any more."""
    return not os.path.isdir(pin.workspace) or real_path(Path(pin.workspace)) != pin.workspace


def belongs(pin: Pin, workspace: Path) -> bool:
    """Whether the pin was made for this very folder, though perhaps under a name that it no longer has."""
    if pin.workspace == str(workspace):
        return True
    renamed = pin.folder is not None and pin.folder == identity(workspace) != identity(pin.workspace)
    return renamed or real_path(Path(pin.workspace)) == str(workspace)


def write_pin(home: Home, pin: Pin) -> None:
    """Add a pin, in place of any older one of its extension and workspace."""
    import tomlkit

    table = pin.model_dump(mode="json", exclude_defaults=True)
    with edit_config(home) as document:
        if not document.get("pins"):
            document.pop("pins", None)
            document["pins"] = tomlkit.aot()
        pins = document["pins"]
        same = [each for each in pins if each["extension"] == pin.extension]
        older = [each for each in same if belongs(Pin.model_validate(each.unwrap()), Path(pin.workspace))]
        for each in older:
            for key in Pin.model_fields.keys() - table.keys():
                each.pop(key, None)
            each.update(table)
        if not older:
            pins.append(table)


def unpin(home: Home, *, apart_from: Container[str] = (), **fields: str | None) -> bool:
    """Remove the pins that have all the given `fields`, `apart_from` some workspaces. Return whether there were any."""
    from tomlkit.items import AoT

    wanted = {key: value for key, value in fields.items() if value is not None}
    if not wanted or not home.config.exists():
        return False
    with edit_config(home) as document:
        pins = document.get("pins", [])
        matches = [index for index, each in enumerate(pins) if all(each[key] == wanted[key] for key in wanted)]
        matches = [index for index in matches if pins[index]["workspace"] not in apart_from]
        if isinstance(pins, AoT):
            document.body[:] = [entry for key, item in document.body for entry in _without(matches, key, item)]
        else:
            for index in reversed(matches):
                del pins[index]
    return bool(matches)


def _without(matches: list[int], key: "Key | None", item: "Item") -> Iterator[tuple["Key | None", "Item"]]:
    """Drop these [[pins]] tables but not their comments, since tomlkit counts in those that head the next table."""
    from tomlkit.items import AoT, Comment

    if not isinstance(item, AoT) or key is None or key.key != "pins":
        yield key, item
        return
    for index, table in enumerate(item.body):
        if index in matches:
            yield from (entry for entry in table.value.body if isinstance(entry[1], Comment))
        else:
            yield key, AoT([table], parsed=True)
