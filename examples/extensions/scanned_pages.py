# /// script
# dependencies = ["pypdfium2>=5", "pillow>=11"]
# [tool.sayso]
# read = ["scans"]
# model_tokens = 200000
# timeout_seconds = 120
# ///
"""Read scanned PDFs in scans/, by showing their pages to the model, several at once."""

import io
from concurrent.futures import ThreadPoolExecutor

import pypdfium2

from sayso_worker import Context, tool

MOST_PAGES, LONGEST_SIDE = 20, 1500
TRANSCRIBE = "Transcribe this page exactly. Write tables in Markdown, and [illegible] for what you cannot read."


def picture(page: pypdfium2.PdfPage) -> bytes:
    page.render(scale=LONGEST_SIDE / max(page.get_size())).to_pil().convert("RGB").save(buffer := io.BytesIO(), "jpeg")
    return buffer.getvalue()


@tool
def read_scan(ctx: Context, path: str, first_page: int = 1) -> str:
    """Give the text of up to 20 pages of a scanned PDF.

    Args:
        path: The file, such as scans/lease.pdf.
        first_page: Where to begin, counting from 1.
    """
    with open(path, "rb") as file, pypdfium2.PdfDocument(file) as document:
        if not 1 <= first_page <= (count := len(document)):
            raise ValueError(f"the pages are 1 to {count}")
        numbers = range(first_page, min(first_page + MOST_PAGES, count + 1))
        pictures = [picture(document[number - 1]) for number in numbers]  # PDFium allows only one thread.
    pages = []
    with ThreadPoolExecutor(8) as pool:
        texts = pool.map(lambda each: ctx.complete(TRANSCRIBE, images=[each]), pictures)
        for number, text in zip(numbers, texts, strict=True):
            pages.append(f"## Page {number} of {count}\n{text}")
            ctx.progress("Reading pages", done=len(pages), total=len(numbers))
    return "\n\n".join(pages)
