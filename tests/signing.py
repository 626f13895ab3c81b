"""People with real SSH keys, and a configuration that trusts them."""

import json
import os
import subprocess

from sayso import load_settings
from sayso.ledger.signers import ssh_keygen
from sayso.session.signing import prepare


def keygen(*arguments, **options):
    return subprocess.run([ssh_keygen(), "-q", *map(str, arguments)], check=True, capture_output=True, **options).stdout


class Team:
    """Its keys and lists lie in `folder`, and its extensions in the workspace."""

    def __init__(self, folder, workspace, home):
        self.folder, self.workspace, self.home = folder, workspace, home
        self.signers = folder / "allowed_signers"
        folder.mkdir(exist_ok=True)

    def key(self, name):
        if not (key := self.folder / name).exists():
            keygen("-t", "ed25519", "-N", "", "-C", name, "-f", key)
        return key

    def public(self, name):
        return self.key(name).with_suffix(".pub").read_text().strip()

    def trust(self, *lines, **table):
        """Each line is a key's name, or what stands before the key in allowed_signers and that name."""
        pairs = ((f"{line}@example.com", line) if isinstance(line, str) else line for line in lines)
        self.signers.write_text("".join(f"{start} {self.public(name)}\n" for start, name in pairs))
        configure(self.home, **{"signers": self.signers} | table)

    def put(self, name, source):
        (file := self.workspace / f".agents/extensions/{name}.py").parent.mkdir(parents=True, exist_ok=True)
        file.write_text(source)
        return file

    async def sign(self, file, *names):
        """Each signs from a home that has no configuration."""
        for name in names:
            settings = load_settings(os.environ, home=self.folder / f"{name}-home")
            signed = (await prepare(settings, file, self.key(name))).sign(self.key(name))
        return signed


def configure(home, **trust):
    """Give a home this [trust] table."""
    home.mkdir(exist_ok=True)
    lines = (f"{key} = {json.dumps(value, default=str)}\n" for key, value in trust.items())
    (home / "config.toml").write_text("".join(["[trust]\n", *lines]))
