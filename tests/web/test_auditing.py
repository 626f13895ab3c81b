"""What an auditor relies on, in a real browser."""

import re

import pytest
from playwright.async_api import expect

from sayso.config.blocklist import set_blocked
from sayso.disk.home import Home
from sayso.ledger import events as e
from sayso.session.exported import opened
from sayso_approvals import receipts as r
from sayso_approvals.permissions import Grants
from stories import BIG, HOST, append, eventful, follow_a_result, forge, forked

pytestmark = pytest.mark.asyncio(loop_scope="module")


async def test_a_result_leads_to_the_approval_under_which_it_ran(page, scribe):
    await follow_a_result(page, scribe())


@pytest.mark.slow
async def test_a_revision_is_compared_with_the_last_approved_or_with_any_other(page, scribe):
    eventful(session := scribe())
    await page.visit("search?text=zeppelin")
    await page.keys("Enter", "a")
    await expect(page.locator(".revision h2")).to_have_text("words r3running")
    await expect(page.locator(".approval")).to_contain_text("Approved on the signatures of bo, cy")
    await expect(page.locator(".powers li:has(.badge)")).to_have_text([f"Send requests to {HOST} new"])
    await expect(page.locator(".diff")).to_contain_text("--- r1")
    await page.keys("v", "End")
    await expect(page.locator(".diff")).to_contain_text("--- r2")
    await expect(page.locator(".powers .badge")).to_have_count(0)
    await expect(page.get_by_label("Compared with")).to_be_focused()
    await expect(page.locator(".timeline [tabindex='0']")).to_have_count(1)  # The receipts are one stop for Tab.

    await page.visit(f"s/{session.id}/trajectory?type=source")
    await page.keys("k", "Enter", "a")
    await expect(page.locator(".revision h2")).to_have_text("words r2rejected")
    for wrong in ("extensions/wrods", "extensions/words/r9", "extensions/words/r1?against=r9", "chat/x", "tab"):
        await page.visit(f"s/{session.id}/{wrong}")
        await expect(page.get_by_text("Not found", exact=True)).to_be_visible()


async def test_guarantee_9_a_forged_approval_is_trusted_in_no_view(page, scribe):
    session = scribe().save()
    session.chat("honest words")
    line = forge(session, session.define())
    views = ("search?text=mallory", *(f"s/{session.id}/{tab}" for tab in ("chat", f"trajectory/L{line}", "extensions")))
    for view in ("", f"s/{session.id}/lineage", *views):
        await page.visit(view)
        await expect(page.locator("main")).to_contain_text(f"damaged at line {line}")
        await expect(page.locator("main [data-tone=good]:not(.live)")).to_have_count(0)
        if view in views:
            forged = page.locator(".row, .timeline li, .reference").filter(has_text="mallory")
            await expect(forged.first).to_be_visible()
            await expect(forged.filter(has_not_text="unverified")).to_have_count(0)
    await expect(page.locator(".revision")).to_contain_text("Not approved, as far as the ledger verifies")


async def test_guarantee_9_lines_added_to_a_closed_session_are_marked_although_it_verifies(page, scribe):
    session = scribe().save()
    session.chat("honest words")
    session.journal.close()
    append(session, e.TurnStarted(turn=2), e.Prompted(turn=2, text="added words"))
    await page.visit()
    await expect(page.locator(".card .badge")).to_have_text(["verified", "2 unsigned lines"])
    for view in ("search?text=words", f"s/{session.id}/chat"):
        await page.visit(view)
        await expect(page.locator(".row", has_text="unsigned")).to_contain_text(["added words"])
        await expect(page.locator(".row", has_text="honest words")).not_to_contain_text("unsigned")


@pytest.mark.slow
async def test_the_chat_has_the_models_order_and_all_that_happened(page, scribe):
    eventful(session := scribe())
    await page.visit(f"s/{session.id}/chat")
    await expect(page.locator(".message > .heading > strong")).to_have_text(
        [
            *("Person", "Model", "Result of count_words", "Model", "Summary of 4 earlier messages", "Person"),
            *("Model", "Result of count_words", "Model", "Result of bash", "Turn 2 did not finish"),
        ]
    )
    await expect(page.locator(".message").last).to_contain_text("the provider refused the key")
    await expect(page.locator(".call").first).to_contain_text(str(BIG))
    notes = ["approved by bo, cy", f"reached {HOST}", "wc -w", "asked small", "rewrote the result", "j1", "status 2"]
    notes += ["was put back", "turn 1 changed 1 file: a.txt", "turn 1 was undone"]
    await expect(page.locator(".note .text")).to_contain_text(notes)
    for index, width in enumerate((100, 120)):
        await expect(page.locator(".message img").nth(index)).to_have_js_property("naturalWidth", width)
    await page.get_by_text("988 more lines").click()
    await expect(page.locator("details pre")).to_have_text(re.compile(r"^12 x+\n(.+\n){986}999 x+$"))
    await page.keys("f")
    await expect(page.locator(".row").first).to_contain_text("Summary of 4")


@pytest.mark.slow
async def test_an_open_session_follows_a_compaction_a_fork_a_kill_and_tampering(page, scribe):
    session = scribe().save()
    await page.visit(f"s/{session.id}/chat")
    await expect(page.get_by_text("Nothing here")).to_be_visible()
    session.chat("first words")
    kept, _ = session.chat("second words")
    for number in range(8):
        session.chat(f"filler {number}")
    await expect(page.locator(".message")).to_have_count(20)
    await page.keys("Home", "j")
    session.compact("the gist", kept)
    await expect(page.locator(".message[data-surface=shadowed] .prose")).to_have_text(["first words", "ok"])
    await expect(page.locator(".message .prose").nth(2)).to_have_text("the gist")
    await expect(page.locator(".message").nth(1)).to_be_focused()

    await page.keys("4")
    child = forked(session)
    await expect(page.locator(".tree")).to_contain_text(child)

    await page.keys("3")
    session.start(target := session.define(), session.approve(target))
    await expect(page.locator(".revision h2")).to_have_text("words r1running")
    session.begin("third words")
    await expect(page.locator(".top .badge")).to_have_text(["verified", "running"])
    await expect(page.locator(".timeline li")).to_have_count(3)
    await expect(page.locator(".timeline .badge")).to_have_count(0)
    session.journal.close()  # As a kill does, it lets go of the ledger and writes nothing.
    await expect(page.locator(".timeline .badge")).to_have_text(["unsigned"] * 3)
    await expect(page.locator(".revision h2")).to_have_text("words r1suspended")
    await expect(page.locator(".top .badge")).to_have_text(["verified"])
    await expect(page.locator(".top .notice")).to_contain_text("cut off in turn 11")

    await page.keys("2")
    line = forge(session, target)
    await expect(page.get_by_role("alert")).to_contain_text(f"This ledger is damaged at line {line}")
    await expect(page.locator(".event").filter(has_text="third words")).to_contain_text("unsigned")
    session.path.write_bytes(session.path.read_bytes().replace(b"second words", b"Second words"))
    await expect(page.get_by_role("alert")).to_contain_text(f"damaged at line {kept.seq + 1}")
    await expect(page.get_by_role("alert")).to_contain_text(f"Nothing is shown from line {kept.seq + 1} on.")
    await expect(page.locator(".event").last).to_contain_text("turn 2 began")


@pytest.mark.slow
async def test_a_result_that_forks_copied_leads_to_the_first_call_and_its_approval(page, scribe):
    story = eventful(session := scribe())
    grandchild = forked(session, forked(session))
    await page.visit(f"search?text=xylophone&session={grandchild}")
    await page.keys("Enter")
    copied = page.locator("section", has=page.get_by_role("heading", name="Copied by a fork"))
    await expect(copied.locator(".label")).to_have_text(["original", "call", "launch", "approval"])
    await copied.get_by_role("link", name="approval").click()
    await expect(page.locator(".citation")).to_have_text(session.cite(story.approval))


async def test_a_hash_has_one_page_for_all_sessions(page, scribe, store):
    story = eventful(session := scribe())
    other = scribe().save()
    target = other.define("counter", story.source)
    other.approve(target, "dee", Grants())
    other.add(r.Revoked(**target, actor="person"))
    set_blocked(store.home, target["hash"], "it leaks")
    await page.visit()
    await page.keys("/")
    await page.keyboard.insert_text(target["hash"].upper())
    await page.keys("Enter")
    await expect(page.get_by_role("heading", level=2)).to_have_text("counter, words")
    told = {
        "Who approved it": "bo, cy.*dee",
        "Where it was refused": f"revoked.*{other.id}",
        "Where it ran": f"{session.id}1 call",
        "What it reached": f"{HOST}{session.id}",
        "Programs that it ran": "wc",
        "Source": "A zeppelin",
    }
    for title, pattern in told.items():
        await expect(page.locator("section", has_text=title)).to_contain_text(re.compile(pattern))
    await expect(page.get_by_role("alert")).to_contain_text("it leaks")
    await page.get_by_role("link", name="wc").press("Enter")
    await expect(page.locator(".event .text")).to_have_text(["words r3 used run: wc -w"])
    await page.go_back()
    await page.get_by_role("link", name="words r3").click()
    await expect(page.locator(".revision h2")).to_have_text("words r3blockedrunning")


class TestReceiptsOnly:
    @pytest.fixture
    def story(self, scribe):
        return eventful(scribe())

    @pytest.fixture
    def records(self, records, story, tmp_path):
        records.export(story.session.id, tmp_path / "export", receipts_only=True)
        with opened(Home.locate(tmp_path / "other home"), tmp_path / "export") as export:
            yield export

    async def test_it_names_whose_key_signed_it_and_counts_nothing_that_was_left_out(self, page, story, store):
        set_blocked(store.home, story.third["hash"], "it leaks")
        await page.visit()
        await page.keys("Enter")
        await expect(page.locator(".top .heading")).to_have_text("Receipts onlyverified with another keyexport")
        await expect(page.locator(".revision h2")).to_have_text("words r3blockedrunning")
        await expect(page.locator(".side .button")).to_have_text(["All its events", "Endpoints and programs"])
        await page.keys("h")
        await expect(page.get_by_role("status")).to_contain_text("a key that this machine does not hold")
        await expect(page.locator("section", has_text="What it reached")).to_contain_text(HOST)
        await expect(page.locator("section", has_text="Where it ran")).not_to_contain_text("call")
