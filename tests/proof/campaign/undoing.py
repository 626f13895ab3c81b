"""Kills in a turn that changes files, in `/undo` and in `/redo`. Either state of the workspace must come back whole."""

import os
import stat
from pathlib import Path

from driving import events
from model_server import ModelServer, call
from proof.campaign.scenario import Ended, Scenario, model_flags, of

_NAMES = ("a", "b", "c", "d/a", "d/b", "d/e/a", "f/a")


class Undoing(Scenario):
    """Each life first shows that the last kill lost nothing. Then it goes round and round until it dies."""

    def run(self, kills):
        self._count, self._calls, self._resume = 0, [], []
        for name in _NAMES:
            (self.workspace / name).parent.mkdir(parents=True, exist_ok=True)
            (self.workspace / name).write_text(f"mine: {name}")
        self._before, self._doing = self._picture(), None
        with ModelServer(*[self._answer] * 10_000) as server:
            for number in range(kills + 1):
                run = self.start(*model_flags(server), *self._resume)
                opened = run.until("session")
                self._resume, self._ledger = [f"--resume={opened['id']}"], Path(opened["ledger"])
                assert run.send("/jobs")["ok"]
                self._recover(run)
                if number < kills:
                    self._until_killed(run)
                assert run.end() == (number < kills)
                self.verify(opened["id"])
        assert not [*self.home.glob("snapshots/*/*.open")], "a span was never closed"

    def _answer(self, request):
        return "Done." if request["messages"][-1]["role"] == "tool" else self._calls

    def _change(self):
        self._count += 1
        one, other = self.random.sample(_NAMES, 2)
        top, text = one[0], f"version {self._count}"
        commands = [
            f"rm -rf {top}; echo {text} > {top}",
            f"rm -rf {top}; mkdir -p {top}/e; echo {text} | tee {top}/a > {top}/e/a",
            f"mv -T {one} {other}; chmod 700 {other[0]}; ln -sfT {self._count} link",
        ]
        if self.random.random() < 0.3:
            return call("bash", command=self.random.choice(commands))
        return call("write", path=self.random.choice([one, f"new/{self._count}"]), content=text)

    def _until_killed(self, run):
        self._target = self.random.choice(["a turn", "/undo", "/redo"])
        try:
            while True:
                self._calls = [self._change() for _ in range(self.random.randint(2, 4))]
                self._step = len(of(events(self._ledger), "turn/started")) + 1
                self._do(run, "a turn", "Go on.")
                self._after = self._picture()
                if self._after != self._before:
                    self._do(run, "/undo", f"/undo {self._step}")
                    assert self._picture() == self._before
                    self._do(run, "/redo", "/redo")
                    assert self._picture() == self._after
                    self._before = self._after

        except Ended:
            halfway = self._doing != "a turn" and self._picture() not in (self._before, self._after)
            self.landed[f"in {self._doing}{', with only some files back' * halfway}"] += 1

    def _do(self, run, doing, line):
        self._doing = doing
        if doing == self._target:
            self._target = None
            self.aim(45 if doing == "a turn" else 20)
        assert (result := run.send(line))["ok"], result

    def _recover(self, run):
        found = self._picture()
        assert not [path for path in found if ".sayso-" in path], "a draft was left"
        if self._doing == "a turn":
            self._after = found
            if found != self._before:
                self._reach(run, self._before, f"/undo {self._step}")
                self._reach(run, found, "/redo")
        elif self._doing:
            for path in {*found, *self._before, *self._after}:
                sides = self._before.get(path), self._after.get(path)
                replaced = None not in sides and (sides[0][1] is None) != (sides[1][1] is None)
                assert found.get(path) in sides or replaced or found[path][1] is None, f"{path} is neither old nor new"
            if found != self._after and self.random.random() < 0.5:
                self._reach(run, self._after, "/redo")
            else:
                self._reach(run, self._before, f"/undo {self._step}")
        self._before = self._picture()

    def _reach(self, run, wanted, line):
        if self._picture() == wanted:
            return
        result = run.send(line)
        assert result["ok"], result
        if left := result["data"]["left"]:  # On a busy machine, a command's last write may come well after the kill.
            assert {each["why"] for each in left} <= {"it changed after the session was cut short"}, left
            assert run.send(f"{line} force")["ok"]
            self.seen["undos that asked for force"] += 1
        assert self._picture() == wanted, (line, {*self._picture().items()} ^ {*wanted.items()})
        self.seen["workspaces brought back byte for byte"] += 1

    def _picture(self):
        """Each path with its mode, and its bytes or its target. A folder has neither."""
        found = {}
        for path in self.workspace.rglob("*"):
            mode = path.lstat().st_mode
            held = os.readlink(path) if stat.S_ISLNK(mode) else path.read_bytes() if stat.S_ISREG(mode) else None
            found[str(path.relative_to(self.workspace))] = mode, held
        return found
