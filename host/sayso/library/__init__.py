"""The extensions that a person keeps between sessions, and how they come back."""
