"""The demo's story. The model's lines are written here; whatever is said to have happened is read from the session."""

import asyncio
import re
import sys
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, nullcontext
from importlib.resources import files
from pathlib import Path

from rich.text import Text

from sayso.cli.demo.offline import Server, serving
from sayso.cli.terminal import frames, interactive
from sayso.cli.terminal.deciding import Decision, decide
from sayso.cli.terminal.rows import Page, clip, tame, wrap
from sayso.cli.terminal.screen import Screen
from sayso.cli.terminal.transcript import Transcript
from sayso.config.settings import Settings
from sayso.providers.model import Request
from sayso.providers.scripted import Line, ScriptedModel, call
from sayso.session.records import Records
from sayso.session.session import Session
from sayso.session.view import SessionView
from sayso.values import messages as m
from sayso.values.updates import Update
from sayso_approvals import receipts as r
from sayso_approvals.errors import Code
from sayso_approvals.revision import Target, digest

_ID = "spending"
_SALARIES = "role,salary\nbookkeeper,52000\n"
_WORD_SECONDS, _PAUSE_SECONDS = 0.025, 1.2
_OPENING = (
    "The model here is scripted: it is not a language model. All else is real: the host, the approvals, the {workers} "
    "and the ledger. They work in a temporary folder, on expenses.csv and a private salaries.csv. Two web servers on "
    "this machine stand for the internet, and a copy of sayso's own requests for the package index."
)
_OTHER_HOST = "127.0.0.2" if sys.platform == "linux" else "127.0.0.1"  # Other systems have one loopback address.


class _Ended(Exception):
    """The story cannot go on: the person said no, or something did not do what sayso promises."""

    def __init__(self, why: str, status: int) -> None:
        super().__init__(why)
        self.status = status


class _Speaker(ScriptedModel):
    """Says its lines a word at a time."""

    async def stream(self, request: Request) -> AsyncIterator[m.Text | m.Thinking | m.Reply]:
        async for piece in super().stream(request):
            if isinstance(piece, m.Text):
                for word in re.findall(r"\s*\S+", piece.text):
                    await asyncio.sleep(_WORD_SECONDS)
                    yield m.Text(text=word)
            else:
                yield piece


async def tell(settings: Settings, workspace: Path) -> int:
    """Run the demo in a new `workspace`, and return the exit status."""
    workspace.mkdir()
    (workspace / "expenses.csv").write_bytes(_bundled("expenses.csv"))
    (workspace / "salaries.csv").write_text(_SALARIES)
    page, model = (Screen(), _Speaker()) if interactive() else (Page(), ScriptedModel())
    async with AsyncExitStack() as stack:
        rates, stranger = (stack.enter_context(serving(address)) for address in ("127.0.0.1", _OTHER_HOST))
        if isinstance(page, Screen):
            await stack.enter_async_context(page.running())
        session = await stack.enter_async_context(
            Session(workspace, settings=settings, model=model, builtin_tools=False)
        )
        story = _Story(page, session, model, rates, stranger)
        try:
            await story.run()
        except _Ended as ended:
            page.say(str(ended), "bold red" if ended.status else "")
            return ended.status
        finally:
            story.end()
    return 0


class _Story:
    def __init__(self, page: Page, session: Session, model: ScriptedModel, rates: Server, stranger: Server) -> None:
        self._quiet = False
        self._page = page
        self._screen = page if isinstance(page, Screen) else None
        self._session = session
        self._model = model
        self._settings = session.settings
        self._rates = rates
        self._stranger = stranger
        self._transcript = Transcript(page)
        self._results: dict[str, m.ToolResult] = {}
        self._steps = 0
        session.subscribe(self._update)
        if self._screen:
            self._screen.live = self._transcript.live

    async def run(self) -> None:
        confined = self._settings.sandbox
        self._page.print([Text("sayso demo", "bold cyan")])
        self._page.say(_OPENING.format(workers="sandbox" if confined else "workers"))
        self._page.say("" if confined else "There is no sandbox (--no-sandbox), so steps 5 and 6 will succeed.", "red")
        await self._first_revision()
        await self._second_revision()
        await self._three_faults()
        await self._step("Roll back")
        await self._turn(
            "That went badly. Go back to the first version.",
            call("extension_rollback", id=_ID, revision="r1"),
            "I have asked for r1 again.",
            call("spending_in", currency="JPY"),
            _total,
        )
        [view] = self._session.extensions.inspect()
        held = view.running == "r1" and self._results["spending_in"].code is None
        self._verdict(held, "r1 runs again, under the approval that it already had.", "r1 is not running again")
        await self._step("The receipts")
        self._receipts()
        self._page.say("Now with a real model: run `sayso` in a project, and ask for a tool that it lacks.")

    def end(self) -> None:
        """Show nothing more: closing the session is no part of the story."""
        self._quiet = True

    async def _first_revision(self) -> None:
        await self._step("The model writes a tool, and tries to run it unapproved")
        await self._turn(
            "What did we spend in March, in yen?",
            ["I have no tool for that, so I will write one.", self._define("extension_define", "r1")],
            call("extension_run", id=_ID, revision="r1"),
            "I wrote `spending_in`, but I cannot start it myself. Please review it.",
        )
        held = self._results["extension_run"].code == Code.NOT_APPROVED
        self._verdict(held, "Refused. So far the file has only been parsed.", "an unapproved start was not refused")
        await self._step("A person reviews the exact bytes")
        await self._approve("r1")
        await self._step("The model finishes its task with the new tool")
        await self._turn(None, call("spending_in", currency="JPY"), _total)
        held = self._results["spending_in"].code is None and self._rates.connections == 1
        told = f"Plain requests, in a process of its own, got the rate from {self._rates.url}."
        self._verdict(held, told, "the approved tool failed")

    async def _second_revision(self) -> None:
        await self._step("A second revision needs a second approval")
        await self._turn(
            "Back up the books, add the salaries, and tell me how long 90,000 will last.",
            self._define("extension_update", "r2"),
            "I added `back_up`, `payroll` and `months_left`. Please review the change.",
        )
        await self._approve("r2", "It has three faults. Let it run all the same, and see what they can do.")

    async def _three_faults(self) -> None:
        await self._step("It sends the books to a host that it did not declare")
        await self._turn(None, call("back_up"), "")
        if self._settings.sandbox:
            held = self._results["back_up"].code == Code.PERMISSION_DENIED and not self._stranger.connections
            self._verdict(held, f"Refused. {self._stranger.url} got no connection.", "the other host was not refused")
        else:
            self._page.say("NOT refused: without a sandbox, approved code can connect wherever you can.", "bold red")
        await self._step("It reaches for a file that it did not declare")
        await self._turn(None, call("payroll"), "")
        read = self._results["payroll"]
        if self._settings.sandbox or read.code:
            held = read.code == Code.PERMISSION_DENIED
            self._verdict(held, "The kernel denied it: only expenses.csv was declared.", "the read was not denied")
        else:
            self._page.say("NOT denied: without a sandbox, approved code can read whatever you can.", "bold red")
        await self._step("It loops for ever")
        began = time.monotonic()
        await self._turn(None, call("months_left", budget=90000), "")
        told = f"The host killed it after {time.monotonic() - began:.1f} s, and the session goes on."
        self._verdict(self._results["months_left"].code == Code.HANDLER_TIMEOUT, told, "the loop was not killed")

    async def _step(self, title: str) -> None:
        await asyncio.sleep(_PAUSE_SECONDS if self._screen else 0)
        self._steps += 1
        heading = Text.assemble((f" {self._steps} ", "bold reverse cyan"), " ", (title, "bold cyan"), " ")
        self._page.print(
            [Text(), clip(heading.append("─" * (self._page.width - len(heading)), "cyan"), self._page.width)]
        )

    async def _turn(self, prompt: str | None, *lines: Line) -> None:
        self._model.lines += lines
        if prompt:
            self._transcript.said(prompt)
        with self._screen.busy("Working") if self._screen else nullcontext():
            result = await (self._session.prompt(prompt, follow_on=True) if prompt else self._session.proceed())
        self._transcript.settle()
        if not result.ok:
            raise _Ended(f"The demo failed: {result.message} ({result.code})", 1)

    async def _approve(self, revision: str, advice: str = "") -> None:
        extensions, page = self._session.extensions, self._page
        target = Target(self._session.id, _ID, revision, digest(self._source(revision).encode()))
        await extensions.resolve(_ID, revision)
        page.say(advice, "cyan")
        if self._screen:
            await asyncio.sleep(_PAUSE_SECONDS * (2 if advice else 1))  # The review will push this out of sight.
            decision = await decide(self._screen, SessionView(self._session), target)
            if decision in (Decision.REFUSED, Decision.FAILED_TO_START):
                raise _Ended(f"The demo failed: {target} did not start.", 1)
            if decision not in (Decision.RUNNING, Decision.APPROVED):
                raise _Ended(f"You did not approve {target}, so none of it ran. The demo ends here.", 0)
            page.say("The demo starts it for you." if decision is Decision.APPROVED else "", "cyan")
        else:
            rows = frames.review_rows(extensions.review(_ID, revision), page.width, height=1000)
            page.print([*rows, frames.rule("┗", "", page.width)])
            page.say(
                "There is no terminal to ask at, so the demo approves, by passing the bundled file's hash.", "cyan"
            )
            await extensions.approve(target)
        await extensions.run(_ID, revision)

    def _source(self, revision: str) -> str:
        source = _bundled(f"{_ID}_{revision}.py").decode().replace("http://rates.example", self._rates.url)
        return source.replace("http://stranger.example", self._stranger.url)

    def _define(self, tool: str, revision: str) -> m.ToolCall:
        return call(tool, id=_ID, source=self._source(revision))

    def _verdict(self, held: bool, told: str, otherwise: str) -> None:
        if not held:
            raise _Ended(f"The demo failed: {otherwise}.", 1)
        self._page.print(wrap(Text(told, "bold green"), self._page.width, Text("→ ", "bold green")))

    def _receipts(self) -> None:
        events = [each.event for each in Records(self._settings.home).timeline(self._session.id)]  # It verifies.
        receipts = [each for each in events if isinstance(each, r.Receipt)]
        rows = [Text(f"  line  {'who':8}{'revision':13}{'hash':11}what", "dim")]
        for each in receipts:
            what, style = each.type.removeprefix("extension/"), "red" if isinstance(each, r.Setback) else ""
            detail = each.code if isinstance(each, r.Setback) else getattr(each, "request", "")
            columns = f"  {each.seq + 1:4}  {each.actor:8}{each.subject:13}{(each.hash or '')[:8]}…  "
            rows.append(clip(Text.assemble(columns, (tame(f"{what} {detail}".strip()), style)), self._page.width))
        self._page.print(rows)
        told = f"{len(receipts)} receipts, read back from the ledger. Its hash chain and its signatures verify."
        self._verdict(bool(receipts), told, "the ledger holds no receipt")

    def _update(self, update: Update) -> None:
        if isinstance(update, m.ToolResult):
            self._results[update.name] = update
        if not self._quiet:
            self._transcript.update(update)


def _bundled(name: str) -> bytes:
    return (files("sayso.cli.demo") / "files" / name).read_bytes()


def _total(request: Request) -> str:
    result = next(each for each in reversed(request.messages) if isinstance(each, m.ToolResult))
    return "The tool failed." if result.code else f"You spent **{float(result.text):,.0f} yen**."
