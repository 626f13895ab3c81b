# /// script
# [tool.sayso]
# write = ["reports/"]
# ///
"""Write Markdown reports into reports/, and never over an existing one."""

import re
from pathlib import Path
from typing import TypedDict

from sayso_worker import tool


class Section(TypedDict):
    heading: str
    text: str


def file_name(title: str) -> str:
    return "-".join(re.findall(r"\w+", title.lower()) or ["report"])[:60] + ".md"


@tool
def write_report(title: str, sections: list[Section]) -> str:
    """Write a new report, and return its path.

    Args:
        title: Its title, which also names the file.
        sections: Its sections in order, each with Markdown text.
    """
    parts = [f"# {title}", *(f"## {section['heading']}\n\n{section['text']}" for section in sections)]
    path = Path("reports", file_name(title))
    with path.open("x") as file:
        file.write("\n\n".join(parts) + "\n")
    return str(path)


def test_a_title_cannot_name_another_folder() -> None:
    assert file_name("../Sales: Q3") == "sales-q3.md"
