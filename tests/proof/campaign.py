"""Kill the `sayso` command at random moments of a workload, resume it, and check that nothing was lost or repeated.

    PYTHONPATH=tests python -m proof.campaign --kills 1000 --seed 1

The seed fixes the workload and the aim of each kill. Where exactly a kill lands is up to the scheduler.
"""

import argparse
import json
import os
import random
import signal
import tempfile
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

from click.testing import CliRunner

from driving import events, extension
from model_server import Call, ModelServer
from proof.launcher import Launcher
from sayso.cli import main
from sayso.ledger.events import TYPES
from sayso_approvals.revision import digest

KILLS_A_SESSION = 12
RECOVERY = "during the recovery from the kill before"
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
'''
TALLY = [extension(_TALLY.replace("VERSION", str(version)), write=["marks/"]) for version in (1, 2)]
SIDE = [extension(f'prompt("side", "Version {version} ✓")') for version in (1, 2, 3)]
APPROVALS = [
    f"--approve={name}@{digest(source.encode())}"
    for name, sources in (("tally", TALLY), ("side", SIDE))
    for source in sources
]


class Workload:
    """What the person types and the model answers in one run. Each call that marks has a token of its own."""

    def __init__(self, seed, name):
        self._random = random.Random(f"{seed} {name}")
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
                *[("mark", {"token": token})] * 5,
                ("bash", {"command": f"setsid sleep 300 >&- 2>&- & echo {token} >> marks/log; sleep 0.01"}),
                ("extension_define", {"id": "side", "source": choice(SIDE)}),
                ("extension_define", {"id": "tally", "source": choice(TALLY)}),
                (choice(["extension_run", "extension_rollback"]), {"id": "tally", "revision": choice(["r1", "r2"])}),
                (choice(["extension_stop", "extension_remove"]), {"id": "side"}),
            ]
        )
        return Call(name, json.dumps(arguments), token)


class Run:
    """One life of the command. `printed` is all that it said, and so all that it acknowledged."""

    def __init__(self, launcher, arguments, workspace, fresh):
        self._launcher = launcher
        self._pid, self._input, self._output = launcher.start(arguments, workspace, fresh=fresh)
        self.typed, self.printed = [], []

    def type(self, *lines):
        self.typed += lines
        self._input.write("".join(f"{line}\n" for line in lines).encode())

    def read(self):
        line = self._output.readline()
        assert line, f"it ended by itself after {self.printed[-3:]}"
        self.printed.append(json.loads(line))
        return self.printed[-1]

    def until(self, kind):
        while (found := self.read())["type"] != kind:
            pass
        return found

    def end(self, *, kill):
        if kill:
            os.kill(self._pid, signal.SIGKILL)
        self._input.close()
        status, left = self._launcher.wait()
        assert not left, f"processes were left behind: {left}"
        assert status == (-signal.SIGKILL if kill else 0), f"it ended with status {status}"
        with self._output:
            self.printed += [json.loads(line) for line in self._output if line.endswith(b"\n")]


class Campaign:
    """`landed` counts where the kills fell, and `seen` what the checks covered."""

    def __init__(self, folder, seed):
        self.landed, self.seen = Counter(), Counter()
        self._folder = Path(folder)
        self._seed = seed
        self._random = random.Random(seed)
        self._environ = {"PATH": os.environ["PATH"], "SAYSO_HOME": str(self._folder / "home")}
        self._environ |= {"PYTHONPATH": os.environ.get("PYTHONPATH", "")}
        self._workload = None

    def run(self, kills, *, fresh=0):
        """Yield after each session. The first `fresh` kills are of a newly executed interpreter."""
        (idle := self._folder / "warm-up").mkdir(parents=True)
        with ModelServer(Call("bash", '{"command": "true"}'), "Warm.") as server:
            warm_up = [*_model(server), "-p", "Hello"]
            with closing(Launcher(idle, self._environ, warm_up)) as self._launcher:
                while (done := self.landed.total()) < kills:
                    self._session(min(KILLS_A_SESSION, kills - done), fresh)
                    yield

    def _session(self, kills, fresh):
        workspace = self._folder / f"workspace-{self.landed.total()}"
        (workspace / "marks").mkdir(parents=True)
        (workspace / "marks/log").touch()
        (workspace / "tally.py").write_text(TALLY[0], "utf-8")
        arguments, runs, before = ["--extension=tally.py"], [], b""
        for number in range(kills + 1):
            last = number == kills
            workload = Workload(self._seed, f"t{self.landed.total()}")
            with ModelServer(*[workload.answer] * 10_000) as server:
                executed = not last and self.landed.total() < fresh
                run = Run(self._launcher, [*_model(server), *APPROVALS, *arguments], workspace, executed)
                opened = run.until("session")
                session, ledger = opened["id"], Path(opened["ledger"])
                arguments = [f"--resume={session}", "--restore"]
                recovering = 0 < number < kills and self._random.random() < 0.05
                if recovering:
                    time.sleep(self._random.uniform(0, 0.01))
                else:
                    run.type("/extension inspect")
                    assert run.until("result")["ok"]
                    assert ledger.read_bytes().startswith(before), "the repair did more than append"
                    self._verify(session, "verifications after a resume" if number else "other verifications")
                    check(events(ledger), runs, (workspace / "marks/log").read_text().split())
                    if not last:
                        self._aim(run, workload)
                run.end(kill=not last)
            runs.append(run)
            self._verify(session, "other verifications")
            before = ledger.read_bytes().rpartition(b"\n")[0]
            if not last:
                self.landed[RECOVERY if recovering else _place([*map(json.loads, before.split(b"\n"))], run)] += 1
                self.seen["kills of a newly executed command"] += executed
        self.seen += check(events(ledger), runs, (workspace / "marks/log").read_text().split())

    def _aim(self, run, workload):
        """Counting output, not seconds, puts the kill inside the workload however slow the machine is."""
        run.type(*workload.lines)
        for _ in range(self._random.randint(1, 25)):
            run.read()
        time.sleep(self._random.expovariate(1 / self._random.choice([0.0003, 0.003, 0.015])))

    def _verify(self, session, kind):
        verdict = CliRunner().invoke(main, ["audit", "verify", session], env=self._environ)
        assert verdict.exit_code == 0, verdict.output
        self.seen[kind] += 1

    def report(self):
        """The counts, as text."""
        rows = [f"{self.landed.total()} kills, seed {self._seed}. They landed:"]
        rows += [f"{count:8}  {place}" for place, count in self.landed.most_common()]
        return "\n".join([*rows, "Checked:", *(f"{count:8}  {what}" for what, count in sorted(self.seen.items()))])


def _model(server):
    return ["--json", "--model=scripted", f"--base-url={server.url}"]


def _of(lines, *types):
    return [line for line in lines if line["type"] in types]


def _place(lines, run):
    """What the command was doing when it died, judged by the lines that it left."""
    answered = len(_of(run.printed, "result"))
    assert answered < len(run.typed), "the workload had ended before the kill"
    tail = lines[_of(lines, "seal")[-1]["seq"] + 1 :]
    finished = {line.get("started") for line in _of(tail, "tool/result")}
    if running := [line["tool"] for line in _of(tail, "tool/started") if line["seq"] not in finished]:
        return {"mark": "in an extension's tool", "bash": "in a shell command"}.get(running[0], "in a lifecycle call")
    if _of(tail, "turn/ended"):
        return "after a turn's end, before its intents were applied and sealed"
    if _of(tail, "turn/started"):
        return "while the model was asked" if tail[-1]["type"] == "model/request" else "between the steps of a turn"
    return "in a slash command" if run.typed[answered].startswith("/") else "as a turn began or was reported"


def check(lines, runs, marks):
    """Hold a ledger at rest against what its runs printed and what its tools did. Return what that covered."""
    parts = (part for line in _of(lines, "model/reply") for part in line["message"]["parts"])
    calls = [part for part in parts if part["type"] == "tool_call"]
    direct = [line | {"id": line["tool_call"]} for line in _of(lines, "tool/started") if "reply" not in line]
    finished = [line["result"] for line in _of(lines, "tool/result")]
    results = {result["id"]: result for result in finished}
    assert sorted(result["id"] for result in finished) == sorted(call["id"] for call in calls + direct)
    started = Counter(line["tool_call"] for line in _of(lines, "tool/started"))
    assert max(started.values(), default=1) == 1, "a call started twice"

    assert len(marks) == len(set(marks)), "a tool ran twice"
    tokens = {call["arguments"]["token"]: call["id"] for call in direct}
    tokens |= {call["id"]: call["id"] for call in calls if call["name"] in ("mark", "bash")}
    assert all(tokens.get(token) in started for token in marks), "a tool ran without its checkpoint"
    for token, call in tokens.items():
        assert token in marks or "code" in results[call], f"{call} succeeded without running"
    for call, result in results.items():
        assert result.get("code") != ("NOT_STARTED" if call in started else "OUTCOME_UNKNOWN"), f"{call} is guessed"

    intents = [line["intent"] for line in _of(lines, "extension/intent-scheduled")]
    finals = [line for line in lines if "intent" in line and line["type"] != "extension/intent-scheduled"]
    assert [line["intent"] for line in finals] == intents, "an intent has no final receipt, or two"

    counts = Counter({"tool calls": len(results), "marks": len(marks), "intents": len(intents), "lines": len(lines)})
    counts["acknowledgements"] = sum(_acknowledged(lines, run, results) for run in runs)
    codes = Counter(each.get("code") for each in finished + finals)
    return counts + Counter({code: codes[code] for code in ("NOT_STARTED", "OUTCOME_UNKNOWN", "EXTENSION_INTERRUPTED")})


def _acknowledged(lines, run, results):
    for printed in _of(run.printed, "receipt"):
        receipt = printed["receipt"]
        stored = {name: value for name, value in lines[receipt["seq"]].items() if name != "chain"}
        assert TYPES[receipt["type"]](**receipt) == TYPES[stored["type"]](**stored), f"{receipt} was lost"
    for printed in _of(run.printed, "tool_call"):
        assert printed["id"] in results, f"{printed} was lost"
    for printed in _of(run.printed, "tool_result"):
        stored = results[printed["id"]]
        assert (stored["text"], stored.get("code")) == (printed["text"], printed["code"]), f"{printed} was lost"
    completed = {line["turn"] for line in _of(lines, "turn/ended") if "code" not in line}
    done = {line["text"] for line in _of(lines, "message/user") if line["turn"] in completed}
    done |= {f"/constraint add rule {line['text']}" for line in _of(lines, "constraint/added")}
    for line, result in zip(run.typed, _of(run.printed, "result"), strict=False):
        if not line.startswith(("/extension", "/compact")):
            # The server refuses any history in which a call lacks its result, so this also judges the repair.
            assert result["ok"], f"{line} failed: {result}"
            assert line in done, f"{line} was lost"
    return len(_of(run.printed, "receipt", "tool_call", "tool_result", "result"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--fresh", type=int, default=0, metavar="N", help="execute a new interpreter for N of them")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="sayso-campaign-") as scratch:
        campaign = Campaign(Path(scratch).resolve(), options.seed)
        try:
            for _ in campaign.run(options.kills, fresh=options.fresh):
                print(f"{campaign.landed.total()} kills", flush=True)
        finally:
            print(campaign.report())
