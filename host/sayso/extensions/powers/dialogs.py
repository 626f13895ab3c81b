"""Talking to the person, and queueing a message for the model. These need no declaration."""

from typing import Annotated

from pydantic import Field

from sayso.extensions.power import Arguments, Asked, Method, Phase, Power
from sayso.values.updates import Notice
from sayso_approvals.errors import Code, SaysoError

MOST_FOLLOW_UPS = 8
_Short = Annotated[str, Field(max_length=2000)]


class _Choice(Arguments):
    title: _Short
    options: Annotated[list[_Short], Field(min_length=1, max_length=200)]


class _Question(Arguments):
    question: Annotated[str, Field(max_length=20_000)]


class _Text(Arguments):
    text: Annotated[str, Field(min_length=1, max_length=50_000)]


async def _select(asked: Asked, choice: _Choice) -> str | None:
    extension = asked.subject.target.extension
    return await asked.ask_person(choice.title, lambda person: person.select(extension, choice.title, choice.options))


async def _confirm(asked: Asked, confirm: _Question) -> bool:
    extension, question = asked.subject.target.extension, confirm.question
    return await asked.ask_person(question, lambda person: person.confirm(extension, question)) is True


async def _notify(asked: Asked, notice: _Text) -> None:
    asked.note(notice.text)
    asked.scope.emit(Notice(message=asked.scope.mask(notice.text), extension=asked.subject.target.extension))


async def _follow_up(asked: Asked, message: _Text) -> None:
    if len(asked.caller.follow_ups) == MOST_FOLLOW_UPS:  # Each one is a turn, which the person pays for.
        raise SaysoError(Code.LIMIT_EXCEEDED, f"one command may queue {MOST_FOLLOW_UPS} follow-ups at most")
    asked.note(message.text)
    asked.caller.follow_ups.append(message.text)


class _Dialogs(Power[None]):
    methods = (
        Method("notify", _Text, _notify),
        Method("select", _Choice, _select, (Phase.GUARD, Phase.COMMAND)),
        Method("confirm", _Question, _confirm, (Phase.GUARD, Phase.COMMAND)),
        Method("follow_up", _Text, _follow_up, (Phase.COMMAND,)),
    )


POWER = _Dialogs()
