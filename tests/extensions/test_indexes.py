"""Packages come from the index in the person's own pip.conf or uv.toml, and never from one that a workspace names."""

import pytest

from driving import extension
from powers import failure
from sayso import Code
from sayso.extensions import indexes
from wheels import build_wheel

LEAFY = '# /// script\n# dependencies = ["leaf"]\n# ///\n' + extension('prompt("a", "b")')
PIP = "[global]\nindex-url = {url}\ntimeout = 5\nconstraint = /none\n"
UV = 'resolution = "lowest"\n[[index]]\nurl = "{url}"\ndefault = true\n'


@pytest.fixture
def index(tmp_path):
    """Makes an index in a folder, whose latest version of leaf is the given one."""

    def make(version):
        wheels = [build_wheel(tmp_path / version / "leaf", "leaf", each) for each in ("0.1", version)]
        links = "".join(f'<a href="{wheel.name}">{wheel.name}</a>' for wheel in wheels)
        (tmp_path / version / "leaf/index.html").write_text(links)
        return (tmp_path / version).as_uri()

    return make


@pytest.fixture
def save(tmp_path, monkeypatch):
    """Saves a file below the person's home. No file or variable of this machine applies, and uv stays offline."""
    for name in ("XDG_CONFIG_HOME", "PIP_CONFIG_FILE", "PIP_FIND_LINKS", "PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL"):
        monkeypatch.delenv(name, raising=False)
    for name in ("UV_CONFIG_FILE", "UV_NO_CONFIG", "UV_INDEX", "UV_INDEX_URL", "UV_DEFAULT_INDEX"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("UV_OFFLINE", "1")
    present = indexes._present
    monkeypatch.setattr(indexes, "_present", lambda *a: [p for p in present(*a) if p.is_relative_to(tmp_path)])

    def write(name, text):
        (file := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text, "utf-8-sig", newline="\r\n")

    return write


async def resolved(open_session):
    await (session := await open_session()).extensions.define("leafy", LEAFY)
    return (await session.extensions.resolve("leafy", "r1")).powers[-1].text.split("==")[1]


async def test_the_persons_files_name_the_index_in_the_order_of_their_tools(save, index, open_session, monkeypatch):
    save(".pip/pip.conf", PIP.format(url=index("1.0")))
    assert await resolved(open_session) == "1.0"
    save(".config/pip/pip.conf", f"[install]\nindex_url = {index('2.0')}\n" + PIP.format(url=index("1.1")))
    assert await resolved(open_session) == "2.0"
    index("3.0")
    save(".config/uv/uv.toml", UV.format(url="../../3.0"))
    assert await resolved(open_session) == "3.0"
    monkeypatch.setenv("PIP_INDEX_URL", index("4.0"))
    assert await resolved(open_session) == "4.0"


async def test_no_file_of_the_workspace_names_the_index(save, index, open_session, workspace, monkeypatch):
    save(".pip/pip.conf", PIP.format(url=index("1.0")))
    save("workspace/pip.conf", PIP.format(url=index("6.0")))
    save("workspace/uv.toml", UV.format(url=index("6.1")))
    (workspace.parent / ".config").mkdir()
    (workspace.parent / ".config/uv").symlink_to(workspace)
    (workspace.parent / ".config/pip").symlink_to(workspace)
    monkeypatch.chdir(workspace)
    assert await resolved(open_session) == "1.0"


async def test_a_broken_file_is_named_and_not_quoted(save, open_session):
    save(".pip/pip.conf", "index-url = https://user:hunter2@127.0.0.1/simple\n")
    error = await failure(resolved(open_session))
    assert error.code is Code.PACKAGES_FAILED and "pip.conf" in error.message and "hunter2" not in str(error)
