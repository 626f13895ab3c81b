# /// script
# dependencies = ["leaf"]
# ///
"""Needs a package."""
