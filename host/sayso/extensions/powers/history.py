"""`history`: questions about this workspace's sessions."""

from collections.abc import Iterable
from typing import Any

from pydantic import ConfigDict, StrictBool

from sayso.extensions.power import Arguments, Asked, Method, Power


class _Query(Arguments):
    model_config = ConfigDict(extra="allow")  # The history service checks them.


async def _answer(asked: Asked, query: _Query) -> Any:
    arguments = query.model_extra or {}
    asked.note(repr(arguments))
    return await asked.scope.history(asked.name.removeprefix("history."), arguments)


class _History(Power[bool]):
    key, shape, default, rank = "history", StrictBool, False, 50
    line = "history = true: ctx.history.search(text)"
    sees = "reads your sessions"
    methods = tuple(Method(f"history.{name}", _Query, _answer) for name in ("search", "window", "trace", "lineage"))

    def words(self, declared: bool, bound: list[str]) -> Iterable[str]:
        return ["Search and read every session of this workspace"]


POWER = _History()
