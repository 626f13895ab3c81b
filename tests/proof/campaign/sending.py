"""Kills of `sayso audit send`, while ledgers grow. The collector must get every record, and few of them twice."""

import os
import signal
from collections import Counter

from driving import events
from history.receiver import Receiver
from proof.campaign.launcher import BATCH
from proof.campaign.scenario import Scenario
from sayso.disk.home import Home
from sayso.ledger.store import Store
from scribe import Scribe


class Sending(Scenario):
    """Half of the kills come from the collector, while the command waits for its answer."""

    def run(self, kills):
        store = Store(Home.locate(self.home))
        sessions = [Scribe(store, self.workspace).save() for _ in range(3)]
        with Receiver() as receiver:
            receiver.start()
            while self.landed.total() < kills:
                if self._owed(sessions, receiver) < 3 * BATCH:
                    self._grow(self.random.choice(sessions))
                else:
                    self._kill(receiver)
            for session in sessions:
                session.define("unsealed")
            assert not self.start("audit", "send", f"--otlp={receiver.url}").end()
            self._check(sessions, receiver.records)
            taken = len(receiver.requests)
            assert not self.start("audit", "send", f"--otlp={receiver.url}").end() and len(receiver.requests) == taken
            receiver.shutdown()
        for session in sessions:
            session.journal.close()

    def _grow(self, session):
        for _ in range(self.random.randint(1, 6)):
            session.approve(session.define())
        session.chat("Not for the collector.")

    def _due(self, sessions):
        sealed = ((each.id, line) for each in sessions for line in events(each.path)[: each.journal.state.sealed + 1])
        return {(id, line["seq"]) for id, line in sealed if line["type"].startswith(("session", "seal", "extension/"))}

    def _owed(self, sessions, receiver):
        return len(self._due(sessions) - {(each["sayso.session"], each["sayso.seq"]) for each in receiver.records})

    def _kill(self, receiver):
        def fatal(request):
            if taken:
                receiver.Export(request)
            os.kill(run.pid, signal.SIGKILL)

        place, taken = "while it noted its place, or read on", self.random.random() < 0.5
        if self.random.random() < 0.5:
            self.aim(10)
        else:
            receiver.answers = [*[None] * self.random.randint(0, 2), fatal]
            place = f"while it waited for the collector, which {'had taken' if taken else 'then lost'} the batch"
        run = self.start("audit", "send", f"--otlp={receiver.url}")
        if run.end():
            self.landed[place] += 1
        receiver.answers = []

    def _check(self, sessions, records):
        places = Counter((each["sayso.session"], each["sayso.seq"]) for each in records)
        assert set(places) == self._due(sessions), "a record was lost, or sent before its seal"
        distinct = {(each["log.record.uid"], str(each["body"])) for each in records}
        assert len(distinct) == len({id for id, _ in distinct}) == len(places), "the ids do not tell the repeats"
        assert len(records) - len(places) <= BATCH * self.landed.total(), "a kill repeated more than its batch"
        self.seen += Counter({"records": len(places), "repeats, each under its first id": len(records) - len(places)})
