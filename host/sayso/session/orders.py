"""An `/extension` command on its way from another process, and the answer on its way back."""

from typing import Any

from pydantic import ValidationError

from sayso.disk.home import Home
from sayso.extensions.shown import Shown, ShownReviews
from sayso.session.controls import Controls
from sayso.session.extension_commands import find
from sayso.session.grammar import Outcome
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.next_step import for_shell
from sayso_approvals.record import Value
from sayso_approvals.revision import Target


class Answer(Value):
    """What came of an order. It has a `code` if it failed."""

    message: str
    data: Any = None
    code: Code | None = None
    hint: str = ""
    quote: str = ""

    def outcome(self) -> Outcome:
        """Return or raise what the command did."""
        if self.code:
            raise SaysoError(self.code, self.message, self.hint, self.quote)
        return Outcome(self.message, self.data)


class Order(Value):
    """A command from another process. `shown` is what that process's reviews showed."""

    name: str
    words: tuple[str, ...]
    shown: tuple[tuple[Target, Shown], ...] = ()

    async def carry_out(self, controls: Controls, home: Home) -> Answer:
        """Run it for the person who sent it."""
        try:
            with for_shell(controls.session):
                outcome = await find(self.name).run(
                    controls.from_elsewhere(ShownReviews(home, self.shown, shell=True)), self.words
                )
        except SaysoError as error:
            return Answer(message=error.message, code=error.code, hint=error.hint, quote=error.quote)
        return Answer(message=outcome.message, data=outcome.data)


async def receive(controls: Controls, home: Home, body: str) -> str:
    """Carry out an order that arrived as JSON, and return its answer in the same form."""
    try:
        order = Order.model_validate_json(body)
    except ValidationError:
        return other_version().model_dump_json()
    return (await order.carry_out(controls, home)).model_dump_json()


def other_version() -> Answer:
    """The answer when the two processes do not understand each other."""
    return Answer(message="the session runs another version of sayso", code=Code.USAGE, hint="Start it again.")
