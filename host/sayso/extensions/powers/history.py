"""`history`: questions about this workspace's sessions."""

from collections.abc import Iterable
from typing import Any

from pydantic import ConfigDict, StrictBool

from sayso.extensions.power import Arguments, Asked, Method, Power

_EXAMPLE = '''\
# /// script
# [tool.sayso]
# history = true
# ///
"""Look back."""

from sayso_worker import Context, tool


@tool
def asked_before(ctx: Context, text: str) -> list[str]:
    """Find what the person has said about something."""
    return [hit["snippet"] for hit in ctx.history.search(text, role="user", limit=5)["hits"]]
'''


class _Query(Arguments):
    model_config = ConfigDict(extra="allow")  # The history service checks them.


async def _answer(asked: Asked, query: _Query) -> Any:
    arguments = query.model_extra or {}
    asked.note(repr(arguments))
    return await asked.scope.history(asked.name.removeprefix("history."), arguments)


class _History(Power[bool]):
    key, shape, default, rank = "history", StrictBool, False, 50
    line = "history = true: ctx.history.search(text)"
    guide = (
        "ctx.history has search(text, role=, limit=), window(citation), trace(citation) and lineage(). They take the "
        "arguments of your session_* tools, and give dicts: search has hits (citation, snippet) and a cursor, and "
        "window has events (citation, type, role, text). To read this session from its start, take id = "
        'lineage()["session"]["id"], and page on from window(f"{id}:0", after=50). Each use adds an event to it, so '
        "stop at the time at which you began."
    )
    example = _EXAMPLE
    sees = "reads your sessions"
    methods = tuple(Method(f"history.{name}", _Query, _answer) for name in ("search", "window", "trace", "lineage"))

    def words(self, declared: bool, bound: list[str]) -> Iterable[str]:
        return ["Search and read every session of this workspace"]


POWER = _History()
