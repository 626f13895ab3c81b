"""The kernel sandbox for workers and programs."""

from sayso.sandbox.boundary import Access, Boundary
from sayso.sandbox.budget import Budget
from sayso.sandbox.sandbox import Sandbox

__all__ = ["Access", "Boundary", "Budget", "Sandbox"]
