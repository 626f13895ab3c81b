"""Packages are looked up only at the person's word, and an approval binds the lock that the review showed."""

import functools
import shutil
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from driving import extension, receipts
from powers import audit, failure, notices, outcomes
from sayso.providers.scripted import call
from sayso.session.view import SessionView
from sayso_approvals.errors import Code
from sayso_approvals.revision import digest
from wheels import build_wheel, local_index

UNDECLARED = extension('''
import leaf

@tool
def version(overwrite: bool = False):
    """Name the version of a package."""
    return open(leaf.__file__, "w").close() if overwrite else leaf.VERSION

def test_a_check_can_import_it():
    assert leaf.VERSION
''')
SOURCE = '# /// script\n# dependencies = ["leaf"]\n# ///\n' + UNDECLARED
AHEAD = [f"x@{digest(SOURCE.encode())}"]


@pytest.fixture(autouse=True)
def wheels(tmp_path, monkeypatch):
    folder = tmp_path / "wheels"
    build_wheel(folder, "leaf", requires=["twig"])
    build_wheel(folder, "twig")
    for name, value in local_index(folder).items():
        monkeypatch.setenv(name, value)
    return folder


async def reviewed(session):
    """Define, resolve and approve."""
    target = await session.extensions.define("x", SOURCE)
    await session.extensions.resolve("x", "r1")
    return await session.extensions.approve(target)


async def test_a_lock_whose_wheels_are_gone_says_how_to_get_a_new_one(session, wheels):
    await reviewed(session)
    next(wheels.glob("leaf-*")).unlink()
    build_wheel(wheels, "leaf", "2.0")
    error = await failure(session.extensions.run("x", "r1"))
    assert error.code is Code.PACKAGES_FAILED and "revoke the revision, then resolve and approve it" in error.hint
    await session.extensions.revoke("x", "r1")
    await session.extensions.approve((await session.extensions.resolve("x", "r1")).target)
    await session.extensions.run("x", "r1")
    assert await session.extensions.call("version", {}) == "2.0"


async def test_an_undeclared_package_is_refused_at_define_with_the_line_to_add(session):
    error = await failure(session.extensions.define("x", UNDECLARED))
    assert error.code is Code.SOURCE_INVALID and "# dependencies = [" in error.hint


async def test_no_index_is_contacted_before_the_person_resolves(open_session, wheels, monkeypatch):
    asked = []

    class Index(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            asked.append(self.path)

    with ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Index, directory=wheels)) as index:
        threading.Thread(target=index.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("UV_FIND_LINKS", f"http://127.0.0.1:{index.server_port}/")
        session = await open_session(approve=AHEAD)
        await outcomes(session, call("extension_define", id="x", source=SOURCE))
        [target] = session.extensions.waiting()
        assert session.extensions.review("x").unresolved
        error = await failure(session.extensions.approve(target))
        assert error.code is Code.NOT_RESOLVED and "/extension resolve x r1" in error.hint
        assert receipts(session)[-2:] == ["denied r1 EXTENSION_NOT_RESOLVED"] * 2
        assert asked == []

        review = await session.extensions.resolve("x", "r1")
        index.shutdown()
    assert asked and [power.text for power in review.powers] == [
        f"Import the package {n}==1.0" for n in ("leaf", "twig")
    ]
    assert audit(session, "resolved to") == ["x r1 resolved to leaf==1.0, twig==1.0"]


async def test_an_approval_binds_its_lock_and_the_install_is_cached_and_read_only(session, wheels):
    approval = await reviewed(session)
    build_wheel(wheels, "leaf", "2.0")
    assert (await session.extensions.resolve("x", "r1")).lock == approval.lock
    await session.extensions.run("x", "r1")
    assert await session.extensions.call("version") == "1.0"
    assert (await failure(session.extensions.call("version", {"overwrite": True}))).code is Code.PERMISSION_DENIED

    await session.extensions.stop("x")
    for wheel in wheels.iterdir():
        wheel.unlink()
    await session.extensions.run("x", "r1")
    assert await session.extensions.call("version") == "1.0"


async def test_a_lock_that_changed_after_the_approval_does_not_start(session, wheels):
    await reviewed(session)
    build_wheel(wheels, "leaf", "2.0")
    await session.extensions.define("twin", SOURCE)  # The same bytes share one lock.
    await session.extensions.resolve("twin", "r1")
    error = await failure(session.extensions.run("x", "r1"))
    assert error.code is Code.GRANT_MOVED and "packages" in error.message


async def test_a_wheel_that_changed_after_the_review_does_not_start(session, wheels):
    await reviewed(session)
    shutil.rmtree(session.settings.home.cache / "uv")  # Otherwise the reviewed wheel is taken from there.
    build_wheel(wheels, "leaf", code="VERSION = 'swapped'", requires=["twig"])
    error = await failure(session.extensions.run("x", "r1"))
    assert error.code is Code.PACKAGES_FAILED and "hash mismatch" in error.hint.lower()
    assert receipts(session)[-1] == "failed r1 EXTENSION_PACKAGES_FAILED"


async def test_approve_uses_the_lock_that_was_reviewed_until_that_is_revoked(open_session, wheels):
    first = await open_session()
    await reviewed(first)
    build_wheel(wheels, "leaf", "2.0")
    second = await open_session(approve=AHEAD)
    await second.extensions.define("x", SOURCE)
    assert await second.extensions.call("version") == "1.0"

    await first.extensions.revoke("x", "r1")
    third = await open_session(approve=AHEAD)
    await third.extensions.define("x", SOURCE)
    assert receipts(third) == ["defined r1", "denied r1 EXTENSION_NOT_RESOLVED"]
    assert "/extension resolve x r1" in notices(third)[0]


async def test_a_kept_extension_is_approved_before_only_with_the_packages_that_it_had(open_session, wheels):
    first = await open_session()
    await reviewed(first)
    await first.extensions.keep("x")
    build_wheel(wheels, "leaf", "2.0")
    session = await open_session()
    assert list(map(str, await SessionView(session).approved_before())) == ["x r1"]
    await session.extensions.resolve("x", "r1")
    assert await SessionView(session).approved_before() == ()
