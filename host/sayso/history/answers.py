"""What history answers with."""

from sayso.values.messages import Role, Surface, Usage
from sayso_approvals.record import Value


class Cited(Value):
    """Which event this is, and whether the model of its session still sees it."""

    citation: str
    session: str
    seq: int
    time: str
    type: str
    role: Role
    surface: Surface
    turn: int | None = None
    extension: str | None = None


class Excerpt(Cited):
    """An event in words. If `text` stops short of its end, a window's `offset` can go on at `continues`."""

    text: str
    continues: int | None = None


class Hit(Cited):
    """An event that matches, with the text around the match. `marks` are the matching ranges of `snippet`."""

    snippet: str
    marks: tuple[tuple[int, int], ...]


class Damaged(Value):
    """A ledger that could not be read to its end, or that is not as it was sealed."""

    session: str
    problem: str


class Hits(Value):
    """One page of `total` hits. There is a `cursor` if more follow."""

    hits: tuple[Hit, ...]
    total: int
    cursor: str | None
    damaged: tuple[Damaged, ...]
    complete: bool
    """Whether this is the last page, and every ledger was intact."""


class Surroundings(Value):
    """The cited event among its neighbours, in order."""

    citation: str
    events: tuple[Excerpt, ...]
    problem: str | None = None


class Link(Excerpt):
    """An event that is the `relation` of the traced one, or of the one at `via`."""

    relation: str
    via: str | None = None


class Links(Value):
    """An event with its links. Of a long run only both ends are given, and `omitted` counts the rest by relation."""

    event: Excerpt
    links: tuple[Link, ...]
    omitted: dict[str, int]
    problem: str | None = None


class Relative(Value):
    """A session in a family of forks. It is `missing` if its ledger is gone, or belongs to another workspace."""

    id: str
    title: str = ""
    created: str | None = None
    parent: str | None = None
    forked_at: str | None = None
    missing: bool = False
    problem: str | None = None


class Family(Value):
    """A session, its ancestors from the nearest back, and its descendants with each parent before its children."""

    session: Relative
    ancestors: tuple[Relative, ...]
    descendants: tuple[Relative, ...]
    omitted: int = 0


class Overview(Value):
    """A whole session in figures."""

    id: str
    workspace: str | None
    title: str
    events: int
    turns: int
    usage: Usage
    problem: str | None
