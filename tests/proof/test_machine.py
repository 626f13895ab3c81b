"""Drive a real session, with real workers and files, through random steps, and hold it against a reference."""

import asyncio
import copy
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
)

from driving import extension, until
from ledger.forging import crash, disk_with_room, facts, files_of, parsed
from ledger.outsider import first_bad_line
from proof.effort import effort
from proof.reference import BROKEN, Reference
from sayso import Code, SaysoError, Session, Target, load_settings
from sayso.ledger.events import TYPES
from sayso.ledger.store import Store
from sayso.providers.scripted import ScriptedModel, call
from sayso.session.blocking import block, unblock
from sayso_approvals.revision import digest

NAMES = ("ant", "bee")
names, versions = st.sampled_from(NAMES), st.sampled_from([1, 2, BROKEN])


def source(name, version):
    """Each start leaves a trace in the workspace, and the one tool tells which version is serving."""
    body = f'''
        with open("out/starts", "a") as starts:
            starts.write("{name} {version}\\n")
        assert {version} != {BROKEN}

        @tool
        def {name}_version() -> int:
            """Tell the version."""
            return {version}
    '''
    return extension(body, write=["out/"])


VERSIONS = {digest(source(name, version).encode()): version for name in NAMES for version in (1, 2, BROKEN)}


class Machine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        self.workspace = Path(self.folder.name, "workspace")
        (self.workspace / "out").mkdir(parents=True)
        self.starts = self.workspace / "out/starts"
        self.starts.touch()
        self.settings = load_settings({"SAYSO_HOME": f"{self.folder.name}/home"})
        self.store, self.model, self.loop = Store(self.settings.home), ScriptedModel(), asyncio.Runner()
        self.reference = Reference()
        self.open()

    def open(self, **which):
        self.session = Session(self.workspace, settings=self.settings, model=self.model, builtin_tools=False, **which)
        self.loop.run(self.session.__aenter__())
        self.written = b""

    def teardown(self):
        with self.folder, self.loop:
            self.loop.run(self.session.close())

    def target(self, name, revision):
        version = self.reference.versions.get((name, revision), 1)
        return Target(self.session.id, name, revision, digest(source(name, version).encode()))

    def draw(self, data, verbs):
        """A step that mostly names something that exists."""
        verb, known = data.draw(st.sampled_from(verbs)), list(self.reference.status)
        approved = [key for key in known if self.reference.status[key] == "approved"]
        name, revision = data.draw(st.sampled_from([*approved, *known, *known, ("ant", "r9"), ("bee", "r1")]))
        arguments = {"stop": [name], "remove": [name], "restore": []}.get(verb, [name, revision])
        return verb, *([data.draw(names), data.draw(versions)] if verb == "define" else arguments)

    def perform(self, verb, *arguments):
        """Do it as the person, and return the code of its error, if it has one."""
        given = [arguments[0], source(*arguments)] if verb == "define" else arguments
        try:
            self.loop.run(
                getattr(self.session.extensions, verb)(*[self.target(*given)] if verb == "approve" else given)
            )
        except SaysoError as error:
            return error.code
        return None

    def step(self, verb, *arguments):
        assert (self.perform(verb, *arguments) is None) == getattr(self.reference, verb)(*arguments)

    def view(self):
        views = self.session.extensions.inspect()
        revisions = {(view.id, each.revision): each for view in views for each in view.revisions}
        return (
            {key: VERSIONS[each.hash] for key, each in revisions.items()},
            {key: each.status for key, each in revisions.items()},
            {view.id: view.running for view in views if view.running},
            {view.id: view.suspended for view in views if view.suspended},
        )

    @initialize()
    def begin(self):
        self.install("ant", 2)
        self.install("ant", 1)
        self.step("define", "bee", 1)
        self.step("reject", "bee", "r1")

    @rule(name=names, version=versions)
    def install(self, name, version):
        self.step("define", name, version)
        [key] = [key for key, known in self.reference.versions.items() if (key[0], known) == (name, version)]
        self.step("approve", *key)
        self.step("run", *key)
        self.call_each()

    @rule(data=st.data())
    def decide(self, data):
        self.step(*self.draw(data, ["define", "approve", "reject", "revoke"]))

    @rule(data=st.data())
    def operate(self, data):
        self.step(*self.draw(data, ["run", "rollback", "stop", "remove", "restore"]))
        self.call_each()

    def approved(self):
        return [key for key, status in self.reference.status.items() if status == "approved"]

    def idle(self):
        """The approved revisions that could replace a running one."""
        return [key for key in self.approved() if self.reference.running.get(key[0], key[1]) != key[1]]

    @precondition(approved)
    @rule(data=st.data())
    def revoke(self, data):
        self.step("revoke", *data.draw(st.sampled_from(self.approved())))

    @precondition(lambda self: self.reference.running)
    @rule()
    def block_and_unblock(self):
        name, revision = min(self.reference.running.items())
        hash = block(self.settings.home, self.target(name, revision).hash, "A test.")
        self.reference.stop(name)
        self.loop.run(until(lambda: self.view() == self.reference.view()))
        assert self.perform("run", name, revision) is Code.BLOCKED
        unblock(self.settings, hash)

    @precondition(idle)
    @rule(data=st.data())
    def roll_back(self, data):
        self.step("rollback", *data.draw(st.sampled_from(self.idle())))
        self.call_each()

    @precondition(lambda self: self.reference.suspended)
    @rule()
    def restore(self):
        self.step("restore")
        self.call_each()

    @rule(data=st.data(), wrong=st.sampled_from(["session", "extension", "revision", "hash"]))
    def approve_wrongly(self, data, wrong):
        _, name, revision = self.draw(data, ["approve"])
        other = {"session": "other", "extension": min(set(NAMES) - {name}), "revision": "r99", "hash": "0" * 64}
        try:
            self.loop.run(
                self.session.extensions.approve(replace(self.target(name, revision), **{wrong: other[wrong]}))
            )
        except SaysoError as error:
            assert error.code in (Code.SESSION_MISMATCH, Code.HASH_MISMATCH, Code.NOT_FOUND)
        else:
            raise AssertionError(f"an approval with the wrong {wrong} was accepted")

    @rule(data=st.data(), count=st.integers(1, 4), crashes=st.sampled_from([False, False, True]))
    def model_turn(self, data, count, crashes):
        self.turn([self.draw(data, ["define", "run", "rollback", "stop", "remove"]) for _ in range(count)], crashes)

    @precondition(idle)
    @rule(data=st.data(), verb=st.sampled_from(["run", "rollback"]), version=versions, stops=st.booleans())
    def model_switches_and_updates(self, data, verb, version, stops):
        name, revision = data.draw(st.sampled_from(self.idle()))
        self.turn([(verb, name, revision), ("update", name, version), *[("stop", name)] * stops])

    def turn(self, steps, crashes=False):
        after, calls, files = copy.deepcopy(self.reference), [], {}
        for verb, name, *rest in steps:
            getattr(after, verb)(name, *rest)
            writes = verb in ("define", "update")
            more = {"source": source(name, *rest)} if writes else dict(zip(["revision"], rest, strict=False))
            calls.append(call(f"extension_{verb}", id=name, **more))

        def last_reply(request):
            files.update(files_of(self.session), view=self.view(), starts=self.starts.read_text())
            return "Done."

        self.model.lines += [calls, last_reply]
        assert self.loop.run(self.prompt()).ok
        assert (files.pop("view"), files.pop("starts")) == (self.reference.view(), ""), "it changed inside the turn"
        if crashes:
            self.reference.taken = after.taken
            self.resume(files, b"")
        else:
            self.reference = after
            self.call_each()

    async def prompt(self):
        return await self.session.prompt("Go.")

    @rule(data=st.data(), room=st.integers(0, 1200))
    def failed_append(self, data, room):
        """The step happens or does not. One that stops a revision on its way may get only that far."""
        verb, *arguments = self.draw(data, ["define", "approve", "reject", "revoke", "run", "stop", "remove"])
        with disk_with_room(self.session.ledger, room):
            code = self.perform(verb, *arguments)
        done, halfway = copy.deepcopy(self.reference), copy.deepcopy(self.reference)
        succeeds = getattr(done, verb)(*arguments)
        if code is Code.LEDGER_WRITE_FAILED:
            if verb in ("revoke", "remove"):
                halfway.stop(arguments[0])
            [self.reference, *_] = [each for each in (self.reference, done, halfway) if each.view() == self.view()]
        else:
            assert (code is None) == succeeds
            self.reference = done

    @rule(torn=st.sampled_from([None, b"", b'{"type":"extension/appro', "日本".encode()[:4]]))
    def close_or_crash_and_resume(self, torn):
        self.resume({} if torn is None else files_of(self.session), torn)

    def resume(self, files, torn):
        self.loop.run(crash(self.session, files, torn))
        self.starts.write_text("")
        self.open(resume=self.session.id)
        self.written = files.get(self.session.ledger, b"")
        self.reference.resume()
        assert not self.starts.read_text(), "a resume started code"

    @rule()
    def fork(self):
        child = self.loop.run(self.session.fork())
        self.loop.run(self.session.close())
        self.open(resume=child)
        self.reference.fork()

    def call_each(self):
        for name, revision in self.reference.running.items():
            served = self.loop.run(self.session.extensions.call(f"{name}_version"))
            assert served == self.reference.versions[name, revision]

    @invariant()
    def it_agrees_with_the_reference(self):
        assert self.view() == self.reference.view()
        offered = {tool.name for tool in self.session.tools if tool.name.endswith("_version")}
        assert offered == {f"{name}_version" for name in self.reference.running}

    @invariant()
    def only_approved_bytes_have_run(self):
        approved = {
            (line["extension"], VERSIONS[line["hash"]])
            for line in parsed(self.session.ledger.read_bytes())
            if line["type"] == "extension/approved"
        }
        for name, version in map(str.split, self.starts.read_text().splitlines()):
            assert (name, int(version)) in approved
        self.starts.write_text("")

    @invariant()
    def the_ledger_only_grows_verifies_and_holds_the_whole_state(self):
        data, anchor = files_of(self.session).values()
        assert data.startswith(self.written) and first_bad_line(data, anchor) is None
        self.written = data
        states = (self.store.verify(self.session.id).state, self.store.snapshot(self.session.id).state)
        assert facts(states[0]) == facts(states[1]) == facts(self.session._journal.state)


TestMachine = pytest.mark.slow(Machine.TestCase)
TestMachine.settings = effort(14, stateful_step_count=20)


def test_the_reference_agrees_on_a_tour_of_every_receipt():
    """Which steps the random examples reach depends on the version of hypothesis. These are always taken."""
    machine = Machine()
    tour = [
        machine.begin,
        partial(machine.step, "rollback", "ant", "r1"),
        partial(machine.step, "run", "bee", "r1"),
        partial(machine.turn, [("run", "ant", "r2"), ("update", "ant", BROKEN), ("run", "bee", "r1")]),
        partial(machine.install, "ant", BROKEN),
        partial(machine.turn, [("stop", "ant")], crashes=True),
        machine.restore,
        partial(machine.turn, [("rollback", "ant", "r1"), ("stop", "ant"), ("remove", "bee"), ("define", "bee", 2)]),
        partial(machine.step, "run", "ant", "r1"),
        machine.block_and_unblock,
        partial(machine.step, "run", "ant", "r1"),
        partial(machine.step, "revoke", "ant", "r1"),
        partial(machine.step, "remove", "ant"),
    ]
    try:
        for step in tour:
            step()
            machine.it_agrees_with_the_reference()
            machine.only_approved_bytes_have_run()
            machine.the_ledger_only_grows_verifies_and_holds_the_whole_state()
    finally:
        machine.teardown()
    seen = {(line["type"], line["actor"]) for line in parsed(machine.written) if "actor" in line}
    receipts = {kind for kind in TYPES if kind.startswith("extension/")}
    assert ("extension/blocked", "host") in seen
    receipts.remove("extension/blocked")
    assert receipts - {kind for kind, actor in seen if actor == "person"} == {"extension/intent-scheduled"}
    never = {"extension/approved", "extension/rejected", "extension/revoked"}
    assert receipts - {kind for kind, actor in seen if actor == "model"} - {"extension/failed"} == never


async def test_bytes_that_are_defined_removed_and_defined_in_one_turn_end_up_defined(session, model):
    defines = [call("extension_define", id="ant", source=source("ant", 1)) for _ in range(3)]
    model.lines += [[defines[0], call("extension_remove", id="ant"), *defines[1:]], "Done."]
    assert [str(target) for target in (await session.prompt("Go.")).waiting] == ["ant r2"]
