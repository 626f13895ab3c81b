"""The model's tools for working on code, and the instructions that a workspace gives it."""

from sayso.coding.coding import CodingTools
from sayso.coding.instructions import Instructions

__all__ = ["CodingTools", "Instructions"]
