"""The base classes of everything that is stored."""

from enum import Flag, auto
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict

JsonObject = dict[str, Any]


class Value(BaseModel):
    """An immutable value. Its validator is built on first use, which keeps start-up quick."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class Trait(Flag):
    """How a kind of event is treated by whoever reads a ledger in part."""

    NONE = 0
    LASTING = auto()
    """It still matters once a compaction has shadowed the conversation around it."""
    RULED = auto()
    """It can break a rule. That depends only on the revision that it names, and on the receipts before it."""
    EVIDENCE = auto()
    """It is in the chain of receipts, which a seal signs apart from the conversation."""
    FORKED = auto()
    """A fork gets a copy."""


class Event(Value):
    """One line of a ledger. The ledger fills in `seq` and `time` as it appends."""

    __traits__: ClassVar[Trait] = Trait.NONE
    __since__: ClassVar[int] = 1
    """The first format that has it."""

    type: str
    seq: int = 0
    time: str = ""
