"""The viewer: a read-only web page over the ledgers."""

from sayso.web.server import Viewer

__all__ = ["Viewer"]
