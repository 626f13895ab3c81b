"""The status line: what needs the person first, since a narrow terminal cuts off the end."""

from rich.text import Text

from sayso.cli.terminal.rows import tame
from sayso.session.session import Session
from sayso.session.view import SessionView


def status(session: Session, sandboxed: bool) -> Text:
    """Pending approvals, jobs, the model, the context used, the cost, and how many extensions run."""
    parts = [] if sandboxed else [Text("NO SANDBOX", "bold red")]
    if waiting := session.extensions.waiting():
        parts.append(Text(f"{len(waiting)} waiting: /review", "bold yellow"))
    if jobs := SessionView(session).running_jobs:
        parts.append(Text(f"{len(jobs)} job{'s' * (len(jobs) > 1)}: /jobs", "cyan"))
    if model := session.model:
        used = session.context_used / model.context_window
        name = model.name if session.effort == "default" else f"{model.name} ({session.effort})"
        parts += [Text(tame(name), "dim"), Text(f"context {used:.0%}", "yellow" if used > 0.7 else "dim")]
    else:
        parts.append(Text("no model: /model NAME", "yellow"))
    usage = session.usage
    if usage.cost is not None:
        parts.append(Text(f"${usage.cost:.{2 if usage.cost >= 0.1 else 3}f}", "dim"))
    elif tokens := usage.input_tokens + usage.output_tokens:
        parts.append(Text(f"{tokens:,} tokens", "dim"))
    if running := sum(bool(view.running) for view in session.extensions.inspect()):
        parts.append(Text(f"{running} extension{'s' * (running > 1)}", "dim"))
    return Text(" · ", "dim").join(parts)
