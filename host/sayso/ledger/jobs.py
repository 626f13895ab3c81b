"""What the events say of a session's background jobs."""

import json

from sayso.ledger import events as e
from sayso_approvals.record import Event


class JobLog:
    """Part of the fold. A job that has started and not ended is running, or else its host has died."""

    def __init__(self) -> None:
        self.started: dict[str, e.JobStarted] = {}
        self.ended: dict[str, e.JobEnded] = {}
        self.unheard: list[str] = []
        """The jobs of whose end the model has not been told."""

    def apply(self, event: Event) -> None:
        """Fold in one event."""
        match event:
            case e.JobStarted():
                self.started[event.job] = event
            case e.JobEnded() if event.job in self.started:
                self.ended[event.job] = event
                self.unheard += [] if event.heard else [event.job]
            case e.Briefed(jobs=tuple(told)):
                self.unheard = [job for job in self.unheard if job not in told]

    def name(self, job: str) -> str:
        """Its id with the beginning of its command, which is quoted so that it cannot pass for sayso's words."""
        command = " ".join(self.started[job].command.split())
        return f"{job} {json.dumps(command if len(command) <= 80 else command[:79] + '…', ensure_ascii=False)}"

    def briefing(self, turn: int) -> list[e.Briefed]:
        """The event that tells the model which jobs have ended, if any have."""
        if not self.unheard:
            return []
        lines = [f"- {self.name(job)}: {self.ended[job].detail}" for job in self.unheard]
        text = "\n".join(["[sayso] These background jobs have ended:", *lines])
        return [e.Briefed(turn=turn, text=text, jobs=tuple(self.unheard))]
