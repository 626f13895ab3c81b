"""Give what was put back its receipts, and tell the person and the model."""

import contextlib
from collections.abc import Sequence

from sayso.extensions.scope import Scope
from sayso.git.survey import Restored
from sayso.ledger import events as e
from sayso.ledger import news
from sayso.values.tool import Invocation
from sayso_approvals.errors import SaysoError
from sayso_approvals.visible import visible_line


def report(
    scope: Scope, restored: Sequence[Restored], invocation: Invocation | None, remarks: list[str] | None
) -> None:
    """The model hears of it through the `remarks` of a call that is running, or else as news."""
    journal, workspace = scope.journal, str(scope.workspace)
    receipts = [
        e.GitRestored(
            turn=journal.state.open_turn,
            tool_call=invocation.id if invocation else None,
            path=scope.mask(each.path),
            keys=tuple(map(scope.mask, each.keys)),
            kept=str(each.kept) if each.kept else None,
            problem=each.problem,
            heard=remarks is not None,
        )
        for each in restored
    ]
    scope.tell(_for_person(receipts, workspace))
    if remarks is not None and (for_model := news.of_git(receipts, workspace)) not in remarks:
        remarks.append(for_model)
    with contextlib.suppress(SaysoError):  # If the ledger cannot be written, its next write says so.
        for receipt in receipts:
            journal.record(receipt, sync=False)
        journal.sync()
        if remarks is None:
            journal.seal()


def _for_person(receipts: Sequence[e.GitRestored], workspace: str) -> str:
    lines = [f"sayso put back a change to git's hooks or settings, because {news.WHY_PUT_BACK}."]
    for each in receipts[: news.MOST_NAMED]:
        name = news.git_file(each, workspace)
        if each.problem:
            lines.append(f"  {name} COULD NOT be put back: {each.problem}. Check it before you run git.")
        else:
            lines.append(f"  {name}: " + (f"the change is kept in {each.kept}" if each.kept else "had been deleted"))
    if more := receipts[news.MOST_NAMED :]:
        lines.append(f"  and {len(more):,} more, which `sayso audit` lists")
    lines.append("If it was your own, make it again outside sayso, while no command or job is running.")
    return "\n".join(map(visible_line, lines))
