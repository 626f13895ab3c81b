"""Put the questions of policy and of extensions to the person. Each kind has its own look and its own words."""

import json
from collections.abc import Sequence

from rich.text import Text

from sayso.cli.terminal import frames
from sayso.cli.terminal.questions import Answer, Choice, Question
from sayso.cli.terminal.rows import EDGE, Rows, behind, clip, exact, fold, wrap
from sayso.cli.terminal.screen import Screen
from sayso.values.messages import ToolCall
from sayso.values.tool import CODING_TOOLS, SHELL

_PERMISSION = (
    Choice("once", "Allow this call."),
    Choice("session", "Allow it, and calls like it until this session closes."),
    Choice("always", "Give every command in this workspace that, from now on. It is saved in config.toml."),
    Choice("deny", "Refuse it. The model is told, with your reason if you give one.", "[WHY]", also=("no", "n")),
)
_FRAME_ROWS = 8
_LIGHT_EDGE, _LIGHT_FOOT = Text("│ ", "magenta"), Text("╰─ ", "magenta")


class AtTerminal:
    """The person at a screen. Dismissing a question refuses it, and stops whatever asked."""

    def __init__(self, screen: Screen) -> None:
        self._screen = screen

    async def allow(self, call: ToolCall, what: str, *, once_only: bool) -> str:
        """Show the whole call, and ask whether it may go ahead."""
        return await self._permit(call, what, ["always", *["session"] * once_only])

    async def allow_or_save(self, call: ToolCall, what: str) -> str:
        """The same, where the answer can be saved."""
        return await self._permit(call, what, [])

    async def _permit(self, call: ToolCall, what: str, without: Sequence[str]) -> str:
        width = self._screen.width
        space, arguments = width - EDGE.cell_len, list[Text]()
        for name, value in call.arguments.items():
            arguments += wrap(Text(exact(json.dumps(name, ensure_ascii=False)[1:-1]), "bold"), space)
            for line in exact(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)).split("\n"):
                arguments += fold(Text(line), space, Text("│ ", "dim"), Text("↪ ", "bold"))
        asked = wrap(Text(exact(f"May {_who(call)} {what}?").replace("\n", "<U+000A>"), "bold"), space)
        if len(arguments) + len(asked) + _FRAME_ROWS > self._screen.height:
            asked += wrap(Text(f"The call takes {len(arguments)} rows. Scroll up to read all of it.", "yellow"), space)
        frame = [frames.top("PERMISSION", call.name, width), *frames.inside(arguments, asked)]
        choices = [each for each in _PERMISSION if each.word not in without]
        answer = await self._answer(frame, Question(exact(call.name), choices)) or Answer("deny")
        return answer.word if answer.word != "deny" else f"denied: {answer.text}".removesuffix(": ")

    async def select(self, extension: str, title: str, options: Sequence[str]) -> str | None:
        """Have one of an extension's options picked by its number."""
        numbered = {str(number): option for number, option in enumerate(options, 1)}
        rows = self._prose(title)
        for number, option in numbered.items():
            rows += self._prose(" ".join(option.split()), Text(f"{number:>3}  ", "bold"))
        return numbered.get(await self._dialog(extension, rows, [*numbered, "none"]) or "")

    async def confirm(self, extension: str, question: str) -> bool:
        """Have an extension's question answered with yes or no."""
        return await self._dialog(extension, self._prose(question), ["yes", "no"]) == "yes"

    async def ask(self, extension: str, question: str) -> str | None:
        """Have an extension's question answered with a line of text."""
        return await self._dialog(extension, self._prose(question), []) or None

    def _prose(self, text: str, margin: Text | str = "") -> Rows:
        return wrap(Text(exact(text)), self._screen.width - _LIGHT_EDGE.cell_len, margin)

    async def _dialog(self, extension: str, rows: Rows, words: Sequence[str]) -> str | None:
        title = Text.assemble(("╭─ ", "magenta"), (f"The extension {extension} asks", "bold magenta"))
        footing = wrap(
            Text("These are its words, not sayso's. No answer approves anything.", "dim"), self._screen.width - 2
        )
        frame = [clip(title, self._screen.width), *behind(rows + footing, _LIGHT_EDGE, _LIGHT_EDGE)]
        question = Question(f"to {extension}", [*map(Choice, words)], edge=_LIGHT_EDGE, foot=_LIGHT_FOOT)
        answer = await self._answer(frame, question)
        return (answer.word or answer.text) if answer else None

    async def _answer(self, frame: Rows, question: Question) -> Answer | None:
        if (answer := await self._screen.ask(frame, question)) is None:
            self._screen.stop_activity()
        return answer


def _who(call: ToolCall) -> str:
    if call.name.startswith("ctx."):
        return f"the extension {call.arguments['extension']}"
    if call.name in CODING_TOOLS:
        return "this command" if call.name == SHELL else "sayso" if call.id.startswith("direct_") else "the model"
    return f"the tool {call.name}"
