"""sayso's folders, and careful steps on the file system."""
