"""What a client is told that a tool can do. An extension's hints follow from what the sandbox allows it."""

from collections.abc import Set

from mcp.types import ToolAnnotations

from sayso.values.tool import Effect

_READS = ToolAnnotations(read_only_hint=True, destructive_hint=False, open_world_hint=False)
_ADDS = ToolAnnotations(read_only_hint=False, destructive_hint=False, open_world_hint=False)
_ANYTHING = ToolAnnotations(read_only_hint=False, destructive_hint=True, open_world_hint=True)

_FIXED = {
    "extension_list": _READS,
    "extension_inspect": _READS,
    "extension_define": _ADDS,
    "extension_update": _ADDS,
    "extension_stop": _ADDS,
    "extension_remove": ToolAnnotations(read_only_hint=False, destructive_hint=True, open_world_hint=False),
}
"""The other fixed tools run whichever approved code they are asked to."""


def hints(tool: str, effects: Set[Effect] | None) -> ToolAnnotations:
    """The annotations of a tool. `effects` are all that it can have, if the sandbox holds it to them."""
    if effects is None:
        return _FIXED.get(tool, _ANYTHING)
    return ToolAnnotations(
        read_only_hint=effects <= {Effect.READ},
        destructive_hint=bool(effects & {Effect.WRITE, Effect.NETWORK}),  # A request can delete as well as fetch.
        open_world_hint=bool(effects & {Effect.NETWORK, Effect.MODEL}),
    )
