"""Ask what happened, and why: search, window, trace and lineage over the ledgers, which it only ever reads."""

from sayso.history.service import History

__all__ = ["History"]
