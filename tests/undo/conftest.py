"""A session whose model does as it is told, and an outsider's view of a workspace."""

import os
import stat
import subprocess

import pytest

from sayso.providers.scripted import call
from sayso.session.commands import execute


@pytest.fixture
def drive(open_session, model):
    """Opens a session with `turn(*calls)`, where text is a shell command, and `type(line)`."""

    async def opened(settings=None, **options):
        session = await open_session(settings, **options)

        async def turn(*steps):
            model.lines += [*(call("bash", command=it) if isinstance(it, str) else it for it in steps), "Done."]
            start = len(session.seen)
            assert (await session.prompt("Go on.")).ok
            assert not [it.text for it in session.seen[start:] if it.type == "tool_result" and it.code]

        session.do, session.type = turn, lambda line: execute(session, line)
        return session

    return opened


@pytest.fixture
async def agent(drive):
    return await drive()


@pytest.fixture
def sh(workspace):
    """The person's own shell."""
    environ = {"PATH": os.environ["PATH"], "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    environ |= {f"GIT_{who}_{what}": "a@b" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")}
    return lambda script: subprocess.check_output(["bash", "-ec", script], cwd=workspace, env=environ, text=True)


@pytest.fixture
def picture(workspace):
    """Each path with its mode, and its bytes or its target."""

    def take(top=workspace, without=(".git",)):
        found = {}
        for folder, inner, names in os.walk(top):
            inner[:] = [name for name in inner if name not in without]
            for path in (top / folder / name for name in (*inner, *names)):
                mode = path.lstat().st_mode
                held = os.readlink(path) if stat.S_ISLNK(mode) else path.read_bytes() if stat.S_ISREG(mode) else None
                found[str(path.relative_to(top))] = (oct(mode), held)
        return found

    return take
