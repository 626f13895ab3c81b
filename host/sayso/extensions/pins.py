"""Write and remove pins: approvals that the person gave ahead of time, in config.toml."""

from pathlib import Path

from sayso.home import Home
from sayso.settings import edit_config
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.revision import check_hash, check_id
from sayso_approvals.visible import well_formed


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
    wanted = {key: value for key, value in (("hash", hash), ("extension", extension)) if value is not None}
    if not wanted or not home.config.exists():
        return False
    with edit_config(home) as document:
        pins = document.get("pins", [])
        matches = [index for index, each in enumerate(pins) if all(each[key] == wanted[key] for key in wanted)]
        for index in reversed(matches):
            del pins[index]
    return bool(matches)
