"""Pictures in a tool's result. They need no declaration."""

from sayso.extensions.power import Arguments, Asked, Method, Phase, Power
from sayso.values.messages import MAX_IMAGE_BYTES, Image, image_in
from sayso_approvals.errors import Code, SaysoError

MOST_PICTURES = 8

_EXAMPLE = '''\
# /// script
# [tool.sayso]
# read = ["shots"]
# ///
"""Look at screenshots."""

from sayso_worker import Image, tool


@tool
def compare(before: str, after: str) -> list:
    """Show two screenshots."""
    return ["Before:", Image(f"shots/{before}"), "After:", Image(f"shots/{after}")]
'''


class _File(Arguments):
    data: bytes


def checked(data: bytes) -> Image:
    """The picture in a worker's bytes. The host never decodes it."""
    if len(data) > MAX_IMAGE_BYTES:
        message = f"a picture of {len(data):,} bytes is over the limit of {MAX_IMAGE_BYTES:,}"
        raise SaysoError(Code.LIMIT_EXCEEDED, message, "Scale it down, or save it as JPEG.")
    if not (image := image_in(data)):
        raise SaysoError(Code.HANDLER_FAILED, "a picture is not PNG, JPEG, GIF or WebP", "Save it as PNG first.")
    return image


async def _attach(asked: Asked, file: _File) -> str:
    """Take one picture, and give the text that stands in its place."""
    images = asked.caller.images
    if len(images) == MOST_PICTURES:
        raise SaysoError(Code.LIMIT_EXCEEDED, f"one result may hold {MOST_PICTURES} pictures", "Return fewer at once.")
    images.append(image := checked(file.data))
    asked.note(about := f"{image.media_type}, {len(file.data):,} bytes")
    return f"[picture {len(images)}: {about}]"


class _Pictures(Power[None]):
    rank = 80
    guide = (
        "To look at a picture, return Image(path_or_bytes) from a tool, alone or in a list or dict with other values: "
        f"up to {MOST_PICTURES} PNG, JPEG, GIF or WebP files of {MAX_IMAGE_BYTES:,} bytes each. From matplotlib or "
        'pillow, save to buffer = io.BytesIO() with format="png", and return Image(buffer.getvalue()).'
    )
    example = _EXAMPLE
    methods = (Method("image", _File, _attach, (Phase.TOOL,)),)


POWER = _Pictures()
