"""All the powers, found in `powers/`, and the `[tool.sayso]` table that they make up."""

import pkgutil
from importlib import import_module
from typing import Any

from pydantic import create_model

from sayso.extensions import powers
from sayso.extensions.power import Power
from sayso_approvals import permissions

_MODULES = (import_module(each.name) for each in pkgutil.iter_modules(powers.__path__, f"{powers.__name__}."))
POWERS: list[Power[Any]] = sorted((module.POWER for module in _MODULES), key=lambda power: power.rank)
METHODS = {method.name: (power, method) for power in POWERS for method in power.methods}
"""All that a worker may ask of the host."""

_KEYED = tuple(power for power in POWERS if power.key)
_FIELDS: dict[str, Any] = {power.key: (power.shape, power.default) for power in _KEYED}
Permissions = create_model("Permissions", __base__=permissions.Permissions, __module__=__name__, **_FIELDS)
Permissions.further = _KEYED


def declared_powers(table: permissions.Permissions) -> list[tuple[Power[Any], Any]]:
    """Each power that a revision declares, with its value."""
    return [(power, value) for power, value in table.granted() if isinstance(power, Power)]
