"""Ways in which other builds and versions of Python differ, imitated on whichever runs the tests."""

import errno
import os
import ssl
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import httpx2
import pytest
import trustme

from driving import extension
from powers import evaluator, failure, outcomes
from sayso import Code, SaysoError
from sayso.disk.home import Home
from sayso.gateway import trust
from sayso.gateway.authority import Authority
from sayso.library.signed_guards import SignedGuards
from sayso.providers.scripted import call
from sayso.providers.transport import Transport
from sayso.sandbox import filters
from sayso_approvals.reading import compiling
from sayso_worker import wire


def test_filters_and_certificates_are_made_where_os_has_no_memfd_create(monkeypatch):
    expected = filters.for_workers.__wrapped__(1)
    monkeypatch.delattr(os, "memfd_create", raising=False)
    assert filters.for_workers.__wrapped__(1) == expected != b""
    assert isinstance(Authority().context("api.test"), ssl.SSLContext)


def test_a_thread_without_memory_ends_a_worker_that_had_already_imported_threading():
    code = """
import threading
from sayso_worker import failures
failures.watch_threads()
threading.Thread(target=exec, args=["raise MemoryError"]).start()
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == wire.OUT_OF_MEMORY


@pytest.mark.parametrize(("items", "comprehensions"), [(1, 30), (18, 5)])
async def test_guarantee_5_source_that_would_crash_the_compiler_is_not_compiled_by_the_host(
    session, monkeypatch, items, comprehensions
):
    compiled = []
    monkeypatch.setattr(compiling, "_OVERRUNS", True)
    monkeypatch.setattr(compiling, "compile", lambda *a, **k: compiled.append(compile(*a, **k)), raising=False)
    nested = "[" * comprehensions + "1 " + "for _ in ()]" * comprehensions
    await session.extensions.define("deep", extension(f"@tool\ndef f(a):\n with {','.join('a' * items)}: {nested}"))
    assert not compiled
    assert (await failure(session.extensions.define("plain", extension("return")))).code is Code.SOURCE_INVALID
    await session.extensions.define("plain", extension("@tool\ndef f(a):\n with a: [1 for _ in ()]"))
    assert compiled


async def test_a_fault_inside_the_compiler_is_a_refusal(session, monkeypatch):
    """Python 3.12.1 and 3.13.0 raise it for `class A: x = [lambda: __class__ for a in b]`."""
    monkeypatch.setattr(compiling, "compile", Mock(side_effect=SystemError("unknown scope")), raising=False)
    error = await failure(session.extensions.define("x", extension("@tool\ndef f(): pass")))
    assert error.code is Code.SOURCE_INVALID and "unknown scope" in str(error)


async def test_a_file_cannot_be_cloned_in_the_way_that_makes_path_copy_copy_it(session):
    code = "__import__('fcntl').ioctl(1, 0x40049409, 0)"
    [ran] = await outcomes(session, call("bash", command=f'{os.path.realpath(sys.executable)} -c "{code}"'))
    assert f"[Errno {errno.EOPNOTSUPP}]" in ran.text
    do = await evaluator(session)
    assert f"[Errno {errno.EOPNOTSUPP}]" in str(await failure(do(code)))
    if sys.version_info >= (3, 14):
        assert await do("(a := ctx.scratch / 'a').write_text('x') and a.copy(ctx.scratch / 'b').read_text()") == "x"


def test_a_companys_authority_is_not_held_to_the_strict_rules_that_newer_pythons_default_to(monkeypatch):
    def strict(**options):
        (context := usual(**options)).verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    usual = ssl.create_default_context
    monkeypatch.setattr(ssl, "create_default_context", strict)
    monkeypatch.setattr(httpx2, "create_ssl_context", strict)
    for context in (trust.client_context(trustme.CA().cert_pem.bytes().decode()), Transport()._trust):
        assert not context.verify_flags & ssl.VERIFY_X509_STRICT
        assert context.verify_mode is ssl.CERT_REQUIRED and context.check_hostname


def test_a_list_of_signed_guards_that_cannot_be_reached_is_not_taken_for_an_empty_one(tmp_path, monkeypatch):
    monkeypatch.setattr(Path, "exists", os.path.exists)  # As from Python 3.14 on.
    guards = SignedGuards(home := Home.locate(tmp_path), tmp_path)
    assert guards.remembered() == []
    home.library.parent.mkdir(parents=True, exist_ok=True)
    home.library.symlink_to(home.library)
    with pytest.raises(SaysoError, match="signed-guards"):
        guards.remembered()
