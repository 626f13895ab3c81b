"""Pick one of the workspace's sessions, from a list that narrows as the person types."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from rich.text import Text

from sayso.cli.terminal.questions import Answer, Question
from sayso.cli.terminal.rows import Rows, clip, tame
from sayso.cli.terminal.screen import Screen
from sayso.session.records import Records

_ROWS = 10


@dataclass
class _Picker(Question):
    rows: dict[str, str] = field(default_factory=dict)
    """What is shown of each session, and searched, by id."""
    _place: tuple[str, int] = ("", 0)
    """The search at which the person last moved the mark, and where to."""

    def _found(self, typed: str) -> tuple[Sequence[str], int]:
        words = typed.casefold().split()
        found = [id for id, row in self.rows.items() if all(word in f"{id} {row}".casefold() for word in words)]
        return found, self._place[1] if self._place[0] == typed else 0

    def move(self, typed: str, step: int) -> None:
        found, at = self._found(typed)
        self._place = typed, (at + step) % max(len(found), 1)

    def read(self, line: str) -> Answer | None:
        found, at = self._found(line)
        return Answer(found[at]) if found else None

    def menu(self, width: int, typed: str) -> Rows:
        found, at = self._found(typed)
        first = max(at - _ROWS + 1, 0)
        marks = {at: ("> ", "bold cyan")}
        rows = []
        for number, id in enumerate(found[first : first + _ROWS], first):
            mark, style = marks.get(number, ("  ", ""))
            rows.append(Text(mark + self.rows[id], style))
        rows.append(Text(f"  {len(found)} of {len(self.rows)} sessions", "dim"))
        return [clip(self.edge + row, width) for row in rows]

    @property
    def reminder(self) -> str:
        return "Type to search, Up and Down to choose, then Enter. Esc leaves."


async def pick_session(screen: Screen, records: Records, workspace: Path, current: str | None = None) -> str | None:
    """The id that the person picks, if there is any other than `current` and they pick one."""
    rows = {}
    for each in records.summaries(workspace):
        if each.id != current and not each.empty:
            updated = f"{datetime.fromisoformat(each.updated).astimezone():%Y-%m-%d %H:%M}"
            state = "(open elsewhere) " * records.is_live(each.id) + "(cannot be read) " * bool(each.problem)
            rows[each.id] = f"{updated}  {state}{tame(each.title) or each.id}"
    if not rows:
        screen.say("This folder has no earlier session. See all with: sayso sessions list")
        return None
    picker = _Picker("resume", (), edge=Text("│ ", "cyan"), foot=Text("╰─ ", "cyan"), decides=False, rows=rows)
    answer = await screen.ask([Text("╭─ The sessions of this folder, the latest first", "cyan")], picker)
    return answer.word if answer else None
