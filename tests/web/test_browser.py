"""The viewer in a real Chromium."""

import asyncio
import io
import shutil

import pytest
import pytest_asyncio
from PIL import Image as Canvas
from playwright.async_api import async_playwright, expect

from sayso.ledger import events as e
from sayso.values.messages import Image, Thinking, ToolCall, ToolSpec, image_in
from sayso_approvals import receipts as r
from sayso_approvals.permissions import Grants
from scribe import SOURCE

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
FLAGS = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"
SCRIPT = "<script>alert(1)</script>"

pytestmark = [
    pytest.mark.skipif(not CHROMIUM, reason="Chromium is not on PATH (on Debian: apt-get install chromium)"),
    pytest.mark.asyncio(loop_scope="module"),
]
expect.set_options(timeout=30_000)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser():
    async with async_playwright() as playwright:
        yield await playwright.chromium.launch(executable_path=CHROMIUM, args=[*FLAGS.split(), "--disable-sync"])


@pytest_asyncio.fixture(loop_scope="module")
async def page(browser, viewer):
    """A page that must end without an error, a dialog, or a request to anyone but the viewer."""
    page, faults = await browser.new_page(), []
    origin = viewer.url.partition("?")[0]
    page.on("pageerror", faults.append)
    page.on("dialog", faults.append)
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("request", lambda request: request.url.startswith((origin, "data:")) or faults.append(request.url))
    yield page
    await page.close()
    assert faults == []


async def test_a_search_hit_leads_to_a_tool_result_and_on_to_its_approval(page, viewer, scribe):
    session = scribe().save()
    target = session.define()
    approval = session.approve(target)
    launch = session.start(target, approval)
    session.begin("count")
    result = session.result(session.call("count_words", {"text": "a"}, launch=launch), "🚀 one xylophone")
    session.end()

    await page.goto(viewer.url)
    await expect(page.get_by_role("heading", name="1 session")).to_be_visible()
    await page.keyboard.press("/")
    await page.keyboard.type("xyloph\n")
    await expect(page.locator("mark")).to_have_text("xyloph")
    await page.keyboard.press("j")
    await page.keyboard.press("Enter")
    detail = page.get_by_role("complementary", name="Event")
    await expect(detail.locator(".cite")).to_have_text(session.cite(result))
    await detail.get_by_role("link", name="approval extension/approved").click()
    await expect(detail.locator(".cite")).to_have_text(session.cite(approval))
    await expect(detail).to_contain_text(approval.signature)
    await page.keyboard.press("ArrowDown")
    await expect(detail.locator(".cite")).to_have_text(session.cite(launch))
    await detail.get_by_role("link", name="words r1", exact=True).click()
    await expect(page.locator(".approval")).to_contain_text("Approved by ada")
    await expect(page.locator(".source")).to_have_text(SOURCE)
    await expect(page.get_by_text("Verified", exact=True)).to_be_visible()
    await expect(page.locator("main button")).to_have_count(0)


async def test_live_events_arrive_and_damage_shows(page, viewer, scribe):
    session = scribe().save()
    await page.goto(f"{viewer.url}#/s/{session.id}/chat")
    await expect(page.get_by_text("Nothing here")).to_be_visible()
    session.chat("first words")
    await expect(page.locator(".message .prose")).to_have_text(["first words", "ok"])
    session.compact("the gist", session.chat("second words")[0])
    await expect(page.locator(".message[data-surface=shadowed] .prose")).to_have_text(["first words", "ok"])

    await page.keyboard.press("3")
    await expect(page.get_by_text("No extensions")).to_be_visible()
    session.define()
    await expect(page.locator(".revision h2")).to_have_text("words r1pending")

    await page.keyboard.press("2")
    await expect(page.locator(".event").last).to_contain_text("words r1 defined")
    session.begin("third words")
    await expect(page.locator(".event").last).to_contain_text("third words")
    with session.path.open("r+b") as file:
        file.seek(file.read().index(b"second words"))
        file.write(b"S")
    await expect(page.get_by_role("alert")).to_contain_text("This ledger is damaged")
    await expect(page.locator(".event").last).to_contain_text("turn 2")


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

    views = {
        "": "title workspace",
        "search?text=%3Cscript%3E&limit=50": "title system spec constraint person why prompt briefing thought summary",
        f"s/{session.id}/chat": "title prompt briefing origin thought reply tool key value result code media model",
        f"s/{session.id}/trajectory": "workspace system spec rule constraint person why prompt tool model summary",
        f"s/{session.id}/trajectory/{started.seq + 1}": "id result code diff data",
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


async def test_a_long_session_scrolls_without_gaps_in_a_bounded_page(page, viewer, scribe):
    session = scribe()
    for number in range(200):
        session.chat(f"message {number}")
    session.save()
    await page.goto(viewer.url)
    await page.locator("#search").fill(f"{session.id}:700:701")
    await page.keyboard.press("Enter")
    await expect(page.locator(".event[aria-current] .seq")).to_have_text("700")
    await page.keyboard.press("Escape")
    await expect(page.locator(".detail")).to_be_hidden()
    async with asyncio.timeout(60):
        while not await page.locator(".event[data-seq='0']").count():
            await page.locator(".feed").evaluate("feed => feed.scrollTo(0, feed.scrollTop ? 0 : 1)")
    assert await page.locator(".event .seq").all_text_contents() == [str(seq) for seq in range(400)]
    await page.get_by_label("Turn", exact=True).fill("3")
    await page.get_by_label("role").select_option("user")
    await expect(page.locator(".event .text")).to_have_text(["message 2"])


async def test_each_view_fits_a_narrow_window_and_follows_the_colour_scheme(page, viewer, scribe):
    session = scribe().save()
    session.approve(session.define())
    prompt, _ = session.chat("w" * 500)
    await page.set_viewport_size({"width": 360, "height": 640})
    overflowing = """() => [...document.querySelectorAll("html, .scroll, .feed, .detail")]
        .filter((each) => each.scrollWidth > each.clientWidth).map((each) => each.className)"""
    tabs = {"chat": ".message", f"trajectory/{prompt.seq}": ".record", "extensions": ".source", "lineage": ".relative"}
    for view, ready in {
        "": ".card",
        "search?text=www": "mark",
        **{f"s/{session.id}/{t}": tabs[t] for t in tabs},
    }.items():
        await page.goto(f"{viewer.url}#/{view}")
        await expect(page.locator(ready).first).to_be_visible()
        assert await page.evaluate(overflowing) == []
    await expect(page.locator("body")).to_have_css("background-color", "rgb(247, 247, 244)")
    await page.emulate_media(color_scheme="dark")
    await expect(page.locator("body")).to_have_css("background-color", "rgb(19, 22, 21)")


async def test_the_box_opens_a_citation_and_searches_for_a_time(page, viewer, scribe):
    session = scribe().save()
    session.begin("it failed at 12:30:31")
    session.end()
    await page.goto(viewer.url)
    await expect(page.get_by_role("heading", name="1 session")).to_be_visible()
    await page.keyboard.press("/")
    await page.keyboard.type("12:30:31\n")
    await expect(page.locator("mark")).to_have_text("12:30:31")
    citation = await page.locator("a.card code").inner_text()
    await page.keyboard.press("/")
    await page.keyboard.type(f"{citation}\n")
    await expect(page.get_by_role("complementary", name="Event").locator(".cite")).to_have_text(citation)


async def test_escape_closes_a_detail_pane_that_is_still_loading(page, viewer, scribe):
    session = scribe()
    session.chat("hello")
    session.save()
    await page.route("**/api/event?*", lambda route: None)  # It is never answered.
    await page.goto(f"{viewer.url}#/s/{session.id}/trajectory/2")
    await expect(page.locator(".event[aria-current] .seq")).to_have_text("2")
    await expect(page.locator(".detail")).to_be_visible()
    await page.keyboard.press("Escape")
    await expect(page.locator(".detail")).to_be_hidden()
    await expect(page.locator(".detail .cite")).to_have_count(0)


async def test_the_chat_shows_every_picture_of_a_result_whole(page, viewer, scribe):
    noise = [Canvas.effect_noise((width, 100), 64) for width in (100, 120)]
    files = [io.BytesIO() for _ in noise]
    for picture, file in zip(noise, files, strict=True):
        picture.save(file, "png")
    first, second = (image_in(file.getvalue()) for file in files)
    session = scribe().save()
    session.begin("draw")
    session.result(session.call("chart", {}), "Two pictures.", image=first, more_images=(second,))
    session.end()

    await page.goto(f"{viewer.url}#/s/{session.id}/chat")
    for index, width in enumerate((100, 120)):
        await expect(page.locator(".message img").nth(index)).to_have_js_property("naturalWidth", width)
