"""Where packages come from, by the person's own pip.conf and uv.toml. Nothing else in those files is obeyed."""

import configparser
import os
import sys
import tomllib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sayso_approvals.errors import Code, SaysoError

_WHERE = ("index", "index-url", "extra-index-url", "find-links", "no-index")
_HOW = ("index-strategy", "exclude-newer", "allow-insecure-host", "native-tls", "system-certs")
_YES = ("1", "true", "yes", "on")


def index_settings(environ: Mapping[str, str], usable: Callable[[Path], bool]) -> tuple[dict[str, Any], str | None]:
    """Settings in the form of uv.toml, and any file of certificates. A file that is not `usable` is passed over.

    If uv's files name an index, those of pip add none.
    """
    pip: dict[str, str] = {}
    for path in _present(_pip_files(environ), usable):
        with _reading(path):
            parser = configparser.RawConfigParser()
            parser.read_string(path.read_text("utf-8-sig"))
        for section in filter(parser.has_section, ("global", "install")):
            pip |= {f"{section}.{key.replace('_', '-').lstrip('-')}": value for key, value in parser.items(section)}
    pip = {name.partition(".")[2]: value for name, value in sorted(pip.items()) if value}  # [install] comes last.

    uv: dict[str, Any] = {}
    for path in _present(_uv_files(environ), usable):
        with _reading(path):
            table = tomllib.loads(path.read_text("utf-8-sig"))
            table |= table.get("pip", {})
            for key in (key for key in (*_WHERE, *_HOW) if key in table):
                value = _anchored(table[key], path.parent) if key in _WHERE else table[key]
                uv[key] = value + uv.get(key, []) if isinstance(value, list) else value

    translated = _from_pip(pip)
    if uv.keys() & {"index", "index-url"}:
        translated = {key: value for key, value in translated.items() if key not in _WHERE}
    cert = os.path.expanduser(pip.get("cert", ""))
    return translated | uv, cert if os.path.isabs(cert) and usable(Path(cert)) else None


def is_yes(text: str) -> bool:
    """Whether pip and uv take this for true."""
    return text.lower() in _YES


def _from_pip(pip: Mapping[str, str]) -> dict[str, Any]:
    lists = {"extra-index-url": "extra-index-url", "find-links": "find-links", "trusted-host": "allow-insecure-host"}
    settings: dict[str, Any] = {ours: pip[pips].split() for pips, ours in lists.items() if pips in pip}
    # pip passes over a folder that is not there, and uv does not. A relative one would lie in the workspace.
    places = map(os.path.expanduser, settings.pop("find-links", []))
    if links := [each for each in places if "://" in each or (os.path.isabs(each) and os.path.exists(each))]:
        settings["find-links"] = links
    settings |= {"index-url": pip["index-url"]} if "index-url" in pip else {}
    return settings | ({"no-index": True} if is_yes(pip.get("no-index", "")) else {})


def _anchored(value: Any, folder: Path) -> Any:
    """uv takes a relative path to start at the file that names it."""
    if isinstance(value, list):
        return [_anchored(each, folder) for each in value]
    if isinstance(value, dict):
        return value | {"url": _anchored(value["url"], folder)} if "url" in value else value
    return str(folder / value) if isinstance(value, str) and "://" not in value else value


def _pip_files(environ: Mapping[str, str]) -> list[str]:
    """In pip's order: a later file overrides an earlier one."""
    if (named := environ.get("PIP_CONFIG_FILE", "")) == os.devnull:
        return []
    system = [*(f"{folder}/pip/pip.conf" for folder in _system_folders(environ)), "/etc/pip.conf"]
    own = [f"{environ.get('HOME', '.')}/.pip/pip.conf", f"{_own_folder(environ)}/pip/pip.conf"]
    return [*system, *([] if os.path.exists(named) else own), f"{sys.prefix}/pip.conf", named]


def _uv_files(environ: Mapping[str, str]) -> list[str]:
    if named := environ.get("UV_CONFIG_FILE"):
        return [named]
    system = filter(os.path.isfile, (f"{folder}/uv/uv.toml" for folder in (*_system_folders(environ), "/etc")))
    return [] if is_yes(environ.get("UV_NO_CONFIG", "")) else [next(system, ""), f"{_own_folder(environ)}/uv/uv.toml"]


def _system_folders(environ: Mapping[str, str]) -> list[str]:
    return (environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(os.pathsep)


def _own_folder(environ: Mapping[str, str]) -> str:
    return environ.get("XDG_CONFIG_HOME") or f"{environ.get('HOME', '.')}/.config"


def _present(names: list[str], usable: Callable[[Path], bool]) -> list[Path]:
    return [Path(name) for name in names if os.path.isabs(name) and os.path.isfile(name) and usable(Path(name))]


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    """To pass over a broken file would be to ask the public index for a company's packages."""
    try:
        yield
    except (OSError, ValueError, TypeError, configparser.Error) as error:
        # The parser's own words would quote the line, which may hold a password.
        cause = error.strerror if isinstance(error, OSError) else "it is not valid, or not UTF-8"
        message = f"{path}, which may name your package index, cannot be read: {cause}"
        raise SaysoError(Code.PACKAGES_FAILED, message, "Mend it. pip or uv will name the line.") from None
