"""The entries of a timeline as flat rows, and the filter that chooses among them."""

from dataclasses import dataclass, replace
from typing import NamedTuple

DENIED = "extension/denied"
"""As a filter, this type stands for every denial: by the lifecycle, a block, a rule, a guard or the person."""


class Row(NamedTuple):
    """An entry as it is filtered, indexed and printed. Its details are further lines of `text`."""

    session: str
    seq: int
    time: str
    type: str
    actor: str
    extension: str | None
    hash: str | None
    denial: bool
    call: bool
    host: str | None
    program: str | None
    text: str
    json: str


@dataclass(frozen=True)
class Filter:
    """Which rows are wanted. `hash` may be the beginning of one, and the times are spelled as in a ledger."""

    extension: str | None = None
    hash: str | None = None
    types: frozenset[str] = frozenset()
    since: str | None = None
    until: str | None = None
    calls: bool = False
    """Whether to add the shell's commands and the changes to files."""

    def admits(self, row: Row) -> bool:
        """Whether the row passes every part."""
        typed = row.type in self.types or (row.denial and DENIED in self.types)
        return (
            (typed if self.types else self.calls or not row.call)
            and self.extension in (None, row.extension)
            and (row.hash or "").startswith(self.hash or "")
            and (self.since or row.time) <= row.time <= (self.until or row.time)
        )

    def parts(self) -> dict[str, "Filter"]:
        """Each part that is set, by its name, as a filter of its own."""
        given = {name: value for name, value in vars(self).items() if value not in (None, frozenset())}
        return {name: replace(Filter(calls=self.calls), **{name: given[name]}) for name in given if name != "calls"}
