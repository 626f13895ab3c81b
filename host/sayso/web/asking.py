"""Read a question from an address, and say in the page's own words what is wrong with one."""

from collections.abc import Mapping
from typing import TypeVar, get_args

from pydantic import ValidationError

from sayso.history.queries import FAMILIES, Query
from sayso.values.messages import Role, Surface
from sayso_approvals.errors import Code, SaysoError

Q = TypeVar("Q", bound=Query)

CHOICES = {"type": FAMILIES, "role": get_args(Role), "surface": get_args(Surface)}
"""The filters that take one of a few words."""
_NUMBER = "Give a whole number, such as 3."
_WANTED = {name: f"Choose one of: {', '.join(choices)}." for name, choices in CHOICES.items()} | {
    "turn": _NUMBER,
    "start": _NUMBER,
    "end": _NUMBER,
    "at": _NUMBER,
    "limit": "Give a whole number from 1 to 500.",
    "citation": "Give one as the viewer shows it: the session's id, the seq and the line, with colons between.",
}


def read(kind: type[Q], given: Mapping[str, str]) -> Q:
    """The question, or else an error that names the filter and what it takes."""
    try:
        return kind.model_validate(dict(given), strict=False)
    except ValidationError as invalid:
        error = invalid.errors()[0]
    name = str(error["loc"][0])[:40]
    if error["type"] == "extra_forbidden":
        message, hint = f"there is no filter “{name}”", "Take it out of the address."
    elif error["type"] == "missing":
        message, hint = f"the address names no {name}", "Add it to the address."
    else:
        message, hint = f"“{given[name][:40]}” is no {name}", _WANTED.get(name, "Give at most 1,000 characters.")
    raise SaysoError(Code.TOOL_INVALID_ARGUMENTS, message, hint)
