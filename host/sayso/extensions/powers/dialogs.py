"""Talking to the person, and queueing a message for the model. These need no declaration."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Annotated, Literal

from pydantic import Field

from sayso.extensions.power import Arguments, Asked, Method, Phase, Power
from sayso.extensions.scope import Scope
from sayso.values.updates import Notice, Progress, Question
from sayso_approvals.errors import Code, SaysoError

MOST_FOLLOW_UPS = 8
MOST_TIMER_NOTICES = 3
_MAX_ANSWER_CHARACTERS = 50_000
_Short = Annotated[str, Field(max_length=2000)]
_ASKING = (Phase.TOOL, Phase.GUARD, Phase.COMMAND)

_EXAMPLE = '''\
"""Greet some people, in the person's own words."""

from sayso_worker import Context, tool


@tool
def greet_all(ctx: Context, names: list[str]) -> list[str]:
    """Write a greeting for each name."""
    word = ctx.ask("How shall I greet them?") or "Hello"
    greetings = []
    for name in names:
        ctx.progress(f"Greeting {name}", done=len(greetings), total=len(names))
        greetings.append(f"{word}, {name}!")
    return greetings
'''


class _Choice(Arguments):
    title: _Short
    options: Annotated[list[_Short], Field(min_length=1, max_length=200)]


class _Question(Arguments):
    question: Annotated[str, Field(max_length=20_000)]


class _Text(Arguments):
    text: Annotated[str, Field(min_length=1, max_length=50_000)]


class _Step(Arguments):
    text: _Short
    done: float | None
    total: float | None


async def _put(
    asked: Asked, kind: Literal["ask", "select", "confirm"], text: str, options: tuple[str, ...] = ()
) -> object:
    mask, caller = asked.scope.mask, asked.caller
    question = Question(
        kind=kind,
        extension=asked.subject.target.extension,
        text=mask(text),
        options=options,
        tool_call=caller.invocation.id if caller.phase is Phase.TOOL else None,
    )
    return await asked.answer(text, _asking(asked.scope, question))


def _asking(scope: Scope, question: Question) -> Callable[[], Awaitable[object]] | None:
    """What puts the question to someone, if there is anyone who takes its kind."""
    if scope.answerers:
        return partial(scope.answerers[-1], question)
    method = getattr(scope.person, question.kind, None)
    options = [list(question.options)] if question.kind == "select" else []
    return partial(method, question.extension, question.text, *options) if method else None


async def _ask(asked: Asked, ask: _Question) -> str | None:
    answer = await _put(asked, "ask", ask.question)
    return asked.scope.mask(answer)[:_MAX_ANSWER_CHARACTERS] if isinstance(answer, str) else None


async def _select(asked: Asked, choice: _Choice) -> object:
    answer = await _put(asked, "select", choice.title, tuple(choice.options))
    return answer if answer in choice.options else None


async def _confirm(asked: Asked, confirm: _Question) -> bool:
    return await _put(asked, "confirm", confirm.question) is True


async def _progress(asked: Asked, step: _Step) -> None:
    if asked.caller.phase in (Phase.TOOL, Phase.COMMAND):  # Nothing else is on show while it runs.
        call, extension, text = asked.caller.invocation.id, asked.subject.target.extension, asked.scope.mask(step.text)
        asked.scope.emit(Progress(id=call or "", text=text, extension=extension, done=step.done, total=step.total))


async def _notify(asked: Asked, notice: _Text) -> None:
    asked.caller.notices += 1
    if asked.caller.phase is Phase.TIMER and asked.caller.notices > MOST_TIMER_NOTICES:
        raise SaysoError(Code.LIMIT_EXCEEDED, f"one run may notify {MOST_TIMER_NOTICES} times", "Join the lines.")
    asked.note(notice.text)
    asked.scope.emit(Notice(message=asked.scope.mask(notice.text), extension=asked.subject.target.extension))


async def _follow_up(asked: Asked, message: _Text) -> None:
    if len(asked.caller.follow_ups) == MOST_FOLLOW_UPS:  # Each one is a turn, which the person pays for.
        hint = "Join them into one message."
        raise SaysoError(Code.LIMIT_EXCEEDED, f"one command may queue {MOST_FOLLOW_UPS} follow-ups at most", hint)
    asked.note(message.text)
    asked.caller.follow_ups.append(message.text)


class _Dialogs(Power[None]):
    rank = 90
    guide = (
        "Talking to the person needs no permission. ctx.notify(text) shows a line, and ctx.progress(text, done=, "
        "total=) how far a call has come. In tools, commands and tool_call hooks, ctx.ask(question) gives text or "
        "None, ctx.select(title, options) an option or None, and ctx.confirm(question) True or False. With nobody to "
        "ask they give None or False at once, so have a default. In a command, ctx.follow_up(text) sends you a message."
    )
    example = _EXAMPLE
    methods = (
        Method("notify", _Text, _notify),
        Method("progress", _Step, _progress, tuple(Phase)),
        Method("ask", _Question, _ask, _ASKING),
        Method("select", _Choice, _select, _ASKING),
        Method("confirm", _Question, _confirm, _ASKING),
        Method("follow_up", _Text, _follow_up, (Phase.COMMAND,)),
    )


POWER = _Dialogs()
