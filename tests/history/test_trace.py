import pytest

from sayso.history.queries import Trace, Window
from sayso.ledger import events as e
from sayso_approvals import receipts as r
from sayso_approvals.errors import Code, SaysoError


@pytest.fixture
def linked(history):
    def trace(session, event):
        found = {}
        for link in history.trace(Trace(citation=session.cite(event))).links:
            found.setdefault(link.relation, []).append(link.seq)
        return found

    return trace


def test_a_result_leads_to_the_approval_it_ran_under_and_to_no_other(scribe, linked):
    session = scribe().save()
    target = session.define()
    first = session.approve(target)
    session.add(r.Revoked(**target, actor="person"))
    second = session.approve(target)
    launch = session.start(target, second)
    session.begin("count")
    checkpoint = session.call("count_words", {"text": "a b"}, launch=launch)
    result = session.result(checkpoint, "2")
    ended = session.end()
    session.add(r.Stopped(**target, actor="person"))
    session.approve(target)
    assert linked(session, result) == {
        "call": [checkpoint.reply],
        "checkpoint": [checkpoint.seq],
        "turn-start": [session.started.seq],
        "turn-end": [ended.seq],
        "launch": [launch.seq],
        "approval": [second.seq],
        "revision": [first.seq - 1],
        "source": [first.seq - 2],
    }
    assert linked(session, second)["launch"] == [launch.seq]
    assert "launch" not in linked(session, first)


def test_a_call_id_that_is_used_again_does_not_cross_the_links(scribe, linked):
    session = scribe().save()
    session.begin("define two")
    calls, intents, targets = [], [], []
    for number, name in enumerate(["one", "two"], 1):
        calls.append(session.call("extension_define", {"id": name}, id="same"))
        targets.append(session.target(name, f"# {name}") | {"intent": f"i{number}", "turn": 1, "tool_call": "same"})
        intents.append(session.add(r.IntentScheduled(**targets[-1], actor="model", request="define")))
        session.result(calls[-1], "scheduled")
    session.end()
    defined = [session.add(r.Defined(**target, actor="model")) for target in targets]
    approval = session.approve({name: targets[0][name] for name in ("session", "extension", "revision", "hash")})
    for call, intent, outcome in zip(calls, intents, defined, strict=True):
        assert linked(session, outcome)["call"] == [call.seq]
        assert (linked(session, call)["intent"], linked(session, call)["outcome"]) == ([intent.seq], [outcome.seq])
    assert linked(session, calls[0])["approval"] == [approval.seq]
    assert "approval" not in linked(session, calls[1])


def test_requests_queued_messages_and_turns_link_both_ways(scribe, linked):
    session = scribe().save()
    system = session.add(e.PromptStored(hash="s", text="Be brief."))
    prompt = session.begin("go")
    queued = session.add(e.Queued(turn=1, kind="steering", text="faster"))
    reply = session.reply("ok")
    delivered = session.add(e.Prompted(turn=1, text="faster", queued=queued.seq))
    session.end()
    assert linked(session, reply)["request"] == [session.request.seq]
    assert linked(session, session.request)["reply"] == [reply.seq]
    assert linked(session, session.request)["system-prompt"] == [system.seq]
    assert linked(session, queued)["delivered"] == [delivered.seq]
    assert linked(session, delivered)["queued"] == [queued.seq]
    assert linked(session, session.started)["member"] == list(range(prompt.seq, delivered.seq + 1))


def test_a_compaction_names_what_it_shadowed_and_kept(scribe, linked):
    session = scribe().save()
    old, middle = session.chat("old"), session.chat("middle")
    first = session.compact("first", middle[0])
    new = session.chat("new")
    second = session.compact("second", new[0])
    old_seqs, middle_seqs, new_seqs = ([event.seq for event in turn] for turn in (old, middle, new))
    assert linked(session, first) == {"shadowed": old_seqs, "kept": middle_seqs, "shadowed-by": [second.seq]}
    assert linked(session, second) == {"shadowed": [first.seq, *middle_seqs], "kept": new_seqs}
    assert linked(session, old[0])["shadowed-by"] == [first.seq]
    links = linked(session, middle[0])
    assert (links["kept-by"], links["shadowed-by"]) == ([first.seq], [second.seq])


def test_a_long_run_of_links_keeps_both_ends_and_counts_the_rest(scribe, history):
    session = scribe()
    turns = [session.chat("text") for _ in range(31)]
    compaction = session.compact("summary", turns[-1][0])
    session.save()
    found = history.trace(Trace(citation=session.cite(compaction)))
    shadowed = [link.seq for link in found.links if link.relation == "shadowed"]
    assert (shadowed[0], shadowed[-1], len(shadowed)) == (turns[0][0].seq, turns[-2][1].seq, 20)
    assert found.omitted == {"shadowed": 40}


def test_a_window_stops_at_the_ends_and_cites_real_lines(scribe, history):
    session = scribe()
    prompt, _ = session.chat("hello")
    session.save()
    events = history.window(Window(citation=session.cite(prompt), before=50, after=50)).events
    lines = session.path.read_text().splitlines()
    assert len(events) == len(lines)
    for event in events:
        assert f'"type":"{event.type}","seq":{event.seq},' in lines[int(event.citation.split(":")[2]) - 1]
    assert [each.seq for each in history.window(Window(citation=session.cite(prompt), before=0, after=1)).events] == [
        prompt.seq,
        prompt.seq + 1,
    ]


def test_lineage_marks_a_missing_parent_and_stays_in_the_workspace(scribe, history, tmp_path):
    def fork(parent, *folder):
        return scribe(*folder, parent=e.Parent(session=parent.id, seq=1)).save()

    root = scribe().save()
    child = fork(root)
    grandchild = fork(child)
    abroad = fork(child, tmp_path / "other")
    returned = fork(abroad)
    assert [each.id for each in history.lineage(root.id).descendants] == [child.id, grandchild.id]
    assert [(each.id, each.missing) for each in history.lineage(returned.id).ancestors] == [(abroad.id, True)]
    root.path.unlink()
    family = history.lineage(grandchild.id)
    assert [(each.id, each.missing) for each in family.ancestors] == [(child.id, False), (root.id, True)]
    assert family.session.forked_at == f"{child.id}:1:2"
    with pytest.raises(SaysoError) as refused:
        history.lineage(abroad.id)
    assert refused.value.code is Code.SESSION_NOT_FOUND
