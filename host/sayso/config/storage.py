"""The `[storage]` table of config.toml: how much sayso may keep in its cache."""

from pydantic import Field

from sayso_approvals.record import Value


class Storage(Value):
    """`[storage]`."""

    max_mib: int = Field(
        default=8192, strict=True, ge=1, description="The total size of saved output, snapshots and package caches."
    )
    snapshot_seconds: float = Field(
        default=10,
        strict=True,
        ge=0,
        allow_inf_nan=False,
        description="How long a snapshot may spend on new files. With 0, `/undo` covers only `write` and `edit`.",
    )

    @property
    def max_bytes(self) -> int:
        return self.max_mib << 20

    @property
    def snapshot_bytes(self) -> int:
        """How much of one workspace a snapshot may hold."""
        return self.max_bytes // 4
