"""Pictures that an extension hands to the host."""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


class Image:
    """A picture for the model: the path or the bytes of a PNG, JPEG, GIF or WebP file. A path is read at once."""

    _any_made = False

    def __init__(self, source: str | os.PathLike[str] | bytes | bytearray | memoryview) -> None:
        if isinstance(source, str | os.PathLike):
            with open(source, "rb") as file:
                source = file.read()
        elif not isinstance(source, bytes | bytearray | memoryview):
            fix = "Save it as PNG to buffer = io.BytesIO(), and write Image(buffer.getvalue())"
            raise TypeError(f"Image takes a path or bytes, not {type(source).__name__}. {fix}")
        self.data = bytes(source)
        Image._any_made = True

    def __repr__(self) -> str:
        return f"<Image, {len(self.data)} bytes>"


def without_images(value: object, send: Callable[[Image], object], depth: int = 4) -> object:
    """`value`, with what `send` makes of each Image in its place. Most workers make none, and skip the search."""
    if isinstance(value, Image):
        return send(value)
    if depth and Image._any_made:
        if isinstance(value, list | tuple):
            return [without_images(each, send, depth - 1) for each in value]
        if isinstance(value, dict):
            return {key: without_images(each, send, depth - 1) for key, each in value.items()}
    return value
