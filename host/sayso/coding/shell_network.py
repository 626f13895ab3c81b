"""What of the network a command gets, and what the model is told when a connection was refused."""

import json
from collections.abc import Sequence

from sayso.gateway.refusals import Undeclared
from sayso.values.tool import Effect, Use
from sayso_approvals.endpoints import Endpoint
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.visible import inert


def uses(asked: Sequence[str], standing: Sequence[str]) -> list[Use]:
    """One for each endpoint. Those that the person's configuration has need no question."""
    try:
        known = set(map(Endpoint.parse, standing))
        further = [entry for entry in asked if Endpoint.parse(entry) not in known]
    except ValueError as error:
        raise SaysoError(Code.TOOL_INVALID_ARGUMENTS, f"in hosts, {error}") from None
    return [Use(Effect.NETWORK, confined=entry in standing, host=entry) for entry in (*standing, *further)]


def explain(setbacks: Sequence[SaysoError], asked: Sequence[str]) -> str:
    """A line for each connection that was not carried, and how to ask for those that can be had."""
    lines = [f"Network: {each.message}. {each.hint}".strip() for each in setbacks]
    if entries := [each.entry for each in setbacks if isinstance(each, Undeclared)]:
        hosts = json.dumps(list(dict.fromkeys([*asked, *entries])))
        lines.append(f"If the command needs that, call bash again with hosts={hosts}, and the person is asked.")
    return "".join(f"[{inert(line)}]\n" for line in lines)
