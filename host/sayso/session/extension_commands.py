"""The `/extension` commands: one table for the terminal, for scripts, and for `sayso extension …` from elsewhere."""

import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import cast

from pydantic_core import to_jsonable_python

from sayso.disk.stores import Size
from sayso.session.controls import Controls
from sayso.session.extensions import ExtensionView
from sayso.session.grammar import Command, Outcome
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.next_step import command
from sayso_approvals.problems import suggest
from sayso_approvals.receipts import Approved
from sayso_approvals.record import JsonObject
from sayso_approvals.review import Review
from sayso_approvals.revision import Target
from sayso_approvals.transitions import Status


def _named(target: Target) -> JsonObject:
    return {"extension": target.extension, "revision": target.revision, "hash": target.hash}


def _listing(views: Sequence[ExtensionView], hindrances: Mapping[tuple[str, str], str]) -> str:
    lines = []
    for view in views:
        for each in view.revisions:
            state = {view.running: "running", view.suspended: "approved; was running"}.get(each.revision, each.status)
            state = hindrances.get((view.id, each.revision), state)
            lines.append((f"{view.id} {each.revision}", state, each.hash))
    if not lines:
        return "This session has no extensions. Ask the model for a tool, or use: /extension define FILE"
    names, states = (max(len(line[column]) for line in lines) for column in (0, 1))
    return "\n".join(f"{name:{names}}  {state:{states}}  {hash}" for name, state, hash in lines)


async def _inspect(extensions: Controls, id: str | None = None, revision: str | None = None) -> Outcome:
    review = None if id is None else await extensions.show(id, revision)
    views = [view for view in extensions.inspect() if id in (None, view.id)]
    data = {"extensions": [view.model_dump(mode="json") for view in views]}
    data |= {"review": to_jsonable_python(review)} if review else {}
    return Outcome("" if review else _listing(views, await extensions.hindrances()), data, review)


async def _define(extensions: Controls, file: str) -> Outcome:
    target = await extensions.define_file(file)
    status = extensions.status(target)
    approved = status in (Status.APPROVED, Status.RUNNING, Status.SUSPENDED)
    step = f"It is {status}." if approved else f"Read it with: {command('inspect', target)}"
    return Outcome(f"Defined {target}, hash {target.hash}\n{step}", _named(target))


async def _resolve(extensions: Controls, id: str, revision: str) -> Outcome:
    review = await extensions.resolve(id, revision)
    return Outcome("", _named(review.target) | {"lock": review.lock}, review)


async def _approve(extensions: Controls, id: str, revision: str, hash: str) -> Outcome:
    target = Target(extensions.session, id, revision, hash)
    grants = cast(Approved, await extensions.approve(target)).grants
    paths = [*(f"It may read {path}" for path in grants.read), *(f"It may write {path}" for path in grants.write)]
    return Outcome(
        "\n".join([f"Approved {target}.", *paths, f"Start it with: {command('run', target)}"]), _named(target)
    )


async def _reject(extensions: Controls, id: str, revision: str, why: str = "") -> Outcome:
    await extensions.reject(id, revision, why)
    return Outcome(f"Rejected {id} {revision}.")


async def _revoke(extensions: Controls, id: str, revision: str) -> Outcome:
    await extensions.revoke(id, revision)
    [view] = (view for view in extensions.inspect() if view.id == id)
    [hash] = (each.hash for each in view.revisions if each.revision == revision)
    elsewhere, signed = await extensions.beyond_this_session(Target(extensions.session, id, revision, hash))
    lines = [f"Revoked {id} {revision}. It is not running, and needs a new approval."]
    lines += [f"Those bytes still run as {each} in session {each.session}, in {at}" for each, at in elsewhere.items()]
    lines += ["They are signed in this workspace, so a new session may start them."] * signed
    lines += [f"To stop them everywhere: sayso extension block {hash}"] * bool(elsewhere or signed)
    running = [_named(each) | {"session": each.session, "workspace": at} for each, at in elsewhere.items()]
    return Outcome("\n".join(lines), {"running": running} if running else None)


async def _run(extensions: Controls, id: str, revision: str) -> Outcome:
    await extensions.run(id, revision)
    return _running(extensions, id)


async def _rollback(extensions: Controls, id: str, revision: str) -> Outcome:
    await extensions.rollback(id, revision)
    return _running(extensions, id)


def _running(extensions: Controls, id: str) -> Outcome:
    for target, manifest in extensions.running().items():
        if target.extension == id:
            offers = [*(tool.name for tool in manifest.tools), *(f"/{each.name}" for each in manifest.commands)]
            return Outcome(f"{target} is running{': ' if offers else '.'}{', '.join(offers)}", _named(target))
    raise SaysoError(Code.NOT_RUNNING, f"{id} started, and failed at once", f"See: {command('logs', id)}")


async def _stop(extensions: Controls, id: str) -> Outcome:
    await extensions.stop(id)
    return Outcome(f"Stopped {id}.")


async def _remove(extensions: Controls, id: str) -> Outcome:
    await extensions.remove(id)
    return Outcome(f"Removed {id}. Its receipts stay in the ledger.")


async def _restore(extensions: Controls) -> Outcome:
    started = await extensions.restore()
    message = f"Running again: {', '.join(map(str, started))}." if started else "There is nothing to restore."
    return Outcome(message, [_named(target) for target in started])


async def _keep(extensions: Controls, *words: str) -> Outcome:
    ids, always, here = (
        [each for each in words if each not in ("--always", "--here")],
        "--always" in words,
        "--here" in words,
    )
    if len(ids) != 1:
        raise SaysoError(Code.USAGE, "wrong arguments for /extension keep", f"Write: {COMMANDS['keep'].usage}")
    target = await extensions.keep(ids[0], always=always, here=here)
    later = "Later sessions of this workspace will offer it." if here else "Later sessions will offer it."
    later = "It will start in every new session of this workspace." if always else later
    return Outcome(f"Kept {target}. {later}", _named(target))


async def _store(extensions: Controls, *words: str) -> Outcome:
    ids, clear = [word for word in words if word != "--clear"], "--clear" in words
    if len(ids) not in (1, int(clear)):
        raise SaysoError(Code.USAGE, "wrong arguments for /extension store", "Write: /extension store [ID] [--clear]")
    return store_sizes(await extensions.store(next(iter(ids), None), clear=clear))


def store_sizes(sizes: Mapping[str, Size]) -> Outcome:
    """What to say of some stores."""
    message = "\n".join(f"{id}: {size}" for id, size in sizes.items()) or "No extension has a store in this workspace."
    return Outcome(message, {id: size._asdict() for id, size in sizes.items()})


async def _logs(extensions: Controls, id: str) -> Outcome:
    log = extensions.logs(id)
    return Outcome(log or f"{id} has printed nothing.", log)


async def _call(extensions: Controls, tool: str, text: str = "{}") -> Outcome:
    hint = f'Write, for example: /extension call {tool} {{"name": "value"}}'
    try:
        arguments = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise SaysoError(Code.INVALID_ARGUMENTS, f"the arguments are not JSON: {error}", hint) from None
    if not isinstance(arguments, dict):
        raise SaysoError(Code.INVALID_ARGUMENTS, "the arguments are not a JSON object", hint)
    value = await extensions.call(tool, arguments)
    return Outcome(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False), value)


COMMANDS: dict[str, Command] = {
    name: Command(f"extension {name}", arguments, summary, handler)
    for name, arguments, summary, handler in (
        ("inspect", "[ID] [REV]", "List the extensions, or show the review of one revision.", _inspect),
        ("define", "FILE", "Make a file the next revision of the extension with its name.", _define),
        ("resolve", "ID REV", "Ask the package index for a revision's dependencies, and list them.", _resolve),
        ("approve", "ID REV HASH", "Allow exactly this revision to run in this session.", _approve),
        ("reject", "ID REV [WHY]", "Turn a revision down, and tell the model why.", _reject),
        ("revoke", "ID REV", "Take an approval back, and stop the revision.", _revoke),
        ("run", "ID REV", "Start an approved revision, in place of any other.", _run),
        ("rollback", "ID REV", "Go back to an approved revision.", _rollback),
        ("stop", "ID", "Stop an extension.", _stop),
        ("remove", "ID", "Stop an extension, and forget its revisions.", _remove),
        ("restore", "", "Start what was running when the session last ended.", _restore),
        ("call", "TOOL [JSON]", "Call an extension's tool yourself.", _call),
        ("logs", "ID", "Show what an extension has printed.", _logs),
        ("store", "[ID] [--clear]", "Show the size of what extensions have stored here, or empty one store.", _store),
        (
            "keep",
            "ID [--always] [--here]",
            "Save it for later sessions, or only those --here; --always pins it.",
            _keep,
        ),
    )
}


def find(name: str) -> Command:
    """The command `/extension NAME`."""
    if name not in COMMANDS:
        hint = suggest(name, list(COMMANDS))  # With the word that they share, any command would seem near.
        raise SaysoError(Code.UNKNOWN_COMMAND, f"there is no command /extension {name[:80]}", hint)
    return COMMANDS[name]


class ReviewAgain(SaysoError):
    """An approval was refused, because the person has not seen what it would bind. Show them `review`."""

    def __init__(self, refusal: SaysoError, review: Review) -> None:
        super().__init__(refusal.code, refusal.message, "Nothing was approved. This is what it would get now:")
        self.review = review


async def with_review_if_refused(
    name: str, words: Sequence[str], outcome: Awaitable[Outcome], show: Callable[[str, str], Awaitable[Review]]
) -> Outcome:
    """The outcome of `/extension NAME WORDS…`, for a front end that has a person to `show` a review to."""
    try:
        return await outcome
    except SaysoError as error:
        if name == "approve" and error.code is Code.GRANT_MOVED:
            raise ReviewAgain(error, await show(words[0], words[1])) from None
        raise
