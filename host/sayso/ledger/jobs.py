"""What the events say of a session's background jobs."""

import json

from sayso.ledger import events as e
from sayso_approvals.record import Event


class JobLog:
    """Part of the fold. A job that has started and not ended is running, or else its host has died."""

    def __init__(self) -> None:
        self.started: dict[str, e.JobStarted] = {}
        self.ended: dict[str, e.JobEnded] = {}

    def apply(self, event: Event) -> None:
        """Fold in one event."""
        match event:
            case e.JobStarted():
                self.started[event.job] = event
            case e.JobEnded() if event.job in self.started:
                self.ended[event.job] = event

    def name(self, job: str) -> str:
        """Its id with the beginning of its command, which is quoted so that it cannot pass for sayso's words."""
        command = " ".join(self.started[job].command.split())
        return f"{job} {json.dumps(command if len(command) <= 80 else command[:79] + '…', ensure_ascii=False)}"
