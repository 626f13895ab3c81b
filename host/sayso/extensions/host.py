"""The extension host of one session: its parts, wired together."""

from collections.abc import Callable, Iterable

from sayso.config.masking import Mask
from sayso.config.policy import Policy
from sayso.config.settings import Settings
from sayso.extensions.broker import Broker, Query
from sayso.extensions.consent import Consent
from sayso.extensions.intents import Intents
from sayso.extensions.launch import Launcher
from sayso.extensions.packages import Packages
from sayso.extensions.revisions import Revisions
from sayso.extensions.runner import Runner
from sayso.ledger.gate import Gate
from sayso.ledger.journal import Journal
from sayso.sandbox import Sandbox
from sayso.values.tool import Tool
from sayso.values.updates import Emit, Person
from sayso.workers import Workers


class ExtensionHost:
    """`revisions` knows what may run, `runner` what does, `intents` what the model wants, `consent` what was said."""

    def __init__(
        self,
        journal: Journal,
        settings: Settings,
        sandbox: Sandbox,
        history: Query,
        approvals: Iterable[tuple[str, str]],
        emit: Emit,
        person: Person | None = None,
        host_tools: Callable[[], list[Tool]] = list,
    ) -> None:
        home, environ, mask = settings.home, settings.environ, Mask(settings.keys)
        self.journal = journal
        self.settings = settings
        self.mask = mask
        self.emit = emit
        self.person = person
        self.packages = Packages(home, environ)
        self.revisions = Revisions(journal, sandbox, mask)
        self.policy = Policy(settings.rules, self.revisions.workspace, sandboxed=sandbox.enabled)
        self.broker = Broker(journal, sandbox, environ, mask, history, emit, self.policy, person)
        launcher = Launcher(self.revisions, sandbox, Workers(sandbox, home), self.packages, self.broker)
        self.runner = Runner(journal, self.revisions, launcher, self.broker, mask, emit, host_tools)
        self.consent = Consent(journal, self.revisions, self.runner, self.packages, settings, approvals, emit)
        self.intents = Intents(journal, self.revisions, self.runner, self.consent)
        self.gate = Gate(journal, self.runner.alive, self.runner.settle)

    def tools(self) -> list[Tool]:
        """The model's tools for extensions, then those that extensions have added."""
        return [*self.intents.tools, *self.runner.tools()]

    def prompt(self) -> str:
        """What extensions add to the system prompt."""
        return "\n\n".join(filter(None, (self.consent.prompt(), self.runner.prompt())))
