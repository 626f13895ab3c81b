"""Build small wheels and source archives in a folder that uv can use in place of an index."""

import base64
import hashlib
import io
import re
import tarfile
import zipfile
from importlib import metadata
from pathlib import Path

NO_CONFIG = {"PIP_CONFIG_FILE": "/dev/null", "UV_NO_CONFIG": "1"}
"""The machine's own pip.conf and uv.toml may name any index."""


def build_wheel(folder, name, version="1.0", *, code=None, requires=(), files=None):
    """Write a wheel whose one module is `name`, holding `code`, and return its path."""
    module = name.replace("-", "_")
    info = f"{module}-{version}.dist-info"
    contents = {
        f"{module}/__init__.py": f"VERSION = {version!r}\n" if code is None else code,
        **(files or {}),
        f"{info}/METADATA": _metadata(name, version, requires),
        f"{info}/WHEEL": "Wheel-Version: 1.0\nGenerator: tests\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    contents = {path: data.encode() if isinstance(data, str) else data for path, data in contents.items()}
    record = [f"{path},sha256={_digest(data)},{len(data)}" for path, data in contents.items()]
    contents[f"{info}/RECORD"] = "\n".join([*record, f"{info}/RECORD,,\n"])
    Path(folder).mkdir(parents=True, exist_ok=True)
    wheel = Path(folder, f"{module}-{version}-py3-none-any.whl")
    with zipfile.ZipFile(wheel, "w") as archive:
        for path, text in contents.items():
            archive.writestr(zipfile.ZipInfo(path), text)
    return wheel


def repack(folder, name, *, requires=()):
    """Write a wheel of an installed package, for this machine alone, and return its path."""
    own = (file for file in metadata.files(name) if not re.search(r"^\.\.|\.dist-info/|\.pyc$", str(file)))
    files = {str(file): file.read_binary() for file in own}
    return build_wheel(folder, name, metadata.version(name), requires=requires, files=files)


def build_source_archive(folder, name, version="1.0", *, build_code=""):
    """Write a source archive whose build would run `build_code` and need no other package, and return its path."""
    contents = {
        "PKG-INFO": _metadata(name, version, ()),
        "pyproject.toml": '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n',
        "backend.py": build_code,
    }
    Path(folder).mkdir(parents=True, exist_ok=True)
    path = Path(folder, f"{name}-{version}.tar.gz")
    with tarfile.open(path, "w:gz") as archive:
        for member, text in contents.items():
            entry = tarfile.TarInfo(f"{name}-{version}/{member}")
            entry.size = len(text.encode())
            archive.addfile(entry, io.BytesIO(text.encode()))
    return path


def local_index(folder):
    """The variables that make sayso take packages from `folder` and contact no index."""
    return {"UV_FIND_LINKS": str(folder), "UV_NO_INDEX": "1", **NO_CONFIG}


def _metadata(name, version, requires):
    lines = ["Metadata-Version: 2.2", f"Name: {name}", f"Version: {version}"]
    return "\n".join([*lines, *(f"Requires-Dist: {requirement}" for requirement in requires)]) + "\n"


def _digest(data):
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
