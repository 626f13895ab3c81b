"""Keep a tool's result within what a model is shown, and put the whole of it where `read` can reach."""

from pathlib import Path

from sayso.disk.home import private_folder
from sayso.values.tool import MAX_SHOWN_BYTES, MAX_SHOWN_LINES

_FOOTER_BYTES = 1024


def clipped(text: str, folder: Path, name: str) -> str:
    """`text` if it fits. Otherwise its beginning, and a line that says where all of it is: as `name` in `folder`."""
    data = text.encode()
    if len(data) <= MAX_SHOWN_BYTES and data.rstrip(b"\n").count(b"\n") < MAX_SHOWN_LINES:
        return text
    head = b"\n".join(data[: MAX_SHOWN_BYTES - _FOOTER_BYTES].split(b"\n")[: MAX_SHOWN_LINES - 1])
    try:
        rest = private_folder(folder) / name
        rest.write_bytes(data)
        where = f"All of it is in {rest}"
    except OSError as error:
        where = f"The rest could not be kept: {error.strerror}"
    return f"{head.decode(errors='ignore')}\n[This is the first {len(head):,} of {len(data):,} bytes. {where}]"
