"""What later sessions take from an approval is never more than the person gave."""

from driving import extension, install
from powers import failure
from sayso.config.pins import read_pins
from sayso.library.library import Library
from sayso_approvals.errors import Code
from sayso_approvals.revision import digest

SOURCE = extension("", network=["api.example.com"]).encode()


async def test_guarantee_2_an_approval_that_has_lapsed_is_neither_pinned_nor_marked(open_session, store):
    await install(first := await open_session(), "weather", SOURCE)
    await first.close()
    store.home.key.unlink()
    session = await open_session(resume=first.id)
    assert (await failure(session.extensions.keep("weather", always=True))).code is Code.NOT_APPROVED
    await session.extensions.keep("weather")
    assert read_pins(store.home) == () and [each.approved for each in Library(store.home).entries()] == [False]

    await session.extensions.approve(session.extensions.review("weather").target)
    await session.extensions.keep("weather", always=True)
    assert [each.hash for each in read_pins(store.home)] == [digest(SOURCE)]


async def test_guarantee_2_only_a_review_widens_a_mark_of_format_1(open_session, store):
    (library := Library(store.home)).keep("weather", SOURCE, approved=1)
    scripted = await open_session(approve=[f"weather@{digest(SOURCE)}"])
    assert scripted.extensions.inspect()[0].running and library.entries()[0].format == 1

    session = await open_session()
    await session.extensions.approve(session.extensions.review("weather").target)
    assert library.entries()[0].format == 2
