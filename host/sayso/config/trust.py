"""The `[trust]` table of config.toml: whose signatures approve an extension, and which hashes never run."""

import os
from typing import Annotated

from pydantic import AfterValidator, Field

from sayso_approvals.record import Value


def _absolute(path: str) -> str:
    if "\0" in path or not os.path.isabs(expanded := os.path.expanduser(path)):
        raise ValueError("name the file by its absolute path, or begin with ~/")
    return expanded


_File = Annotated[str, AfterValidator(_absolute)]


class Trust(Value):
    """`[trust]`."""

    signers: _File | None = Field(default=None, description="An allowed_signers file, in OpenSSH's format.")
    required: int = Field(default=1, strict=True, ge=1, description="How many different people must have signed.")
    revoked: _File | None = Field(default=None, description="Keys that no longer count: public keys, or a KRL.")
    blocked: tuple[_File, ...] = Field(default=(), description="Files of hashes that never run, one on each line.")

    @property
    def files(self) -> list[str]:
        """Every file that it names."""
        return [path for path in (self.signers, self.revoked, *self.blocked) if path]
