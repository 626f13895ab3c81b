"""`sayso audit send`: one round, or round after round."""

import contextlib
import time

from sayso.cli.output import fail, say
from sayso.history.sending import Sent
from sayso.session.records import Records
from sayso_approvals.errors import Code, SaysoError

_POLL_SECONDS = 1
_LONGEST_PAUSE_SECONDS = 60


def send_all(records: Records, url: str | None, *, follow: bool) -> bool:
    """Return whether every ledger is now at the collector. To `follow` goes on until Ctrl+C or a signal."""
    try:
        from sayso.history.otlp import Collector
    except ImportError as error:
        message = f"sending needs OpenTelemetry's exporter: {error}"
        raise SaysoError(Code.USAGE, message, 'Install sayso with its extra, as in: pip install ".[otlp]"') from None

    with contextlib.closing(Collector(url)) as collector:
        sender, pause = records.sender(collector.address, collector.deliver), _POLL_SECONDS
        if follow:
            say(f"Sending to {collector.address}. Press Ctrl+C to stop.", err=True)
        with contextlib.suppress(KeyboardInterrupt) if follow else contextlib.nullcontext():
            while True:
                sent, failure = Sent(), None
                try:
                    sender.send(sent)
                except SaysoError as error:
                    failure = error
                _report(sent, collector.address, quiet=follow or bool(failure))
                if failure:
                    fail(failure)
                if not follow:
                    return not failure and not sent.problems
                pause = min(pause * 2, _LONGEST_PAUSE_SECONDS) if failure else _POLL_SECONDS
                time.sleep(pause)
    return True


def _report(sent: Sent, address: str, *, quiet: bool) -> None:
    for each in sent.problems:
        say(f"session {each.session}: {each.problem}.", err=True)
    if sent.records:
        sessions = f"{len(sent.sessions):,} session{'s' * (len(sent.sessions) != 1)}"
        say(f"Sent {sent.records:,} record{'s' * (sent.records != 1)} of {sessions} to {address}.")
    elif not quiet:
        say(f"Nothing new to send to {address}.")
