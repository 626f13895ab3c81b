"""How a session opens: where we are, which model to use, and whether to bring back what the person has kept."""

from pathlib import Path

from rich.text import Text

from sayso.cli.terminal import frames
from sayso.cli.terminal.deciding import approve
from sayso.cli.terminal.questions import Choice, Question
from sayso.cli.terminal.rows import Page, tame, wrap
from sayso.cli.terminal.screen import Screen
from sayso.config.settings import Settings, save_setting
from sayso.providers.catalog import suggestions
from sayso.session.session import Session
from sayso.session.view import SessionView
from sayso_approvals.revision import Target

_NO_MODEL = """\
No model is set, so only the /extension commands work for now. To set one:
  • set a key such as ANTHROPIC_API_KEY or OPENAI_API_KEY, and start again
  • or use a local model: /model ollama:qwen3
  • or any Chat Completions server: sayso --base-url URL --model NAME"""

_KEPT = (
    Choice("run", "Approve all of these for this session, and run them."),
    Choice("review", "Read each one in full first."),
    Choice("later", "Go on without them (Esc)."),
)


def greet(page: Page, session: Session) -> None:
    """Name the workspace and the session."""
    place, home = session.workspace, Path("~").expanduser()
    shown = Path("~") / place.relative_to(home) if place.is_relative_to(home) else place
    title = wrap(Text(tame(str(shown))), page.width, Text("sayso ", "bold cyan"))
    page.print(title + wrap(Text(f"session {session.id} · /help lists commands and keys", "dim"), page.width, " " * 6))


async def choose_model(screen: Screen, session: Session, settings: Settings) -> None:
    """Help someone who has no model to one. A choice is saved for later sessions."""
    if session.model:
        return
    if problem := SessionView(session).model_problem:
        raise problem
    found = [] if settings.base_url else suggestions(settings.environ)
    if not found:
        named = "No model is set. Give the name that your server uses, with: /model NAME"
        screen.say(named if settings.base_url else _NO_MODEL)
        return
    offered = {str(number): name for number, name in enumerate(found, 1)}
    choices = [*(Choice(*each) for each in offered.items()), Choice("later", "Choose another with /model NAME (Esc).")]
    about = wrap(Text("Your environment has a key for each of these. Which shall sayso use?"), screen.width - 2)
    frame = [frames.top("WELCOME", "Choose a model", screen.width), *frames.inside(about)]
    answer = await screen.ask(frame, Question("model", choices, yields=True))
    if name := answer and offered.get(answer.word):
        await session.set_model(name)
        save_setting(settings.home, "model", name)
        screen.say(f"The model is {name}. That is saved in {settings.home.config}.")


async def offer_kept(screen: Screen, session: Session) -> tuple[Target, ...]:
    """Ask once about all that is unchanged since the person approved it. Return what they want to read in full."""
    view, width = SessionView(session), screen.width
    if not (targets := await view.approved_before()):
        return ()
    frame = [frames.top("KEPT", "Unchanged since you approved them", width)]
    for target in targets:
        frame += frames.brief(await view.controls.show_as_before(target), width)
    word, _ = await screen.ask(frame, Question("kept extensions", _KEPT, yields=True)) or ("later", "")
    for target in targets if word == "run" else ():
        await approve(screen, view, target, view.controls.approve_as_before(target), run=True)
    return targets if word == "review" else ()
