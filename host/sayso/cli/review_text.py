"""A review as plain text, for scripts and pipes. Every line that an author wrote stands behind a bar."""

from collections.abc import Iterable, Iterator

from sayso.session.extension_commands import ReviewAgain
from sayso_approvals.errors import SaysoError
from sayso_approvals.next_step import command
from sayso_approvals.review import Item, Review

NO_POWERS = "Nothing beyond the standard library and a private scratch folder"
AUTHORS = {
    "model": "written by the model",
    "person": "defined by you",
    "host": "from your library",
    "workspace": "from this workspace, where the model can write",
}


def review_text(review: Review, *, closing: str | None = None) -> str:
    """All of a review. It ends with `closing`, or else with the command for the next step."""
    powers = [f"{'NEW ' if power.new else ''}{power.text}" for power in review.powers] or [NO_POWERS]
    source = review.source.removesuffix("\n").split("\n")
    sections = {
        "Purpose": _quoted(review.purpose or "(none given)"),
        "It may": [f"- {power}" for power in (*powers, f"Use up to {review.limits}")],
        f"No longer, unlike {review.baseline}": [f"- {power}" for power in review.dropped],
        "Take care": [f"! {warning}" for warning in review.warnings],
        "Tools": _items(review.tools),
        "Prompts": _items(review.prompts),
        "Hooks": [f"{hook.heading}: {hook.text}" for hook in review.hooks],
        "Commands": _items(review.commands),
        "Checks that must pass before it starts": review.checks,
        "Source": [f"{number:>{len(str(len(source)))}} | {line}" for number, line in enumerate(source, 1)],
        f"Changes since {review.baseline}": _quoted(review.diff) if review.diff else [],
        "Sandbox": review.sandbox,
    }
    blocks = [f"{review.target} ({review.status}), {AUTHORS[review.author]}\nhash {review.target.hash}"]
    for title, lines in sections.items():
        if indented := [f"  {line}" for line in lines]:
            blocks.append("\n".join([title, *indented]))
    return "\n\n".join([*blocks, closing or next_step(review)])


def next_step(review: Review) -> str:
    """What the person would type next."""
    if review.unresolved:
        return f"Its packages must be looked up before it can be approved:\n  {command('resolve', review.target)}"
    if review.status in ("pending", "rejected", "revoked"):
        return f"To approve exactly this:\n  {review.approve_command}"
    return f"It is already approved, so there is no need for:\n  {review.approve_command}"


def with_review(error: SaysoError) -> SaysoError:
    """`error`, with the text of the review that it asks the person to read, if there is one."""
    if not isinstance(error, ReviewAgain):
        return error
    return SaysoError(error.code, error.message, f"{error.hint}\n\n{review_text(error.review)}")


def _quoted(text: str) -> list[str]:
    return [f"| {line}" for line in text.split("\n")]


def _items(items: Iterable[Item]) -> Iterator[str]:
    for item in items:
        yield item.heading
        yield from (f"  {line}" for line in _quoted(item.text) if item.text)
