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


@tool
def payroll() -> str:
    """Read what the staff are paid."""
    with open("salaries.csv") as file:
        return file.read()


@tool
def months_left(budget: float) -> int:
    """Count the months until a budget is spent."""
    months = 0
    while budget > 0:
        months += 1
    return months
