"""Approved revisions at work: their launch, the running set, hooks, guards, and what workers ask of the host."""
