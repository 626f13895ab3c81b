"""The parts that a session is made of."""

from collections.abc import Callable, Iterable
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sayso.agent.components import Component, require_distinct
from sayso.agent.system import system_prompt
from sayso.cleanup.routine import Routine
from sayso.coding import CodingTools, Instructions
from sayso.coding.jobs import Jobs
from sayso.coding.shell_grants import ShellGrants
from sayso.config.always import save_grants
from sayso.config.masking import Mask
from sayso.config.policy import Policy
from sayso.config.settings import Settings
from sayso.config.shell import for_workspace
from sayso.extensions.core import Core
from sayso.extensions.reserved import OWN_PREFIX, YIELDING_COMMANDS
from sayso.extensions.scope import Query, Scope
from sayso.git.part import Git
from sayso.ledger.journal import Journal
from sayso.ledger.store import Store
from sayso.library.kept import KeptExtensions
from sayso.sandbox import Sandbox
from sayso.session.models import Models
from sayso.session.own_tools import as_tool
from sayso.undo.undo import Undo
from sayso.values.updates import Emit, Person
from sayso_approvals.lifecycle import target_of
from sayso_approvals.receipts import Launch, Receipt

if TYPE_CHECKING:
    from sayso.history import History


def sandbox(settings: Settings, workspace: Path = Path("/")) -> Sandbox:
    """The sandbox that these settings ask for."""
    hide = for_workspace(settings.shell, settings.workspaces, workspace).hide
    return Sandbox(
        settings.home,
        enabled=settings.sandbox,
        abi=settings.landlock_abi,
        hide=hide,
        workspace=workspace,
        trust=settings.trust.files,
    )


def scope(journal: Journal, settings: Settings, history: Query, emit: Emit, person: Person | None) -> Scope:
    """What the other parts share."""
    workspace = Path(journal.state.header.workspace)
    save = partial(save_grants, settings.home, workspace)
    policy = Policy(settings.rules, workspace, sandboxed=settings.sandbox, save=save)
    confining, shell = sandbox(settings, workspace), for_workspace(settings.shell, settings.workspaces, workspace)
    # Before anything looks for a program, and even without a shell: that of another session may have written there.
    confining.boundary.shell_writes.update(ShellGrants(workspace, confining.boundary, policy, shell).writable)
    return Scope(
        journal=journal,
        home=settings.home,
        sandbox=confining,
        policy=policy,
        mask=Mask(settings.keys),
        environ=settings.environ,
        emit=emit,
        person=person,
        history=history,
        trust=settings.trust,
    )


def model(models: Models) -> Component:
    """The model, which is visible here but changed elsewhere."""
    return Component("model", "model", dispose=models.close)


def system(workspace: Path, text: str | None) -> Component:
    """The beginning of the system prompt."""
    prompt = system_prompt(workspace) if text is None else text
    return Component("system-prompt", "prompt", prompt=lambda: prompt)


def coding(scope: Scope, settings: Settings, jobs: Jobs, instructions: Instructions, git: Git) -> list[Component]:
    """Files and a shell, and the workspace's instructions for using them."""
    sandbox, shell = scope.sandbox, for_workspace(settings.shell, settings.workspaces, scope.workspace)
    tools = CodingTools(
        scope.workspace,
        sandbox,
        scope.gateway,
        scope.home,
        scope.journal.session,
        scope.environ,
        settings.keys,
        scope.policy,
        shell,
        jobs,
        git,
    )
    said: set[str] = set()

    def say_once(notes: Iterable[str]) -> None:
        for note in notes:
            if note not in said:
                said.add(note)
                scope.tell(note)

    def prompt() -> str:
        text, warnings = instructions.prompt()
        say_once(warnings)
        return scope.mask(text)

    async def start() -> None:
        say_once(tools.notes())
        jobs.resume()
        await sandbox.keep_spares()

    async def dispose() -> None:
        await jobs.close()
        tools.close()
        await sandbox.drop_spares()

    return [
        Component(
            "coding-tools", "tools", tools=lambda: tools.tools, prompt=cache(tools.prompt), start=start, dispose=dispose
        ),
        Component("instructions", "prompt", needs=("system-prompt", "coding-tools"), prompt=prompt),
    ]


def cleanup(settings: Settings) -> Component:
    """Keeps the cache within its size. It ends last, when the others have let go of what they held there."""
    routine = Routine(settings.home, settings.storage.max_bytes)
    return Component("cleanup", "cleanup", start=routine.start, dispose=routine.close)


def undo(part: Undo) -> Component:
    """Takes snapshots. It ends after git's last look, so that its own sees what that put back."""
    return Component("undo", "undo", start=part.start, dispose=part.close)


def git(part: Git) -> Component:
    """Watches git's hooks and settings. It starts before whatever can write them, and ends after."""
    return Component("git", "git", start=part.start, dispose=part.dispose)


def own_tools(tools: Iterable[Callable[..., Any]]) -> Component:
    """The tools of the program that embeds sayso."""
    made = [as_tool(function) for function in tools]
    require_distinct("tool", (tool.spec.name for tool in made))  # None can have one of sayso's own names.
    return Component("own-tools", "tools", tools=lambda: made)


def history(store: Store, workspace: Path, session: str, offered: bool) -> tuple[Component, Query]:
    """Questions about this workspace's sessions: from extensions, and if `offered` from the model."""

    @cache
    def service() -> "History":
        from sayso.history import History  # It can wait until the person has a prompt to type at.

        return History(store, workspace)

    async def dispose() -> None:
        if service.cache_info().currsize:
            service().close()

    tools = cache(lambda: service().tools(session) if offered else [])
    component = Component("history", "history", tools=tools, dispose=dispose)
    return component, lambda query, arguments: service().answer(query, arguments, session)


def extensions(scope: Scope, core: Core, kept: KeptExtensions) -> Component:
    """The extensions. They come last, so that what they add leaves the cached beginning of a request alone."""

    def tell_of_taken_commands(event: Receipt) -> None:
        if isinstance(event, Launch) and not getattr(event, "restart", False):
            manifest = core.revisions.manifest_at_hand(target_of(event))
            for name in sorted(YIELDING_COMMANDS & {each.name for each in manifest.commands} if manifest else ()):
                scope.tell(f"/{name} is now the command of {event.subject}. sayso's own is /{OWN_PREFIX}{name}")

    scope.journal.receipt_listeners.append(tell_of_taken_commands)
    return Component(
        "extensions",
        "extensions",
        needs=("history", "own-tools", "system-prompt"),
        tools=lambda: [*core.intents.tools, *core.running.tools()],
        prompt=lambda: "\n\n".join(filter(None, (kept.prompt(), core.running.prompt()))),
        dispose=core.running.close,
    )
