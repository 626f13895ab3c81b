# /// script
# dependencies = ["openpyxl>=3.1"]
# [tool.sayso]
# read = ["data"]
# ///
"""Read the Excel workbooks in data/."""

from contextlib import closing
from itertools import islice

from openpyxl import load_workbook

from sayso_worker import tool

PAGE_ROWS = 100


def as_json(cell: object) -> object:
    """A cell's value. JSON has no dates or times, so those become text."""
    return cell if isinstance(cell, str | int | float | None) else str(cell)


@tool
def read_sheet(path: str, sheet: str | None = None, first_row: int = 1) -> dict[str, object]:
    """Read up to 100 rows of a sheet, and name all the sheets. A formula gives the value that it had when saved.

    Args:
        path: The workbook, such as data/budget.xlsx.
        sheet: The sheet's name. By default, the first.
        first_row: The row to start at, counting from 1.
    """
    with closing(load_workbook(path, read_only=True, data_only=True)) as workbook:
        cells = workbook.worksheets[0] if sheet is None else workbook[sheet]
        cells.reset_dimensions()  # Some programs record a size that is too small.
        found = islice(cells.iter_rows(min_row=first_row, values_only=True), PAGE_ROWS + 1)
        rows = [[as_json(cell) for cell in row] for row in found]
        return {"sheets": workbook.sheetnames, "rows": rows[:PAGE_ROWS], "more": len(rows) > PAGE_ROWS}
