# /// script
# dependencies = ["pillow>=11"]
# ///
"""Draw a bar chart that the model can look at."""

import io

from PIL import Image as Canvas
from PIL import ImageDraw

from sayso_worker import Image, tool

WIDTH, LABELS, FIGURES, ROW = 800, 180, 100, 28


@tool
def bar_chart(title: str, values: dict[str, float]) -> Image:
    """Draw one horizontal bar for each label, and look at the result.

    Args:
        title: What the chart shows.
        values: Up to 60 labels, each with its number.
    """
    if not 0 < len(values) <= 60:
        raise ValueError("give from 1 to 60 values")
    low, high = min(0, *values.values()), max(0, *values.values())

    def across(value: float) -> float:
        return LABELS + (value - low) / (high - low or 1) * (WIDTH - LABELS - FIGURES)

    canvas = Canvas.new("RGB", (WIDTH, ROW * (len(values) + 2)), "white")
    pen = ImageDraw.Draw(canvas)
    pen.text((10, 8), title, "black", font_size=18)
    for row, (label, value) in enumerate(values.items()):
        top, (left, right) = ROW * (row + 1.5), sorted((across(0), across(value)))
        pen.text((10, top), label[:22], "black", font_size=14)
        pen.rectangle((left, top, right, top + ROW - 8), "steelblue" if value >= 0 else "indianred")
        pen.text((right + 6, top), f"{value:,.8g}", "black", font_size=14)
    canvas.save(buffer := io.BytesIO(), "png")
    return Image(buffer.getvalue())
