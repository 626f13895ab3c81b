"""Kill the `sayso` command at random moments, go on, and check that nothing was lost or done twice.

    make kills KILLS=10000 SEED=1

The seed fixes the workloads and the aim of each kill. Where exactly a kill lands is up to the scheduler.
"""

import random
import shutil
import sys
import traceback
from collections import Counter
from contextlib import closing
from itertools import cycle, islice
from pathlib import Path

from proof.campaign.housekeeping import Housekeeping
from proof.campaign.launcher import Launcher
from proof.campaign.sending import Sending
from proof.campaign.turns import Turns, warm_up
from proof.campaign.undoing import Undoing
from proof.campaign.upgrading import Upgrading

SHARES = {Turns: 4, Undoing: 4, Upgrading: 5, Sending: 4, Housekeeping: 3}
KILLS_A_HOME = 12
MOST_FAILURES = 20


class Campaign:
    """By scenario, `landed` counts where the kills fell, and `seen` what the checks covered."""

    def __init__(self, folder, seed, shares=SHARES):
        self.landed = {scenario: Counter() for scenario in shares}
        self.seen = {scenario: Counter() for scenario in shares}
        self.failures = []
        self._folder, self._seed, self._shares = Path(folder), seed, shares

    @property
    def kills(self):
        return sum(each.total() for each in self.landed.values())

    def run(self, kills, *, fresh=0):
        """Yield after each home. The first `fresh` kills in turns are of a newly executed interpreter."""
        due = Counter(islice(cycle(Counter(self._shares).elements()), kills))
        while self.kills < kills and len(self.failures) < MOST_FAILURES:
            with (
                warm_up(self._folder / f"warm-up-{len(self.failures)}") as order,
                closing(Launcher(*order)) as launcher,
            ):
                while self.kills < kills and self._passes(launcher, due, fresh):
                    yield

    def _passes(self, launcher, due, fresh):
        """Run the scenario that is furthest behind, in a new home. One that fails a check stays, to be looked at."""
        kind = min(due, key=lambda each: self.landed[each].total() / due[each])
        done = self.landed[kind].total()
        folder = self._folder / f"{kind.__name__}-{done}-{len(self.failures)}"
        scenario = kind(launcher, folder, random.Random(f"{self._seed} {folder.name}"))
        scenario.fresh = fresh - done
        try:
            scenario.run(min(KILLS_A_HOME, due[kind] - done))
        except Exception:
            self.failures.append(f"In {folder}:\n{traceback.format_exc()}")
            print(self.failures[-1], file=sys.stderr)
            return False
        finally:
            self.landed[kind] += scenario.landed
            self.seen[kind] += scenario.seen
        shutil.rmtree(folder)
        return True

    def report(self):
        """The counts, as text."""
        rows = [f"{self.kills} kills, seed {self._seed}. Failed checks: {len(self.failures)}."]
        for kind, landed in self.landed.items():
            rows += ["", f"{landed.total():8}  {kind.__name__}. They landed:"]
            rows += [f"{count:12}  {place}" for place, count in landed.most_common()]
            rows += [" " * 10 + "Checked:", *(f"{count:12}  {what}" for what, count in sorted(self.seen[kind].items()))]
        return "\n".join(rows)
