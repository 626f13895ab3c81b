"""The sessions of one run at the terminal: pick the first, go from one to the next, and say how to come back."""

import asyncio
import signal
from dataclasses import replace

from rich.text import Text

from sayso.cli.arguments import PICK
from sayso.cli.context import here, resume_command
from sayso.cli.last_typed import note_typed
from sayso.cli.opening import Opening
from sayso.cli.terminal.completion import Commands
from sayso.cli.terminal.composer import Composer
from sayso.cli.terminal.conversation import Conversation
from sayso.cli.terminal.input_history import PrivateHistory
from sayso.cli.terminal.person import AtTerminal
from sayso.cli.terminal.picker import pick_session
from sayso.cli.terminal.rows import tame
from sayso.cli.terminal.screen import Screen
from sayso.config.masking import Mask
from sayso.session.records import Records


async def hold(opening: Opening, screen: Screen, composer: Composer) -> int:
    """Converse in a session, and in each that the person goes on to, until they leave."""
    settings, completer = opening.settings, Commands()
    composer.equip(PrivateHistory(settings.home.state / "input-history", Mask(settings.keys)), completer)
    if opening.resume == PICK:
        if (picked := await pick_session(screen, Records(settings.home), here())) is None:
            return 1
        opening = replace(opening, resume=picked)
    session = opening.open(AtTerminal(screen))
    while True:
        completer.session = session
        conversation = Conversation(opening, session, screen, composer)
        try:
            async with session:
                await conversation.run()
                running = any(view.running for view in session.extensions.inspect())
        except asyncio.CancelledError:
            if not conversation.gave_up:
                raise
            return 128 + signal.SIGINT
        if conversation.next is None:
            line = resume_command(session.id, session.model.name if session.model else None, restore=running)
            command = Text(tame(line), "cyan")  # One line, however long.
            screen.print([Text("  To go on with this session:", "dim"), Text.assemble("  ", command)])
            return 0
        opening, session = conversation.next
        opening.follows()
        if opening.resume:
            note_typed(settings.home, session.workspace, session.id)
