"""A host in which a language model writes new tools for itself."""
