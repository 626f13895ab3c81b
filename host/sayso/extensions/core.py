"""The path from source to a worker, in order. Each step is given only steps that come before it."""

from collections.abc import Callable

from sayso.extensions.ahead import Ahead, Given
from sayso.extensions.approval import Approvals
from sayso.extensions.intents import Intents
from sayso.extensions.packages import Packages
from sayso.extensions.review import Reviews
from sayso.extensions.revisions import Revisions
from sayso.extensions.runtime.expected import ExpectedGuards
from sayso.extensions.runtime.guards import Guards
from sayso.extensions.runtime.launch import Launcher
from sayso.extensions.runtime.running_set import RunningSet
from sayso.extensions.scope import Scope
from sayso.values.tool import Tool


class Core:
    """The steps of one session. Only the session holds this: it hands each of its parts the steps that they need."""

    def __init__(self, scope: Scope, given: Given, host_tools: Callable[[], list[Tool]]) -> None:
        scope.lifecycle.blocked = scope.blocks.refusal
        self.packages = packages = Packages(scope.home, scope.environ, scope.out_of_reach)
        self.revisions = revisions = Revisions(scope)
        self.reviews = Reviews(scope, revisions)
        self.approvals = Approvals(scope, revisions, self.reviews)
        self.running = running = RunningSet(scope, revisions, Launcher(scope, revisions, packages), host_tools)
        self.guards = Guards(scope, running, given.covers)
        self.expected = ExpectedGuards(scope, revisions)
        self.ahead = Ahead(scope, given, revisions, packages, self.approvals, running, self.expected)
        self.intents = Intents(scope, revisions, running, self.ahead)
