"""The pins that bear on one session."""

from collections.abc import Iterable
from pathlib import Path

from sayso.config.pins import read_pins
from sayso.config.settings import Pin
from sayso.extensions.ahead import Terms
from sayso.extensions.scope import Scope
from sayso_approvals.permissions import Grants


class Pins:
    """A workspace's pins. Only an id that the session's settings pin starts, and each use reads the file."""

    def __init__(self, scope: Scope, in_settings: Iterable[Pin]) -> None:
        self._scope = scope
        self._ids = {pin.extension for pin in in_settings}

    def terms(self, extension: str, hash: str) -> Terms | None:
        """What a pin of these bytes allows, if there is one right now."""
        workspace = self._scope.workspace
        for pin in read_pins(self._scope.home) if extension in self._ids else ():
            if (pin.workspace, pin.extension, pin.hash) == (str(workspace), extension, hash):
                paths = tuple(str(workspace / path) for path in pin.paths or ())
                return Terms("pin", None if pin.paths is None else Grants(read=paths, powers=pin.powers), pin.format)
        return None


def dead_pin(pin: Pin, config: Path) -> str:
    """What to say of a pin whose workspace has gone."""
    return (
        f"The pin of {pin.extension} starts nothing here: its workspace {pin.workspace} was moved or deleted. "
        f"Correct or delete its [[pins]] table in {config}."
    )
