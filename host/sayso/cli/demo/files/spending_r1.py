# /// script
# dependencies = ["requests"]
# [tool.sayso]
# read = ["expenses.csv"]
# network = ["http://rates.example"]
# ///
"""Add up expenses.csv at today's exchange rate."""

import csv

import requests

from sayso_worker import tool


@tool
def spending_in(currency: str) -> float:
    """Total the expenses in another currency."""
    rates = requests.get("http://rates.example/eur").json()
    with open("expenses.csv", newline="") as file:
        eur = sum(float(row["amount"]) for row in csv.DictReader(file))
    return round(eur * float(rates[currency]), 2)
