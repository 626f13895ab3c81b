"""What the gates of one session share."""

import resource
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from sayso.disk.home import private_folder
from sayso.disk.scratch import remove_tree

if TYPE_CHECKING:
    from sayso.gateway.authority import Authority

_OPEN_FILES = 8192
_MOST_SERVERS = 4096


class Gateway:
    """`environ` is the person's. `folder` is made when needed, and confined code is to be let read it."""

    def __init__(self, folder: Path, environ: Mapping[str, str]) -> None:
        self.folder = folder
        self.open = 0
        """How many connections all gates carry."""
        self.servers: set[int] = set()
        """The inodes of the sockets on which the session's commands have listened."""
        self.environ = environ

    def make_room(self) -> None:
        """The usual soft limit of 1,024 open files would let a few busy workers keep the host from opening one."""
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < (wanted := _OPEN_FILES if hard < 0 else min(hard, _OPEN_FILES)):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))

    @property
    def room(self) -> int:
        """How many more connections fit their share of the host's descriptors. Each takes two."""
        return resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 8 - self.open

    @cached_property
    def authority(self) -> "Authority":
        """The session's own."""
        from sayso.gateway.authority import Authority

        return Authority()

    @cached_property
    def bundle(self) -> str:
        """The authorities that the person trusts."""
        from sayso.gateway import trust

        return trust.bundle(self.environ)

    def trust_variables(self, *, with_own: bool) -> dict[str, str]:
        """Point every client at the person's authorities, and `with_own` at the session's too."""
        from sayso.gateway import trust

        file = self.folder / ("with-session.pem" if with_own else "authorities.pem")
        content = self.bundle + (self.authority.certificate if with_own else "")
        if not (file.is_file() and file.read_text() == content):  # A host that was killed may have left its own.
            (private_folder(self.folder) / file.name).write_text(content)
        return dict.fromkeys(trust.VARIABLES, str(file))

    def note_server(self, inode: int) -> None:
        """Remember a server of the session's own."""
        from sayso.gateway import local

        if len(self.servers) % _MOST_SERVERS == _MOST_SERVERS - 1:
            self.servers &= local.listeners()
        self.servers.add(inode)

    def close(self) -> None:
        """Remove the folder, once every line has ended."""
        remove_tree(self.folder)
