"""The slash commands of a session, for every front end that takes typed lines."""

import json
from dataclasses import replace

from sayso.extensions.reserved import OWN_PREFIX
from sayso.session import extension_commands as extension
from sayso.session import undo_commands
from sayso.session.context import context
from sayso.session.grammar import Command, Outcome, Switch, first_word, unknown
from sayso.session.job_commands import jobs
from sayso.session.session import Session
from sayso.session.view import SessionView
from sayso_approvals.errors import Code, SaysoError

ALIASES = {"ext": "extension", "extensions": "extension", "constraints": "constraint", "h": "help", "?": "help"}
ALIASES |= {"exit": "quit", "q": "quit", "clear": "new"}
_DEFAULTS = {"extension": "inspect", "constraint": "list"}
_ELSEWHERE = {
    name: hint
    for names, hint in {
        "cost usage status session": "The status line has the cost, and /context what takes up the window.",
        "rewind tree branch": "/undo takes back a turn's changes, and /fork TURN goes back in the conversation.",
        "init memory": "Ask the model to write AGENTS.md. /context shows which instructions are loaded.",
        "login logout": "sayso takes a provider's key from the environment, or from --env-file.",
        "permissions approvals config settings": "Rules and settings are in sayso's config.toml.",
        "mcp": "An MCP server runs as an extension. See: sayso extension wrap --help",
        "thinking reasoning": "/effort sets how much the model reasons.",
    }.items()
    for name in names.split()
}
"""Commands that people know from other agents, and what takes their place."""


async def _constraint_add(session: Session, id: str, text: str) -> Outcome:
    await session.add_constraint(id, text)
    return Outcome(f"The constraint {id} now goes into every request.")


async def _constraint_revoke(session: Session, id: str) -> Outcome:
    await session.revoke_constraint(id)
    return Outcome(f"Revoked the constraint {id}.")


async def _constraint_list(session: Session) -> Outcome:
    constraints = session.constraints.items()
    message = "\n".join(f"{id}: {text}" for id, text in constraints) or "There are no constraints."
    return Outcome(message, [{"id": id, "text": text} for id, text in constraints])


async def _compact(session: Session, focus: str = "") -> Outcome:
    count = await session.compact(focus)
    message = f"Summarised {count} messages. The ledger keeps them." if count else "There is too little to compact."
    return Outcome(message, {"shadowed": count})


async def _fork(session: Session, turn: str | None = None) -> Outcome:
    if turn is not None and not (turn.isascii() and turn.isdigit() and len(turn) < 10):
        raise SaysoError(Code.USAGE, f"{turn[:40]!r} is not the number of a turn", "Write: /fork [TURN]")
    child = await session.fork(None if turn is None else int(turn))
    message = f"Forked into session {child}, which has no approvals. The original stays as {session.id}."
    return Outcome(message, {"id": child, "parent": session.id}, switch=Switch("fork", child))


async def _new(session: Session) -> Outcome:
    return Outcome(f"The session {session.id} is saved, and a new one begins.", switch=Switch("new"))


async def _resume(session: Session, id: str | None = None) -> Outcome:
    if id == session.id:
        return Outcome("That is this session.")
    return Outcome(switch=Switch("resume", id))


async def _model(session: Session, name: str | None = None) -> Outcome:
    if name is not None:
        await session.set_model(name)
    model = session._models.require()
    return Outcome(f"The model is {model.name}.", {"model": model.name})


async def _effort(session: Session, level: str | None = None) -> Outcome:
    if level is not None:
        await session.set_effort(level)
    return Outcome(f"The reasoning effort is {session.effort}.", {"effort": session.effort})


async def _help(session: Session) -> Outcome:
    own = (*extension.COMMANDS.values(), *COMMANDS.values())
    rows = [(replace(each, name=spelled(session, each.name)).usage, each.summary) for each in own]
    rows += [(f"/skill:{skill.name} [ARGS]", skill.description[:70]) for skill in SessionView(session).skills()]
    rows += [(f"/{name} [ARGS]", f"From an extension: {doc}") for name, doc in session.extensions.commands().items()]
    width = max(len(usage) for usage, _ in rows)
    return Outcome("\n".join(f"{usage:{width}}  {summary}" for usage, summary in rows))


async def _quit(session: Session) -> Outcome:
    return Outcome(quit=True)


COMMANDS: dict[str, Command] = {
    row[0]: Command(*row)
    for row in (
        ("constraint add", "ID TEXT", "Set a rule that goes into every request.", _constraint_add),
        ("constraint revoke", "ID", "Lift a constraint.", _constraint_revoke),
        ("constraint list", "", "Show the constraints.", _constraint_list),
        ("diff", "[TURN] [FILE]", "Show what the last turn changed in the workspace.", undo_commands.diff),
        ("undo", "[TURN] [force]", "Take back the last turn's changes to files.", undo_commands.undo),
        ("redo", "", "Take back the last undo.", undo_commands.redo),
        ("compact", "[TEXT]", "Replace the older messages with a summary. TEXT says what to keep.", _compact),
        ("context", "", "Show what was loaded for the model, and what takes up its window.", context),
        ("fork", "[TURN]", "Go on in a copy of the session, as of the end of a turn, without approvals.", _fork),
        ("new", "", "Begin a new session. This one is saved.", _new),
        ("resume", "[ID]", "Go on with another session of this folder. The terminal lets you pick one.", _resume),
        ("jobs", "[stop] [ID]", "List the background jobs, show the last lines of one, or stop it.", jobs),
        ("model", "[NAME]", "Show the model, or change it.", _model),
        ("effort", "[LEVEL]", "Show how much the model reasons, or change it: off, low, high and so on.", _effort),
        ("help", "", "List the commands.", _help),
        ("quit", "", "Close the session.", _quit),
    )
}


def own_name(word: str) -> str:
    """The name in these tables that `/WORD` stands for, unless an extension has that command."""
    word = word.removeprefix(OWN_PREFIX)
    return ALIASES.get(word, word)


def spelled(session: Session, name: str) -> str:
    """How to type one of sayso's commands in this session."""
    return OWN_PREFIX * (name in session.extensions.commands()) + name


async def execute(session: Session, line: str) -> Outcome:
    """Carry out one slash command."""
    name, rest = first_word(line.strip().removeprefix("/"))
    if name in (offered := session.extensions.commands()):
        id, value, follow_ups = await SessionView(session).controls.perform(name, rest)
        said = value if isinstance(value, str | None) else json.dumps(value, ensure_ascii=False)
        prompts = tuple((text, f"extension:{id}") for text in follow_ups)
        return Outcome(f"[{id}] {said}" if said else "", value, prompts=prompts)
    name = own_name(name)
    if name in _DEFAULTS:
        verb, rest = first_word(rest)
        if name == "extension":
            return await _extension(session, verb or _DEFAULTS[name], rest)
        name = f"{name} {verb or _DEFAULTS[name]}"
    if name in COMMANDS:
        return await COMMANDS[name].run(session, COMMANDS[name].split(rest))
    if name.startswith("skill:"):
        return Outcome(prompts=((SessionView(session).skill_prompt(name.removeprefix("skill:"), rest), "person"),))
    if name in extension.COMMANDS:
        raise unknown(name, [extension.COMMANDS[name].name])
    error = unknown(name, [*COMMANDS, "extension", *offered])
    error.hint = _ELSEWHERE.get(name, error.hint)
    raise SessionView(session).controls.absent_command(name) or error


async def _extension(session: Session, verb: str, rest: str) -> Outcome:
    outcome = await SessionView(session).command(verb, extension.find(verb).split(rest))
    if verb != "inspect":
        return outcome
    components = SessionView(session).components
    listed = f"{outcome.message}\n\nComponents: {', '.join(each.name for each in components)}"
    data = outcome.data | {"components": [each.model_dump(mode="json") for each in components]}
    return replace(outcome, message="" if outcome.review else listed, data=data)
