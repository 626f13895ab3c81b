"""Keep sayso's cache within its size, and delete a session when the person asks."""
