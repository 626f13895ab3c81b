# /// script
# [tool.sayso]
# read = ["expenses.csv"]
# timeout_seconds = 2
# ///
"""Add up the spending in expenses.csv."""

import csv

from sayso_worker import tool


@tool
def spending_by(column: str) -> dict[str, float]:
    """Total the amounts for each value of a column."""
    totals: dict[str, float] = {}
    with open("expenses.csv", newline="") as file:
        for row in csv.DictReader(file):
            total = totals.get(row[column], 0) + float(row["amount"])
            totals[row[column]] = round(total, 2)
    return totals
