"""What an extension printed."""

from sayso_approvals.visible import inert

MAX_LOG_BYTES = 64 * 1024


class Log:
    """The latest standard output and error of an extension's workers."""

    def __init__(self) -> None:
        self._data = bytearray()
        self._dropped = 0

    def append(self, data: bytes) -> None:
        """Add output, and drop the oldest to make room."""
        self._data += data
        excess = max(0, len(self._data) - MAX_LOG_BYTES)
        self._dropped += excess
        del self._data[:excess]

    def text(self) -> str:
        """The output, safe to show."""
        notice = f"[{self._dropped:,} earlier bytes were dropped]\n" if self._dropped else ""
        return notice + inert(self._data.decode(errors="replace"))
