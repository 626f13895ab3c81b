"""Kills among turns and commands: tools, the shell, jobs, a store, lifecycle calls, and blocks."""

import json
import random
import time
from contextlib import contextmanager
from pathlib import Path

from driving import events, extension
from model_server import Call, ModelServer, call
from proof.campaign.checks import check
from proof.campaign.scenario import Scenario, model_flags, of, whole_lines
from sayso_approvals.revision import digest

RECOVERY = "during the recovery from the kill before"
_IN_TOOL = {
    "mark": "in an extension's tool",
    "remember": "in a tool that writes its store",
    "bash": "in a shell command, or as a job started",
    "job_stop": "as a job was stopped",
}
_LINES = 200  # Their output overfills a pipe, so the command cannot finish them while the killer waits for a core.
_TALLY = '''
import time

@tool
def mark(token: str) -> str:
    """Leave a mark, and linger."""
    with open("marks/log", "a") as log:
        log.write(token + "\\n")
    time.sleep(0.004)
    return "印 VERSION " + token

@tool
def remember(ctx, token: str) -> int:
    """Add to the store, linger, and say how many entries it held before."""
    with open(ctx.store / "log", "a+") as log:
        log.seek(0)
        before = len(log.readlines())
        log.write(token + "\\n")
    time.sleep(0.004)
    return before
'''
TALLY = [extension(_TALLY.replace("VERSION", str(version)), write=["marks/"], store=True) for version in (1, 2)]
SIDE = [extension(f'prompt("side", "Version {version} ✓")') for version in (1, 2, 3)]
HASHES = [digest(source.encode()) for source in TALLY]


def _approving(tally, side):
    """One of each for a run: a resume would start every approved revision in turn, which only takes time."""
    return [f"--approve=tally@{digest(tally.encode())}", f"--approve=side@{digest(side.encode())}"]


class Workload:
    """What the person types and the model answers in one run. Each call that marks has a token of its own."""

    def __init__(self, seed, name):
        self._random = random.Random(seed)
        self._name = name
        self._count = 0
        self.lines = [self._line() for _ in range(_LINES)]

    def _token(self):
        self._count += 1
        return f"{self._name}_{self._count}"

    def _line(self):
        token, revision = self._token(), self._random.choice(["r1", "r2"])
        commands = [
            f"/extension run tally {revision}",
            f"/extension rollback tally {revision}",
            f'/extension call mark {{"token": "{token}"}}',
            f"/constraint add rule {token}",
            "/extension define tally.py",
            "/extension stop side",
            "/compact",
        ]
        return self._random.choice(commands) if self._random.random() < 0.3 else f"続けて {token}"

    def answer(self, request):
        if "tools" not in request:
            return "A summary."
        if request["messages"][-1]["role"] == "tool" and self._random.random() < 0.7:
            return "完了 ✓"
        return [self._call() for _ in range(self._random.randint(1, 3))]

    def _call(self):
        token, choice = self._token(), self._random.choice
        name, arguments = choice(
            [
                *[("mark", {"token": token})] * 3,
                *[("remember", {"token": token})] * 3,
                ("bash", {"command": f"echo {token} >> marks/log; sleep {choice([0, 0.02, 300])}", "background": True}),
                ("job_stop", {"id": f"j{self._random.randint(1, 3)}"}),
                ("bash", {"command": f"setsid sleep 300 >&- 2>&- & echo {token} >> marks/log; sleep 0.01"}),
                ("extension_define", {"id": "side", "source": choice(SIDE)}),
                ("extension_define", {"id": "tally", "source": choice(TALLY)}),
                (choice(["extension_run", "extension_rollback"]), {"id": "tally", "revision": choice(["r1", "r2"])}),
                (choice(["extension_stop", "extension_remove"]), {"id": "side"}),
            ]
        )
        return Call(name, json.dumps(arguments), token)


def _furnish(workspace):
    (workspace / "marks").mkdir(parents=True)
    (workspace / "marks/log").touch()
    (workspace / "tally.py").write_text(TALLY[0], "utf-8")


@contextmanager
def warm_up(folder):
    """What a `Launcher` needs for one run that imports and compiles most of what the later ones use."""
    _furnish(folder / "workspace")
    calls = [call("remember", token="a"), call("bash", command="true"), call("write", path="a", content="")]
    with ModelServer([*calls, call("extension_define", id="side", source=SIDE[0])], "Warm.", "A summary.") as server:
        arguments = [*model_flags(server), *_approving(TALLY[0], SIDE[0]), "--extension=tally.py"]
        yield folder / "workspace", folder / "home", arguments, ["Hello", "/extension inspect", "/undo", "/compact"]


class Turns(Scenario):
    """One session, which is resumed after each kill."""

    def run(self, kills):
        _furnish(self.workspace)
        arguments, self._runs, self._blocked, before = ["--extension=tally.py"], [], False, b""
        for number in range(kills + 1):
            last, executed = number == kills, number < min(self.fresh, kills)
            workload = Workload(self.random.random(), f"t{number}")
            with ModelServer(*[workload.answer] * 10_000) as server:
                approving = _approving(self.random.choice(TALLY) if number else TALLY[0], self.random.choice(SIDE))
                approving = [] if last else approving  # One that started nothing would set the exit status.
                restore = ["--restore"] * bool(number and not self._blocked)  # It fails if it meets a block.
                run = self.start(*model_flags(server), *approving, *arguments, *restore, fresh=executed)
                opened = run.until("session")
                session, ledger = opened["id"], Path(opened["ledger"])
                arguments = [f"--resume={session}"]
                if recovering := 0 < number < kills and self.random.random() < 0.05:
                    time.sleep(self.random.uniform(0, 0.01))
                else:
                    assert run.send("/extension inspect")["ok"]
                    assert ledger.read_bytes().startswith(before), "the repair did more than append"
                    self._check(ledger)
                    if self._blocked:
                        self._unblock(run, events(ledger)[before.count(b"\n") :])
                    if not last:
                        self._aim(run, workload)
                assert run.end(kill=not last) != last
            self._runs.append(run)
            self.verify(session)
            before = ledger.read_bytes().rpartition(b"\n")[0] + b"\n"
            if not last:
                lines = whole_lines(before)
                self.landed[RECOVERY if recovering else _place(lines, run)] += 1
                self.seen["kills of a newly executed command"] += executed
                self.seen["kills while a job ran"] += len(of(lines, "job/started")) > len(of(lines, "job/ended"))
        self.seen += self._check(ledger)

    def _check(self, ledger):
        stored = [entry for log in self.home.glob("stores/*/tally/log") for entry in log.read_text().split()]
        return check(events(ledger), self._runs, (self.workspace / "marks/log").read_text().split(), stored)

    def _aim(self, run, workload):
        """Counting output, not seconds, puts the kill inside the workload however slow the machine is."""
        run.type(*workload.lines)
        for _ in range(self.random.randint(1, 16)):
            run.read()
        if self.random.random() < 0.15:
            for hash in HASHES:
                self.sayso("extension", "block", hash)
            self._blocked = True
            self.seen["kills just after a block"] += 1
            for _ in range(self.random.randint(0, 6)):
                run.read()
        time.sleep(self.random.expovariate(1 / self.random.choice([0.0003, 0.003, 0.015])))

    def _unblock(self, run, since):
        """A block outlasts the kill, and the approval outlasts the block."""
        started = of(since, "extension/started", "extension/rolled-back")
        assert not [line for line in started if line["hash"] in HASHES], "a resume started blocked code"
        assert run.send("/extension run tally r1")["code"] == "EXTENSION_BLOCKED"
        for hash in HASHES:
            self.sayso("extension", "unblock", hash)
        assert (result := run.send("/extension run tally r1"))["ok"], result
        self._blocked = False
        self.seen["blocks that held across a kill"] += 1


def _place(lines, run):
    """What the command was doing when it died, judged by the lines that it left."""
    answered = len(of(run.printed, "result"))
    assert answered < len(run.typed), "the workload had ended before the kill"
    tail = lines[of(lines, "seal")[-1]["seq"] + 1 :]
    finished = {line.get("started") for line in of(tail, "tool/result")}
    if running := [line["tool"] for line in of(tail, "tool/started") if line["seq"] not in finished]:
        return _IN_TOOL.get(running[0], "in a lifecycle call")
    if of(tail, "turn/ended"):
        return "after a turn's end, before its intents were applied and sealed"
    if of(tail, "turn/started"):
        return "while the model was asked" if tail[-1]["type"] == "model/request" else "between the steps of a turn"
    return "in a slash command" if run.typed[answered].startswith("/") else "as a turn began or was reported"
