"""The viewer and the terminal show one review, and one verdict."""

import json

import pytest
from pydantic_core import to_json

from driving import events
from sayso.ledger import events as e
from sayso.ledger.lines import chain_of, chained
from sayso.session.records import Records
from sayso.session.remote import Remote
from sayso_approvals.errors import SaysoError
from sayso_approvals.permissions import Grants
from scribe import SOURCE
from stories import NETWORKED, append, forge


@pytest.mark.parametrize("removed", [False, True])
async def test_a_host_that_was_only_ever_rejected_is_new_in_both(session, api, removed):
    extensions = session.extensions
    await extensions.approve(await extensions.define("x", SOURCE))
    await extensions.define("x", NETWORKED)
    await extensions.reject("x", "r2")
    if removed:
        await extensions.remove("x")
    await extensions.define("x", NETWORKED.replace("# ///\n", '# run = ["true"]\n# ///\n'))

    review = await Remote(session.settings, session.id).show("x")
    assert api(f"sessions/{session.id}/extensions/x/r3")["review"] == json.loads(to_json(review))
    assert review.baseline == "r1"
    assert [power.new for power in review.powers if "api.example.com" in power.text] == [True]
    assert api(f"sessions/{session.id}/extensions/x/r2")["review"]["baseline"] == "r1"


def test_a_review_as_approved_has_the_baseline_of_that_time(api, scribe):
    session = scribe().save()
    first, second, _ = (session.approve(session.define(source=f"{SOURCE}# {each}\n")) for each in "abc")
    path = f"sessions/{session.id}/extensions/words"
    assert api(f"{path}/r1?at={first.seq}")["review"]["baseline"] is None
    assert api(f"{path}/r2?at={second.seq}")["review"]["baseline"] == "r1"
    assert api(f"{path}/r2?at={second.seq - 1}")["approval"] is None


def rewritten(session):
    """An edit with a new chain, which only the next seal gives away."""
    data = b""
    for line in session.path.read_bytes().replace(b"honest", b"forged").splitlines():
        data += chained(line.rpartition(b',"chain"')[0] + b"}", chain_of(data))
    session.path.write_bytes(data)


def too_new(session):
    data = session.path.read_bytes()
    session.path.write_bytes(data + chained(b'{"type":"from/tomorrow"}', chain_of(data)))


def other_key(session):
    session.store.home.key.write_bytes(b"k" * 32)
    for path in session.store.home.known_keys.iterdir():
        path.unlink()


CHANGES = {
    "forged": (lambda session: forge(session, session.define()), "damaged", None),
    "bad seal": (lambda session: append(session, e.Seal(signature="00")), "damaged", None),
    "rewritten": (rewritten, "damaged", "unsigned"),
    "no outside seal": (lambda session: (session.store.home.seals / session.id).unlink(), "damaged", "unverified"),
    "other key": (other_key, "unknown key", "unverified"),
    "too new": (too_new, "too new", None),
}


@pytest.mark.parametrize(("change", "word", "doubt"), CHANGES.values(), ids=CHANGES)
def test_guarantee_9_every_answer_has_the_verdict_of_audit_verify(api, scribe, store, change, word, doubt):
    session = scribe().save()
    approval = session.approve(session.define("honours"))
    prompt, _ = session.chat("honest words")
    assert api(f"sessions/{session.id}/verification")["word"] == "verified"
    change(session)
    with pytest.raises(SaysoError) as raised:
        Records(store.home).verify(session.id)

    search = api("search?text=words&role=user")
    verdicts = [
        api(f"sessions/{session.id}/verification"),
        api("sessions")[0]["verdict"],
        api(f"sessions/{session.id}")["verdict"],
        api(f"sessions/{session.id}/lineage")["session"]["verdict"],
        api(f"hashes/{approval.hash}")["failing"][session.id],
        search["failing"][session.id],
    ]
    assert {(each["word"], each["message"]) for each in verdicts} == {(word, raised.value.message)}
    assert search["hits"][0]["doubt"] == api(f"event?citation={session.cite(prompt)}")["doubt"] == doubt
    revision = api(f"sessions/{session.id}/extensions/honours/r1")
    assert (revision["source"], revision["approval"] is None) == (SOURCE, doubt == "unverified")


def test_an_approval_of_other_paths_than_its_source_declares_is_told_so(api, scribe):
    session = scribe().save()
    approval = session.approve(session.define(), grants=Grants(write=("/a", "/b")))
    found = api(f"sessions/{session.id}/extensions/words/r1?at={approval.seq}")
    assert "binds other paths" in found["problem"] and found["approval"]["grants"]["write"] == ["/a", "/b"]


def test_a_stored_source_has_its_hidden_characters_spelled_out(api, scribe):
    session = scribe()
    session.define(source=f"{SOURCE}# a\u200bb\n")
    [stored] = events(session.save().path, "source/stored")
    assert api(f"event?citation={session.id}:{stored['seq']}")["source"].endswith("# a<U+200B>b\n")
