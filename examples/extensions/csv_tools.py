# /// script
# [tool.sayso]
# read = ["data"]
# timeout_seconds = 10
# ///
"""Answer questions about the CSV files in data/."""

import csv
import math
import statistics
from collections.abc import Iterator

from sayso_worker import prompt, tool

prompt("csv-hint", "For a CSV file in data/, use describe_csv and column_summary instead of reading it.")


def rows(path: str, delimiter: str) -> Iterator[list[str]]:
    """The header and then each row, leaving out empty ones."""
    with open(path, newline="", encoding="utf-8-sig") as file:  # Spreadsheets start a file with a BOM.
        for row in csv.reader(file, delimiter=delimiter, strict=True):
            if any(cells := [cell.strip() for cell in row]):
                yield cells


@tool
def describe_csv(path: str, delimiter: str = ",") -> dict[str, object]:
    """Name the columns of a CSV file, and count the rows under them.

    Args:
        path: The file, such as data/sales.csv.
        delimiter: The character between cells.
    """
    table = rows(path, delimiter)
    return {"columns": next(table, []), "rows": sum(1 for _ in table)}


@tool
def column_summary(path: str, column: str, delimiter: str = ",") -> dict[str, object]:
    """Give the count, sum, mean, minimum and maximum of the numbers in one column. Empty cells are left out.

    A row of totals is counted like any other, so check last_row before you trust the answer.

    Args:
        path: The file, such as data/sales.csv.
        column: A name in its first row.
        delimiter: The character between cells.
    """
    table = rows(path, delimiter)
    header = next(table, [])
    if header.count(column) != 1:
        raise ValueError(f"{column!r} must name one of the columns {header}")
    numbers = []
    for row in table:
        if len(row) != len(header):
            raise ValueError(f"the row {row} does not fit the columns {header}")
        if cell := row[header.index(column)]:
            numbers.append(float(cell))
    if not numbers:
        raise ValueError(f"{column!r} holds no numbers")
    return {
        "count": len(numbers),
        "sum": math.fsum(numbers),
        "mean": statistics.fmean(numbers),
        "min": min(numbers),
        "max": max(numbers),
        "last_row": row,
    }
