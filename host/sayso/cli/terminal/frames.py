"""Draw sayso's own frame, and in it the review. A frame is left open at its foot, where a question closes it."""

from collections.abc import Iterable, Sequence

from rich.text import Text

from sayso.cli.review_text import AUTHORS, NO_POWERS
from sayso.cli.terminal import code
from sayso.cli.terminal.rows import ACCENT, EDGE, Rows, behind, clip, exact, wrap
from sayso_approvals.review import Item, Review

_LABEL = 11
_QUOTE = Text("│ ", "dim")


def rule(corner: str, title: Text | str, width: int) -> Text:
    """The frame's top, a division of it, or its foot."""
    row = Text.assemble((f"{corner}━", ACCENT), *((" ", title, " ") if title else ()))
    return clip(row.append("━" * (width - row.cell_len), ACCENT), width)


def top(kind: str, subject: str, width: int) -> Text:
    """The first row of a frame."""
    return rule("┏", Text.assemble((kind, f"bold {ACCENT}"), " ", (exact(subject), "bold")), width)


def inside(*sections: Rows) -> Rows:
    """Sections behind the frame's edge, with a blank row after each."""
    return behind((row for section in sections if section for row in (*section, Text())), EDGE, EDGE)


def labelled(label: str, rows: Rows, style: str = "bold") -> Rows:
    """A section, with its name in the margin."""
    return behind(rows, Text(f"{label:{_LABEL}}", style))


def room(width: int) -> int:
    """The columns that are left for a labelled section."""
    return width - EDGE.cell_len - _LABEL


def quoted(text: str, width: int) -> Rows:
    """An author's words, behind a bar that tells them from sayso's."""
    return wrap(code.flagged(Text(exact(text))), width, _QUOTE, _QUOTE)


def review_rows(review: Review, width: int, height: int, *, whole: bool = False) -> Rows:
    """All of a review. Where there is a diff, the source is shown only if it is to be `whole`."""
    space = room(width)
    standing = [review.status, AUTHORS[review.author], *([f"compared with {review.baseline}"] * bool(review.baseline))]
    rows = [top("REVIEW", str(review.target), width)]
    rows += inside(
        wrap(Text(" · ".join(standing), "dim"), width - EDGE.cell_len),
        labelled("Purpose", quoted(review.purpose or "(none given)", space)),
        *_stakes(review, space),
        labelled("No longer", _bullets(review.dropped, space, "- ", "dim")),
        labelled("Tools", _items(review.tools, space)),
        labelled("Prompts", _items(review.prompts, space)),
        labelled("Hooks", _bullets((f"{hook.heading}: {hook.text}" for hook in review.hooks), space)),
        labelled("Commands", _items(review.commands, space)),
        labelled("Checks", _bullets((f"{check} must pass before it starts" for check in review.checks), space)),
    )
    if whole or not review.diff:
        rows += _source(review, width)
    if review.diff:
        rows += [rule("┣", Text(f"Changes since {review.baseline}", "bold"), width)]
        rows += behind(code.changes(exact(review.diff), width - EDGE.cell_len), EDGE, EDGE)
    return rows + _summing_up(review, width, again=len(rows) + 16 > height)


def source_rows(review: Review, width: int) -> Rows:
    """The whole source, for someone who has seen only the changes."""
    return [top("SOURCE", str(review.target), width), *_source(review, width)[1:], *_summing_up(review, width, True)]


def brief(review: Review, width: int) -> Rows:
    """A revision that the person has approved before, in a few rows."""
    space, purpose = room(width), review.purpose.partition("\n")[0]
    heading = [Text(str(review.target), "bold cyan"), *labelled("Purpose", quoted(purpose, space))]
    return inside([*heading, *(row for rows in _stakes(review, space) for row in rows), *_hash(review, width)])


def _source(review: Review, width: int) -> Rows:
    listing = code.listing(exact(review.source), width - EDGE.cell_len)
    return [rule("┣", Text("Source", "bold"), width), *behind(listing, EDGE, EDGE)]


def _summing_up(review: Review, width: int, again: bool) -> Rows:
    """What stays in sight beside the question. If the permissions have scrolled away, they are said `again`."""
    space = room(width)
    enforced = exact(" ".join(review.sandbox))
    sandbox = labelled("Sandbox", wrap(Text(enforced, "red" if "no sandbox" in enforced.lower() else "dim"), space))
    return [rule("┣", "", width), *inside(sandbox, *(_stakes(review, space) if again else ()), _hash(review, width))]


def _stakes(review: Review, space: int) -> list[Rows]:
    powers: Rows = []
    for power in review.powers:
        badge = Text.assemble(("NEW", "bold reverse red"), " ") if power.new else Text()
        powers += wrap(badge.append(exact(power.text), "bold" if power.new else ""), space, "• ")
    powers = powers or _bullets([NO_POWERS], space, style="green")
    limits = _bullets([f"Use up to {review.limits}"], space)
    warnings = _bullets(review.warnings, space, "! ", "red")
    return [labelled("It may", powers + limits), labelled("Take care", warnings, "bold red")]


def _hash(review: Review, width: int) -> Rows:
    """The hash is never broken up, so that it can be copied."""
    hash = Text(review.target.hash, "cyan")
    return labelled("Hash", [hash]) if len(hash) <= room(width) else [Text("Hash", "bold"), hash]


def _bullets(texts: Iterable[str], space: int, mark: str = "• ", style: str = "") -> Rows:
    return [row for text in texts for row in wrap(Text(exact(text), style), space, Text(mark, style))]


def _items(items: Sequence[Item], space: int) -> Rows:
    rows: Rows = []
    for item in items:
        heading = Text(exact(item.heading), "cyan")
        heading.stylize("bold", 0, len(heading.plain.partition("(")[0]))
        rows += wrap(heading, space) + (quoted(item.text, space) if item.text else [])
    return rows
