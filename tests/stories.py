"""Ledgers for the viewer's tests, and the steps that more than one browser takes."""

import io
from pathlib import Path
from types import SimpleNamespace

from axe_playwright_python.async_playwright import Axe
from PIL import Image as Canvas
from playwright.async_api import expect

from sayso.ledger import events as e
from sayso.ledger.fork import fork
from sayso.ledger.journal import stamp
from sayso.ledger.lines import chain_of, encode
from sayso.values.messages import Usage, image_in
from sayso_approvals import receipts as r
from sayso_approvals.permissions import Grants
from scribe import SOURCE

HOST = "https://api.example.com"
NETWORKED = SOURCE.replace('read = ["data"]', 'read = ["data"]\n# network = ["api.example.com"]')
BIG = 9007199254740993


def picture(width):
    Canvas.effect_noise((width, 100), 64).save(file := io.BytesIO(), "png")
    return image_in(file.getvalue())


def eventful(session):
    """A bit of everything: r1 is approved and called, r2 is rejected, and r3 is signed and reaches a host."""
    session.save()
    first = session.define()
    approval = session.approve(first)
    launch = session.start(first, approval)
    session.begin("Count the words of the report.")
    result = session.result(session.call("count_words", {"text": "a", "id": BIG}, launch=launch), "one xylophone")
    session.reply("It has one word.")
    session.end()
    session.add(r.Stopped(**first, actor="person"))
    session.add(r.Rejected(**session.define(source=NETWORKED), actor="person", reason="no network"))
    source = NETWORKED + "# A zeppelin.\n"
    third = session.define(source=source)
    signers = [r.Endorsement(person=name, key="SHA256:k", time=result.time, signature="s") for name in ("bo", "cy")]
    grants = Grants(read=approval.grants.read, powers=(f"network:{HOST}",))
    signed = r.Approved(**third, actor="person", person="ada", via="signatures", grants=grants, signers=signers)
    launch = session.start(third, session.journal.approve(signed))

    kept = session.begin("Chart them, and start the server.")
    call = session.call("count_words", {"text": "b"}, launch=launch)
    worker = {"turn": 2, "tool_call": "c1", "extension": "words", "revision": "r3"}
    session.add(e.Reached(**worker, endpoint=HOST))
    session.add(e.ProgramStarted(**worker, command="wc -w"))
    session.add(e.ModelUsed(**worker, model="small", usage=Usage(input_tokens=70, output_tokens=7)))
    session.add(e.PowerUsed(**worker, power="tool_output", detail="rewrote the result of count_words"))
    chart = session.result(call, "Two pictures.", image=picture(100), more_images=(picture(120),))
    call = session.call("bash", {"command": "make serve", "background": True}, id="c2")
    session.add(e.JobStarted(turn=2, tool_call="c2", job="j1", command="make serve"))
    job = session.result(call, "".join(f"{number} {'x' * 30}\n" for number in range(1000)))
    session.add(e.TurnEnded(turn=2, code="MODEL_REJECTED", message="the provider refused the key"))
    session.add(e.JobEnded(job="j1", cause="exit", status=2, detail="exited with status 2"))
    session.add(e.GitRestored(path=".git/config", keys=("core.pager",)))
    change = {"step": "1", "before": "0" * 64, "after": "1" * 64, "files": 1, "paths": ("a.txt",)}
    session.add(e.WorkspaceChanged(**change))
    session.add(e.Undone(**change, finished=True))
    session.compact("The report has one word.", kept)
    session.journal.seal()
    return SimpleNamespace(**locals())


def forked(session, parent=None):
    """The id of a new fork: of this session, or of the `parent` beside it."""
    with session.store.reader(parent or session.id) as lines:
        draft, _ = fork(lines, session.store.signer, Path(session.journal.state.header.workspace))
    session.store.save(draft).close()
    return draft.session


def append(session, *events):
    """Add lines that fit the chain, as anyone can who may write the file. Return the first one's number."""
    data = session.path.read_bytes()
    first = data.count(b"\n")
    for seq, event in enumerate(events, first):
        data += encode(stamp(event, seq), chain_of(data))
    session.path.write_bytes(data)
    return first + 1


def forge(session, target):
    """Add an approval that nobody signed, and a turn after it."""
    forged = r.Approved(**target, actor="person", person="mallory", via="terminal", grants=Grants(read=("/",)))
    return append(session, forged, e.TurnStarted(turn=9), e.Prompted(turn=9, text="mallory says hello"))


async def follow_a_result(page, session):
    """By keyboard from a search to the approval of a call, although the revision was approved again since."""
    story = eventful(session)
    session.add(r.Revoked(**story.first, actor="person"))
    session.approve(story.first, "eve", Grants(read=("/elsewhere",)))

    await page.visit()
    await page.keyboard.type("/xyloph\n")
    await page.settled()
    await expect(page.locator("mark")).to_have_text("xyloph")
    await page.keys("Enter")
    await expect(page.locator(".citation")).to_have_text(session.cite(story.result))
    await page.keys("k", "ArrowUp")
    await expect(page.locator(".detail .record").first).to_contain_text(str(BIG))
    await expect(page.locator(".detail details")).to_contain_text(f'"id": {BIG}')
    await page.keys("j", "j", "a")
    await expect(page.locator(".approval strong")).to_have_text(["Approved by ada"])
    await expect(page.locator(".approval")).to_contain_text("revoked on line")
    await expect(page.locator(".powers li").first).to_have_text(f"Read {story.approval.grants.read[0]}")
    await expect(page.locator(".source")).to_have_text(SOURCE)
    await page.get_by_role("link", name="with all its approvals").press("Enter")
    await expect(page.locator(".approval strong")).to_have_text(["Approved by eve", "Approved by ada"])
    await page.settled()


async def violations(page):
    """What axe-core finds, by its rules for WCAG and its best practices."""
    if not await page.evaluate("'axe' in window"):
        await page.evaluate(Axe().axe_script)
    found = await page.evaluate("axe.run({resultTypes: ['violations']}).then((results) => results.violations)")
    return [(each["id"], node["target"], node["failureSummary"]) for each in found for node in each["nodes"]]
