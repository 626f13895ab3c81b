"""Ways in which other builds and versions of Python differ, imitated on whichever runs the tests."""

import os
import ssl
import subprocess
import sys

from sayso.gateway.authority import Authority
from sayso.sandbox import filters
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
