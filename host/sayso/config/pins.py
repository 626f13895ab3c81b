"""Read, write and remove pins: approvals that the person gave ahead of time, in config.toml."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from sayso.config.settings import edit_config, load_settings
from sayso.disk.home import Home
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.revision import check_hash, check_id
from sayso_approvals.visible import well_formed

if TYPE_CHECKING:
    from tomlkit.items import Item, Key


def pinned(home: Home, workspace: Path) -> set[tuple[str, str]]:
    """The ids and hashes that are pinned for this workspace right now."""
    return {
        (each.extension, each.hash) for each in load_settings({}, home=home).pins if each.workspace == str(workspace)
    }


def pin(home: Home, workspace: Path, extension: str, hash: str) -> None:
    """Pin `hash` for this extension and workspace, in place of any older pin of theirs."""
    import tomlkit

    place = str(workspace.resolve())
    if well_formed(place) != place:
        raise SaysoError(
            Code.SETTINGS_INVALID, "config.toml cannot name a path that is not UTF-8", "Rename the folder."
        )
    table = {"workspace": place, "extension": check_id(extension), "hash": check_hash(hash)}
    with edit_config(home) as document:
        if not document.get("pins"):
            document.pop("pins", None)
            document["pins"] = tomlkit.aot()
        pins = document["pins"]
        older = [each for each in pins if (each["workspace"], each["extension"]) == (place, extension)]
        for each in older:
            each["hash"] = table["hash"]
        if not older:
            pins.append(table)


def unpin(home: Home, *, hash: str | None = None, extension: str | None = None) -> bool:
    """Remove, for every workspace, the pins that match all that is given. Return whether there were any."""
    from tomlkit.items import AoT

    wanted = {key: value for key, value in (("hash", hash), ("extension", extension)) if value is not None}
    if not wanted or not home.config.exists():
        return False
    with edit_config(home) as document:
        pins = document.get("pins", [])
        matches = [index for index, each in enumerate(pins) if all(each[key] == wanted[key] for key in wanted)]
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
