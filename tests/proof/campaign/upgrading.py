"""Kills while a session of the first release is resumed, and so upgraded."""

import json
import shutil
from pathlib import Path

from ledger.outsider import first_bad_line
from proof.campaign.scenario import Run, Scenario, of, whole_lines

FIXTURE = Path(__file__).parents[2] / "ledger/format-1/home"
_SESSIONS = [*json.loads((FIXTURE / "sessions.json").read_text()).values()]


class Upgrading(Scenario):
    """A copy of the fixture is killed up to three times in a row, and must then be as one that was never killed."""

    def run(self, kills):
        session = self.random.choice(_SESSIONS)
        ledger = self.home / f"sessions/{session}.jsonl"
        old = (FIXTURE / ledger.relative_to(self.home)).read_bytes().rpartition(b"\n")[0] + b"\n"
        self._copy()
        wanted = self._finish(session, ledger, old)
        while self.landed.total() < kills:
            self._copy()
            for _ in range(min(self.random.randint(1, 3), kills - self.landed.total())):
                if not self._upgraded(lines := whole_lines(ledger.read_bytes())) or lines[-1]["type"] != "seal":
                    self.aim(8)
                    if self._resume(session):
                        self.verify(session)
                        self.landed[self._place(whole_lines(ledger.read_bytes()))] += 1
            assert self._finish(session, ledger, old) == wanted, "a repair was lost, or made twice"
            self.seen["upgrades that came out as without a kill"] += 1

    def _copy(self):
        shutil.rmtree(self.home, ignore_errors=True)
        shutil.copytree(FIXTURE, self.home)

    def _resume(self, session):
        """The fixture's workspace is /tmp. Nothing there is read or written, since no turn is taken."""
        return Run(self.launcher, ["--json", f"--resume={session}"], "/tmp", self.home).end()

    def _finish(self, session, ledger, old):
        """Resume to the end, and return all that was added to the ledger, apart from the traces of kills."""
        assert not self._resume(session)
        data = ledger.read_bytes()
        assert data.startswith(old), "an old byte has changed"
        assert first_bad_line(data, (self.home / "seals" / session).read_bytes()) is None
        for path in (FIXTURE / "key", FIXTURE / "config.toml", *FIXTURE.glob("library/*/*")):
            assert (self.home / path.relative_to(FIXTURE)).read_bytes() == path.read_bytes()
        lines = whole_lines(data[len(old) :])
        assert len(self._upgraded(lines)) == 1 and lines[-1]["type"] == "seal"
        added = (line for line in lines if line["type"] not in ("seal", "session/repaired"))
        return [{name: line[name] for name in line.keys() - {"seq", "time", "chain"}} for line in added]

    def _upgraded(self, lines):
        return of(lines, "session/upgraded")

    def _place(self, lines):
        if not (upgraded := self._upgraded(lines)):
            return "before the line that raises the format"
        sealed = of(lines[upgraded[0]["seq"] :], "seal")
        return "after the first seal of format 2" if sealed else "between that line and the first seal of format 2"
