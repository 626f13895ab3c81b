"""What of the network a command gets, and what the model is told when a connection was refused."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING

from sayso.config.policy import Policy
from sayso.gateway.gateway import Gateway
from sayso.gateway.refusals import Undeclared, denied
from sayso.gateway.tally import Tally
from sayso.values.tool import SHELL, Effect, Use
from sayso_approvals.endpoints import Endpoint, Origin
from sayso_approvals.errors import Code, SaysoError

if TYPE_CHECKING:
    from sayso.gateway.gate import Gate


class ShellNetwork:
    """`configured` are the `hosts` of config.toml."""

    def __init__(self, gateway: Gateway, policy: Policy, configured: Sequence[str]) -> None:
        self.gateway = gateway
        self._policy = policy
        self._configured = configured

    def uses(self, asked: Sequence[str]) -> list[Use]:
        """One for each endpoint that a call names. Those that the person's configuration has need no question."""
        known = set(map(Endpoint.parse, self._configured))
        try:
            return [Use(Effect.NETWORK, confined=Endpoint.parse(entry) in known, host=entry) for entry in asked]
        except ValueError as error:
            raise SaysoError(Code.TOOL_INVALID_ARGUMENTS, f"in hosts, {error}") from None

    def gate(self, asked: Sequence[str], tally: Tally, *, everything: bool) -> "Gate":
        """The way to what is configured, to what the person allowed for the session, and to what this call may have."""
        from sayso.gateway.gate import Gate

        if everything:
            return Gate(self.gateway, (), tally, serves=True, bypassed=True)
        judged = [*asked, *(use.host for use in self._policy.allowed_for_session(SHELL) if use.host)]

        async def obey_rules(origin: Origin) -> None:
            """What is configured meets the rules only here, or a rule about one host would stop every command."""
            verdict = self._policy.judge(SHELL, [Use(Effect.NETWORK, host=origin.entry)])
            if verdict.action == "deny":
                raise denied(f"a rule forbids {SHELL} to {verdict.what}")
            if verdict.action == "ask" and not any(Endpoint.parse(entry).covers(origin) for entry in judged):
                raise Undeclared(f"a rule asks before {SHELL} may {verdict.what}", origin.entry)

        return Gate(self.gateway, [*self._configured, *judged], tally, serves=True, consent=obey_rules)


def explain(setbacks: Sequence[SaysoError], asked: Sequence[str]) -> list[str]:
    """A line for each connection that was not carried, and how to ask for those that can be had."""
    lines = [f"Network: {each.message}. {each.hint}".strip() for each in setbacks]
    if entries := [each.entry for each in setbacks if isinstance(each, Undeclared)]:
        hosts = json.dumps(list(dict.fromkeys([*asked, *entries])))
        lines.append(f"If the command needs that, call bash again with hosts={hosts}, and the person is asked.")
    return lines
