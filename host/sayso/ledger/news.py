"""What the model is still to hear of the host's doings outside its calls: jobs that ended, undos, git's files.

News follows from the events themselves, so no crash can come between a deed and the word of it. The next briefing
carries it: at the start of a turn, or between two steps.
"""

import os
from collections.abc import Sequence

from sayso.ledger import events as e
from sayso.ledger.jobs import JobLog
from sayso.ledger.steps import describe
from sayso_approvals.record import Event
from sayso_approvals.visible import visible_line

MOST_NAMED = 8
WHY_PUT_BACK = "git would obey that outside the sandbox"


def briefing(news: Sequence[Event], jobs: JobLog, workspace: str) -> str:
    """These events in words for the model."""
    lines = []
    if ended := [each for each in news if isinstance(each, e.JobEnded) and each.job in jobs.started]:
        lines += ["[sayso] These background jobs have ended:"]
        lines += [f"- {jobs.name(each.job)}: {each.detail}" for each in ended]
    if undos := [each for each in news if isinstance(each, e.Undone | e.Redone)]:
        lines += [*map(_of_undo, undos), "Read those files again before you rely on them."]
    if restored := [each for each in news if isinstance(each, e.GitRestored)]:
        lines += [f"[sayso] {of_git(restored, workspace)}"]
    return "\n".join(lines)


def of_git(restored: Sequence[e.GitRestored], workspace: str) -> str:
    """What was put back, in words for the model."""
    names = list(dict.fromkeys(git_file(each, workspace) for each in restored))
    more = [f"{len(names) - MOST_NAMED:,} more"] * (len(names) > MOST_NAMED)
    return (
        f"These were put back as they were, because {WHY_PUT_BACK}: {'; '.join(names[:MOST_NAMED] + more)}. Only the "
        "person can change git's hooks, or any but its harmless settings. Do not try another way: tell them what to "
        "run."
    )


def git_file(restored: e.GitRestored, workspace: str) -> str:
    """The file that was put back, with its settings, on one line."""
    keys = ", ".join(key[:80] for key in restored.keys[:MOST_NAMED])
    name = os.path.relpath(restored.path, workspace)[-300:] + f" ({keys})" * bool(keys)
    return visible_line(name)


def _of_undo(event: e.Undone | e.Redone) -> str:
    verb = "undid" if isinstance(event, e.Undone) else "redid"
    more = f" and {event.files - len(event.paths)} more" * (event.files > len(event.paths))
    what = f"{'some of ' * (not event.finished)}the changes to files of {describe(event.step)}"
    return f"[sayso] The person {verb} {what}: {', '.join(event.paths)}{more}."
