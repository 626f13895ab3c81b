"""What Python itself must read in order to run a worker."""

import importlib.util
import mimetypes
import os
import sys
import sysconfig
import zoneinfo
from collections.abc import Iterable

from sayso.sandbox.paths import Rule, carve, outermost
from sayso_worker import linux

_SYSTEM = ("/usr/lib", "/usr/lib64", "/lib", "/lib64", "/nix/store", "/etc/ld.so.cache", "/etc/localtime")


def interpreter_rules(hidden: tuple[str, ...]) -> list[Rule]:
    """The standard library with the system files that it uses, and the worker's own code, but no other package."""
    base = {"base": sys.base_prefix, "platbase": sys.base_exec_prefix}
    library = [sysconfig.get_path(name, vars=base) for name in ("stdlib", "platstdlib")]
    installed = [os.path.realpath(os.path.join(folder, "site-packages")) for folder in library]
    installed += [os.path.realpath(sysconfig.get_path(name)) for name in ("purelib", "platlib")]
    # Python builds that bring their own SQLite or OpenSSL keep them beside the standard library.
    shared = [os.path.join(sys.base_prefix, "lib"), *library, *_SYSTEM, *zoneinfo.TZPATH, *mimetypes.knownfiles]
    specs = filter(None, map(importlib.util.find_spec, ("sayso_worker", "msgpack")))
    own = [folder for spec in specs for folder in spec.submodule_search_locations or ()]
    return [
        *carve(_existing(shared), (*hidden, *_existing(installed)), linux.READ),
        *carve(_existing(own), hidden, linux.READ),
        (b"/dev/null", linux.ON_FILES),
        (b"/dev/urandom", linux.READ),
    ]


def _existing(paths: Iterable[str | os.PathLike[str]]) -> tuple[str, ...]:
    return outermost(os.path.realpath(path) for path in paths if os.path.exists(path))
