"""The model's tools for working on code, and the instructions that a workspace gives it."""

from sayso.tools.coding import CodingTools
from sayso.tools.instructions import Instructions

__all__ = ["CodingTools", "Instructions"]
