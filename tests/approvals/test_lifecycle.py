import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import TypeAdapter

from proof.effort import effort
from sayso_approvals import receipts as r
from sayso_approvals.approval import Signer, approval_statement, sign_approval
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.lifecycle import Lifecycle, Permit
from sayso_approvals.permissions import Grants
from sayso_approvals.revision import Target, check_hash, check_id, digest
from sayso_approvals.transitions import Status

SIGNER, STRANGER = Signer(bytes(32)), Signer(bytes(range(32)))
ROUTES = {
    "pending": "",
    "approved": "approve",
    "running": "approve start",
    "suspended": "approve start suspend",
    "rejected": "reject",
    "revoked": "approve revoke",
}
# Written out apart from the table under test. Whatever is missing here must be refused.
ALLOWED = {
    "pending": {"approve": "approved", "reject": "rejected"},
    "approved": {"approve": "approved", "start": "running", "rollback": "running", "revoke": "revoked"},
    "running": {"restart": "running", "stop": "approved", "suspend": "suspended"},
    "suspended": {"approve": "suspended", "start": "running", "rollback": "running", "stop": "approved"},
    "rejected": {"approve": "approved"},
    "revoked": {"approve": "approved"},
}
STEPS = ["approve", "reject", "revoke", "start", "rollback", "restart", "stop", "suspend"]


class Story:
    """Writes the receipts of one extension, each checked and then applied."""

    def __init__(self, steps="", session="s"):
        self.state, self.written, self.approvals = Lifecycle(session, SIGNER.public), [], {}
        for step in ["define", *steps.split()]:
            self.do(step)

    def receipt(self, step, revision="r1", **changes):
        launch = {"approval": self.approvals.get(revision, 0), "sandbox": "test"}
        kind, fields = {
            "define": (r.Updated if self.state.extensions else r.Defined, {}),
            "approve": (r.Approved, {"person": "me", "via": "command", "grants": Grants(read=("/a",))}),
            "reject": (r.Rejected, {}),
            "revoke": (r.Revoked, {}),
            "start": (r.Started, launch),
            "rollback": (r.RolledBack, launch),
            "restart": (r.Started, launch | {"restart": True}),
            "stop": (r.Stopped, {}),
            "suspend": (r.Stopped, {"resumable": True}),
            "remove": (r.Removed, {}),
            "intend": (r.IntentScheduled, {"request": "run", "intent": self.state.next_intent(), "actor": "model"}),
            "fail": (r.Failed, {"code": "X", "message": "no"}),
        }[step]
        about = {
            "session": self.state.session,
            "extension": "x",
            "revision": revision,
            "hash": digest(revision.encode()),
        }
        receipt = kind(**about | {"actor": "person", "seq": len(self.written) + 1} | fields | changes)
        return sign_approval(receipt, SIGNER) if step == "approve" else receipt

    def write(self, receipt):
        self.state.check(receipt)
        self.state.apply(receipt)
        self.written.append(receipt)
        if isinstance(receipt, r.Approved):
            self.approvals[receipt.revision] = receipt.seq
        return receipt

    def do(self, step, revision="r1", **changes):
        return self.write(self.receipt(step, revision, **changes))

    def refuses(self, step, revision="r1", **changes):
        with pytest.raises(SaysoError) as caught:
            self.state.check(self.receipt(step, revision, **changes) if isinstance(step, str) else step)
        return caught.value.code

    def status(self, revision="r1"):
        return self.state.revision("x", revision).status


@pytest.mark.parametrize("status", Status)
@pytest.mark.parametrize("step", STEPS)
def test_each_step_is_allowed_from_exactly_these_statuses(status, step):
    story = Story(ROUTES[status])
    assert story.status() == status
    if step in ALLOWED[status]:
        story.do(step)
        assert story.status() == ALLOWED[status][step]
    else:
        unapproved = step in ("start", "rollback") and status != "running"
        assert story.refuses(step) is (Code.NOT_APPROVED if unapproved else Code.WRONG_STATUS)


@pytest.mark.parametrize("actor", ["model", "host"])
def test_guarantee_2_only_a_person_decides(actor):
    for route, step in [("", "approve"), ("", "reject"), ("approve", "revoke")]:
        assert Story(route).refuses(step, actor=actor) is Code.PERMISSION_DENIED


def test_guarantee_2_an_approval_names_exactly_one_revision():
    story = Story()
    story.do("define", "r2")
    assert story.refuses("approve", hash=digest(b"r2")) is Code.HASH_MISMATCH
    assert story.refuses("approve", "r3") is story.refuses("approve", extension="y") is Code.NOT_FOUND
    approval = story.do("approve")
    assert story.refuses("start", "r2", approval=approval.seq) is Code.NOT_APPROVED
    fork = Story(session="fork")
    assert fork.refuses(approval) is Code.SESSION_MISMATCH
    assert fork.refuses(approval.model_copy(update={"session": "fork"})) is Code.NOT_APPROVED


@pytest.mark.parametrize("step", ["define", "intend", "fail", "remove"])
def test_guarantee_2_no_receipt_of_another_session_is_taken(step):
    story = Story()
    assert story.refuses(step, "r2", session="another") is Code.SESSION_MISMATCH
    story.do(step, "r2")


def test_guarantee_2_an_approval_needs_the_persons_signature():
    story = Story()
    approval = story.receipt("approve")
    for signature in ("", "not hex", "00" * 64, sign_approval(approval, STRANGER).signature):
        assert story.refuses(approval.model_copy(update={"signature": signature})) is Code.NOT_APPROVED


def test_guarantee_2_a_signature_covers_all_that_an_approval_binds():
    approval = Story().receipt("approve")
    changes = [{key: "other"} for key in ("session", "extension", "revision", "hash", "person", "via", "lock")]
    changes += [{"seq": 9}, {"person": "mec", "via": "ommand"}, {"grants": Grants(write=("/a",))}, {"grants": Grants()}]
    statements = [approval_statement(approval.model_copy(update=change)) for change in [{}, *changes]]
    assert [SIGNER.public.signed(each, approval.signature) for each in statements] == [True] + [False] * len(changes)


def test_guarantee_2_a_revoked_approval_cannot_be_used_or_copied():
    story = Story()
    old = story.do("approve")
    story.do("revoke")
    assert story.refuses(old.model_copy(update={"seq": 4})) is Code.NOT_APPROVED
    story.do("approve")
    assert story.refuses("start", approval=old.seq) is Code.NOT_APPROVED


def test_removal_frees_neither_a_number_nor_a_refused_hash():
    assert Story("approve start").refuses("remove") is Code.WRONG_STATUS
    story = Story("reject remove")
    assert (story.state.extensions, story.state.refused, story.state.next_revision("x")) == ({}, {digest(b"r1")}, "r2")
    assert story.refuses("define", "r1") is Code.WRONG_STATUS
    assert story.refuses("define", "r02") is Code.NOT_FOUND


def test_guarantee_6_inside_a_turn_only_what_changes_no_tool_is_allowed():
    story = Story("approve start")
    story.state.in_turn = True
    for step in ("define", "approve", "reject", "revoke", "start", "rollback", "stop", "suspend", "remove"):
        assert story.refuses(step) is Code.SESSION_BUSY
    for step in ("fail", "restart", "intend"):
        story.do(step)
    assert story.refuses("fail", intent="i1") is Code.WRONG_STATUS


def test_guarantee_6_intents_settle_in_order_once_each_and_as_asked():
    story = Story("approve intend")
    story.do("intend", "r2", request="define")
    assert story.refuses("intend", intent="i1") is story.refuses("define", "r2", intent="i2") is Code.WRONG_STATUS
    assert story.refuses("fail", "r2", intent="i1") is Code.HASH_MISMATCH
    story.do("start", intent="i1", actor="model")
    assert story.refuses("fail", intent="i1") is Code.WRONG_STATUS
    story.do("fail", "r2", intent="i2")
    assert (story.state.intents, story.state.next_revision("x")) == ({}, "r3")


def test_guarantee_7_the_new_revision_serves_before_the_old_one_stops():
    story = Story("approve start")
    for step in ("define", "approve", "fail"):
        story.do(step, "r2")
        assert story.state.extension("x").running.target.revision == "r1"
    for step, revision in [("start", "r2"), ("stop", "r1")]:
        story.do(step, revision)
        assert story.state.extension("x").running.target.revision == "r2"


def test_only_the_person_lifts_a_guard_even_one_that_is_suspended():
    story = Story("approve")
    story.do("start", guard=True)
    for step in ("define", "approve", "intend"):
        story.do(step, "r2")
    assert story.refuses("start", "r2", actor="model", intent="i1") is Code.PERMISSION_DENIED
    story.do("suspend", actor="host")
    assert story.refuses("stop", actor="model") is story.refuses("stop", actor="host") is Code.PERMISSION_DENIED
    assert story.state.extension("x").guard
    story.do("stop")
    assert not story.state.extension("x").guard


MOVES = st.tuples(
    st.sampled_from([*STEPS, "approve", "start", "define", "remove", "intend", "fail"]),
    st.sampled_from(["r1", "r1", "r2"]),
    st.sampled_from(["person", "person", "model", "host"]),
)


@effort(100)
@given(st.lists(MOVES, min_size=10, max_size=30))
def test_guarantee_2_in_any_history_only_what_a_person_approved_runs_and_a_replay_agrees(moves):
    story, approved = Story(), set()
    for step, revision, actor in moves:
        with contextlib.suppress(SaysoError):
            story.do(step, revision, actor=actor)
            if step == "approve" and actor == "person":
                approved.add(revision)
            elif step == "revoke":
                approved.remove(revision)
        assert {each.target.revision for each in story.state.revisions(Status.RUNNING)} <= approved
    replayed = Lifecycle("s", SIGNER.public)
    for receipt in story.written:
        replayed.check(again := RECEIPT.validate_json(receipt.model_dump_json()))
        replayed.apply(again)
        assert again.outcome() == receipt.outcome()
    assert (replayed.extensions, replayed.intents) == (story.state.extensions, story.state.intents)


RECEIPT = TypeAdapter(r.AnyReceipt)


def test_a_hash_is_blake3_and_always_whole():
    assert digest(b"") == "af1349b9f5f9a1a6a0404dea36dcc9499bcb25c9adc112b7cc9a93cae41f3262"
    assert check_hash("A" * 64) == "a" * 64
    for text in ("a" * 63, "a" * 64 + "\n", "g" * 64):
        with pytest.raises(SaysoError, match="not a whole hash"):
            check_hash(text)


@pytest.mark.parametrize("text", ["", "../a", "a.b", "-a", "a\n", "é", "a" * 65])
def test_an_id_is_never_a_path_or_an_option(text):
    with pytest.raises(SaysoError, match="cannot be an extension id"):
        check_id(text)


def test_guarantee_2_only_the_lifecycle_issues_a_permit_and_only_for_what_is_approved():
    lifecycle, target = Lifecycle("s", SIGNER.public), Target("s", "x", "r1", "0" * 64)
    named = vars(target) | {"actor": "person"}
    lifecycle.apply(r.Defined(**named))
    with pytest.raises(SaysoError, match="x r1 is not approved"):
        lifecycle.permit(target, "person")
    lifecycle.apply(approval := r.Approved(**named, seq=1, person="ada", via="test", grants=Grants()))
    assert lifecycle.permit(target, "person").approval == approval
    with pytest.raises(TypeError, match=r"only Lifecycle\.permit"):
        Permit(target, approval, False, object())
    lifecycle.in_turn = True
    with pytest.raises(SaysoError, match="cannot change inside a turn"):
        lifecycle.permit(target, "person")
