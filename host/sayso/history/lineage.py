"""The family of a session. Headers say all there is to know about it, so it needs no index."""

from sayso.history.answers import Family, Relative
from sayso.history.indexing import header_of
from sayso.history.queries import Citation
from sayso.history.snapshot import no_session
from sayso.ledger import listing
from sayso.ledger.store import Store


def lineage(store: Store, workspace: str | None, session: str, most: int) -> Family:
    """Up to `most` ancestors, and as many descendants."""
    headers = {each: header_of(store, each) for each in store.ids()}
    headers = {name: it for name, it in headers.items() if not it or workspace in (None, it.workspace)}
    if session not in headers:
        raise no_session(session)
    parents = {name: header.parent for name, header in headers.items() if header and header.parent}
    children: dict[str, list[str]] = {}
    for name in sorted(parents, key=lambda name: getattr(headers[name], "time", "")):
        children.setdefault(parents[name].session, []).append(name)

    ancestors, seen, name = [], {session}, session
    while name in parents and (name := parents[name].session) not in seen:  # Only forged headers make a ring.
        ancestors.append(name)
        seen.add(name)
    descendants, waiting = [], children.get(session, [])[::-1]
    while waiting:
        if (name := waiting.pop()) not in seen:
            descendants.append(name)
            waiting += children.get(name, [])[::-1]

    def relative(name: str) -> Relative:
        if name not in headers:
            return Relative(id=name[:64], missing=True)
        summary, parent = listing.summary(store, name), parents.get(name)
        if not headers[name]:
            return Relative(id=name, problem=summary.problem or "line 1: it is the ledger of another session")
        return Relative(
            id=name,
            title=summary.title,
            created=summary.created,
            parent=summary.parent,
            forked_at=str(Citation(parent.session, parent.seq)) if parent else None,
            problem=summary.problem,
        )

    return Family(
        session=relative(session),
        ancestors=tuple(map(relative, ancestors[:most])),
        descendants=tuple(map(relative, descendants[:most])),
        omitted=len(ancestors[most:]) + len(descendants[most:]),
    )
