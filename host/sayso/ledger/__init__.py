"""The ledger: one append-only, hash-chained, signed file a session. It is the only state that a session has."""
