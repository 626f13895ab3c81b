"""Give what was put back its receipts, and tell the person and the model."""

import contextlib
import os
from collections.abc import Sequence

from sayso.extensions.scope import Scope
from sayso.git.survey import Restored
from sayso.ledger import events as e
from sayso.values.tool import Invocation
from sayso_approvals.errors import SaysoError
from sayso_approvals.visible import visible

_MOST_NAMED = 8
_WHY = "git would obey that outside the sandbox"


def report(
    scope: Scope, restored: Sequence[Restored], invocation: Invocation | None, remarks: list[str] | None
) -> None:
    """The model hears of it through the `remarks` of a call that is running, or else with its next turn."""
    journal, shown = scope.journal, restored[:_MOST_NAMED]
    more = [f"{len(restored) - len(shown):,} more, which `sayso audit` lists"] * (len(restored) > len(shown))
    names = "; ".join([*(_name(scope, each) for each in shown), *more])
    for_model = (
        f"These were put back as they were, because {_WHY}: {names}. Only the person can change git's hooks, or any "
        "but its harmless settings. Do not try another way: tell them what to run."
    )
    lines = [f"sayso put back a change to git's hooks or settings, because {_WHY}."]
    for each in shown:
        if each.problem:
            lines.append(f"  {_name(scope, each)} COULD NOT be put back: {each.problem}. Check it before you run git.")
        else:
            lines.append(
                f"  {_name(scope, each)}: "
                + (f"the change is kept in {each.kept}" if each.kept else "had been deleted")
            )
    lines += [f"  and {each}" for each in more]
    lines.append("If it was your own, make it again while no command or job is running.")
    scope.tell("\n".join(map(_one_line, lines)))
    if remarks is not None and for_model not in remarks:
        remarks.append(for_model)
    with contextlib.suppress(SaysoError):  # If the ledger cannot be written, its next write says so.
        for each in restored:
            receipt = e.GitRestored(
                turn=journal.state.open_turn,
                tool_call=invocation.id if invocation else None,
                path=scope.mask(each.path),
                keys=tuple(map(scope.mask, each.keys)),
                kept=str(each.kept) if each.kept else None,
                problem=each.problem,
            )
            journal.record(receipt, sync=False)
        if remarks is None:
            journal.record(e.News(text=scope.mask(f"[sayso] {for_model}")), sync=False)
        journal.sync()
        if invocation is None:
            journal.seal()


def _name(scope: Scope, restored: Restored) -> str:
    keys = ", ".join(key[:80] for key in restored.keys[:_MOST_NAMED])
    return _one_line(os.path.relpath(restored.path, scope.workspace)[-300:] + f" ({keys})" * bool(keys))


def _one_line(text: str) -> str:
    return visible(text).replace("\n", "<U+000A>")
