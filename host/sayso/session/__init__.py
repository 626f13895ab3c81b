"""The session object, how it is put together, and the commands that front ends run on it."""

from sayso.session.session import Session

__all__ = ["Session"]
