"""Snapshots of the workspace around whatever may write to it, and the way back to them."""
