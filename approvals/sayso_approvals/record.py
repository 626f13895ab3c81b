"""The base classes of everything that is stored."""

from typing import Any

from pydantic import BaseModel, ConfigDict

JsonObject = dict[str, Any]


class Value(BaseModel):
    """An immutable value. Its validator is built on first use, which keeps start-up quick."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class Event(Value):
    """One line of a ledger. The ledger fills in `seq` and `time` as it appends."""

    type: str
    seq: int = 0
    time: str = ""
