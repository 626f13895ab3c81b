"""Using the viewer in a real browser."""

import asyncio

import pytest
from playwright.async_api import expect

from sayso.ledger import events as e
from sayso.values.messages import Image, Thinking, ToolCall, ToolSpec
from sayso_approvals import receipts as r
from sayso_approvals.permissions import Grants
from scribe import SOURCE
from stories import eventful, forge, forked, violations

SCRIPT = "<script>alert(1)</script>"
FOCUS = """() => {
    const node = document.activeElement, box = node.getBoundingClientRect();
    const seen = box.bottom > 0 && box.top < innerHeight && getComputedStyle(node).outlineStyle !== "none";
    return seen ? node.dataset.id ?? (node.className || node.name) : `lost on ${node.tagName}`;
}"""

pytestmark = pytest.mark.asyncio(loop_scope="module")


async def test_a_script_in_every_field_stays_text(page, viewer, scribe):
    def x(field):
        return f"{field}{SCRIPT}<img src=x onerror=alert(1)>"

    session = scribe(f"/{x('workspace')}", parent=e.Parent(session=f"parent{SCRIPT}", seq=1)).save()
    session.add(e.Titled(title=x("title")))
    session.add(e.PromptStored(hash="s", text=x("system")))
    session.add(e.ToolsStored(hash="t", tools=(ToolSpec(name=x("spec"), description=x("about"), input_schema={}),)))
    session.add(e.ConstraintAdded(id=x("rule"), text=x("constraint")))
    session.define()
    target = session.define(source=SOURCE.replace("Count words.", x("purpose")).replace("Count the", x("doc")))
    launch = session.start(target, session.approve(target, x("person"), Grants(read=(x("/grant"),))))
    session.add(r.Denied(**target, actor="model", code=x("refusal"), message=x("why")))
    prompt = session.begin(x("prompt"))
    session.add(e.Briefed(turn=1, text=x("briefing")))
    session.add(e.Prompted(turn=1, text="\u202eflip", origin=x("origin")))
    call = ToolCall(id=x("id"), name=x("tool"), arguments={x("key"): x("value")})
    reply = session.reply(Thinking(text=x("thought")), x("reply"), call)
    started = session.add(e.ToolStarted(turn=1, reply=reply.seq, tool_call=call.id, tool=call.name, launch=launch.seq))
    image = Image(media_type=x("media"), data=x("data"))
    session.result(started, x("result"), code=x("code"), diff=x("+diff"), image=image)
    session.add(e.Requested(turn=1, model=x("model"), system="s", tools="t"))
    session.end()
    session.compact(x("summary"), prompt)
    session.journal.seal()

    views = {
        "": "title workspace",
        f"hash/{target['hash']}": "person purpose workspace",
        "search?text=%3Cscript%3E&limit=50": "title system spec constraint person why prompt briefing thought summary",
        f"s/{session.id}/chat": "title prompt briefing origin thought reply tool key value result code media model",
        f"s/{session.id}/trajectory": "workspace system spec rule constraint person why prompt tool model summary",
        f"s/{session.id}/trajectory/{started.seq + 1}": "id result code diff media",
        f"s/{session.id}/extensions": "purpose doc person grant refusal why",
        f"s/{session.id}/lineage": "title parent",
    }
    for view, fields in views.items():
        await page.goto(f"{viewer.url}#/{view}")
        for field in fields.split():
            await expect(page.locator("main")).to_contain_text(field + SCRIPT)
        assert await page.locator("main script, main img").count() == 0
        assert "\u202e" not in await page.locator("main").text_content()
    assert await page.title() == f"{x('title')} · sayso"


@pytest.mark.slow
async def test_a_long_session_is_read_by_keyboard_and_the_focus_stays_in_sight(page, scribe):
    session = scribe()
    for number in range(110):
        prompt, _ = session.chat(f"message {number}" + "\nmore" * 200 * (number == 109))
    session.save()
    last = session.journal.next_seq - 1

    async def focus_after(*keys):
        await page.keys(*keys)
        return await page.evaluate(FOCUS)

    await page.visit()
    assert await focus_after("Enter", "2") == str(last)
    assert await focus_after(*"kkkk", "Enter") == "detail"
    await expect(page.locator(".citation")).to_have_text(session.cite(prompt))
    await page.keys("PageDown")
    assert await page.locator(".detail").evaluate("pane => pane.scrollTop") > 200
    assert await focus_after("Shift+Tab") == str(prompt.seq)
    assert await focus_after("Tab", "j") == "detail"
    assert await focus_after("Escape") == str(prompt.seq + 1)
    assert int(await focus_after("PageUp", "PageUp")) < prompt.seq - 10
    assert await focus_after("Home") == "0"

    async with asyncio.timeout(120):  # Scrolling loses no row, and keeps a bounded number of them.
        while not await page.locator(f".event[data-id='{last}']").count():
            await page.locator(".feed").evaluate("feed => feed.scrollTo(0, feed.scrollHeight)")
    lines = await page.locator(".event .seq").all_text_contents()
    assert lines == [str(line) for line in range(last - 398, last + 2)]
    assert await page.evaluate("document.activeElement.matches('.event')")

    await page.keyboard.type("fe 77")
    await page.keys("Enter")
    await expect(page.locator(".event .text")).to_have_text(["message 77"])
    await page.keys("Enter", "c")
    await expect(page.locator(".message:focus .prose")).to_have_text("message 77")
    assert await focus_after("Tab") == "cite"
    await page.keys("?")
    await expect(page.get_by_role("dialog", name="Keys")).to_be_visible()
    assert await focus_after("Escape") == "cite"


@pytest.mark.slow
async def test_back_returns_to_the_place_in_the_chat_the_hits_and_the_filter(page, scribe):
    session = scribe()
    for number in range(80):
        session.chat(f"needle {number}")
    session.save()
    place = "[document.activeElement.dataset.id, Math.round(document.activeElement.getBoundingClientRect().top)]"

    async def there_and_back():
        before = await page.evaluate(place)
        await page.keys("Enter")
        await expect(page.locator(".session .row[aria-current], .message").first).to_be_visible()
        await page.go_back()
        await page.settled()
        assert before[0] and await page.evaluate(place) == before

    await page.visit(f"s/{session.id}/chat")
    await page.keys("Home", "PageDown", "PageDown", "j")
    await there_and_back()

    await page.visit("search?text=needle&role=user")
    await page.get_by_role("button", name="More hits").press("Enter")
    await page.settled()
    await page.keys("j")
    await there_and_back()
    await expect(page.locator(".card")).to_have_count(40)
    await expect(page.get_by_label("role")).to_have_value("user")

    await page.keys("g")
    await page.keyboard.type("fneed\n")
    await there_and_back()
    await expect(page.locator("[name=filter]")).to_have_value("need")


@pytest.mark.slow
async def test_a_bad_filter_is_explained_and_times_have_dates(page, scribe):
    session = scribe()
    prompt, _ = session.chat("hello")
    session.save()
    await page.visit(f"s/{session.id}/trajectory?turn=two")
    await expect(page.get_by_role("alert")).to_have_text("“two” is no turnGive a whole number, such as 3.")
    await page.get_by_label("Turn", exact=True).fill("1")
    await page.get_by_label("role").select_option("user")
    await expect(page.locator(".event > *")).to_have_text(
        [str(prompt.seq + 1), prompt.time[:19].replace("T", " "), "message/user", "hello", ""]
    )


@pytest.mark.slow
async def test_each_view_passes_axe_and_fits_a_narrow_window(page, scribe):
    story = eventful(session := scribe())
    child = forked(session)
    damaged = scribe().save()
    damaged.chat("w" * 500)
    line = forge(damaged, damaged.define())
    overflowing = """() => [...document.querySelectorAll("html, .scroll, .feed, .detail")]
        .filter((each) => each.scrollWidth > each.clientWidth).map((each) => each.className)"""
    views = {
        "": "light",
        "search?text=mallory": "dark",
        f"s/{session.id}/chat": "light",
        f"s/{damaged.id}/trajectory/L{line}": "light",
        f"s/{session.id}/extensions": "dark",
        f"s/{child}/lineage": "dark",
        f"hash/{story.third['hash']}": "light",
    }
    for view, scheme in views.items():
        await page.emulate_media(color_scheme=scheme)
        await page.set_viewport_size({"width": 1100, "height": 700})
        await page.visit(view)
        assert await violations(page) == [], view
        dark = await page.evaluate("matchMedia('(prefers-color-scheme: dark)').matches")
        await expect(page.locator("body")).to_have_css("color", "rgb(226, 230, 227)" if dark else "rgb(29, 34, 32)")
        await page.set_viewport_size({"width": 360, "height": 640})
        assert await page.evaluate(overflowing) == [], view
    await page.visit("missing")  # And axe does find a fault where there is one.
    await page.evaluate("document.querySelector('.brand img').removeAttribute('alt')")
    assert [rule for rule, *_ in await violations(page)] == ["image-alt"]


async def test_the_box_opens_a_citation_and_searches_for_a_time(page, viewer, scribe):
    session = scribe().save()
    prompt = session.begin("it failed at 12:30:31")
    session.end()
    await page.goto(viewer.url)
    await expect(page.get_by_role("heading", name="1 session")).to_be_visible()
    await page.keyboard.press("/")
    await page.keyboard.type("12:30:31\n")
    await expect(page.locator("mark")).to_have_text("12:30:31")
    citation = session.cite(prompt)
    await page.keyboard.press("/")
    await page.keyboard.type(f"{citation}\n")
    await expect(page.get_by_role("complementary", name="Event").locator(".citation")).to_have_text(citation)


@pytest.mark.slow
async def test_escape_closes_a_detail_pane_that_is_still_loading(page, viewer, scribe):
    session = scribe()
    session.chat("hello")
    session.save()
    await page.route("**/api/event?*", lambda route: None)  # It is never answered.
    await page.goto(f"{viewer.url}#/s/{session.id}/trajectory/2")
    await expect(page.locator(".event[aria-current] .seq")).to_have_text("3")
    await expect(page.locator(".detail")).to_be_visible()
    await page.keyboard.press("Escape")
    await expect(page.locator(".detail")).to_be_hidden()
    await expect(page.locator(".detail .citation")).to_have_count(0)
