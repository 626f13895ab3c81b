"""Turn what an extension returns into plain JSON, or say exactly why it is not. The host checks again."""

from __future__ import annotations

from sayso_worker.wire import MAX_DEPTH, MAX_VALUES, OverLimit, check_integer, check_size

_CONSTANTS = {None: "null", True: "true", False: "false"}


class NotJson(TypeError):
    """Part of a value has no JSON form."""

    def __init__(self, what: str, root: str) -> None:
        super().__init__(what, root)
        self.steps: list[object] = []
        """The keys and indexes that lead to it, innermost first."""

    def __str__(self) -> str:
        what, root = self.args
        return f"{root}{''.join(f'[{step!r:.80}]' for step in reversed(self.steps))} {what}"


def plain(value: object, name: str, depth: int = MAX_DEPTH) -> object:
    """A copy of `value` made of JSON's types alone. Errors call it `name`."""
    return _Copier(name, depth).copy(value)


class _Copier:
    def __init__(self, name: str, depth: int) -> None:
        self._name = name
        self._depth = depth
        self._parents: list[int] = []
        self._values = 1
        self._characters = 0

    def copy(self, value: object) -> object:
        if isinstance(value, str):
            return self._text(value)
        if value is None:
            return value
        if isinstance(value, int):
            return check_integer(value)
        if isinstance(value, float):
            if not abs(value) < float("inf"):  # Importing math would slow every start.
                raise NotJson(f"is the float {float(value)}", self._name)
            return value
        if isinstance(value, (dict, list, tuple)):
            return self._container(value)
        kind = type(value)
        raise NotJson(f"is of type {kind.__module__}.{kind.__name__}".replace(" builtins.", " "), self._name)

    def _container(self, value: dict[object, object] | list[object] | tuple[object, ...]) -> object:
        if id(value) in self._parents:
            raise NotJson(f"is a {type(value).__name__} that contains itself (a cycle)", self._name)
        if len(self._parents) == self._depth:
            raise OverLimit(f"is nested more than {MAX_DEPTH} deep")
        self._values += len(value) * (2 if isinstance(value, dict) else 1)
        if self._values > MAX_VALUES:
            raise OverLimit(f"is over the limit of {MAX_VALUES:,} keys and values")
        self._parents.append(id(value))
        step: object = None
        try:
            if isinstance(value, dict):
                members: dict[str, object] = {}
                for step, item in value.items():
                    key = self._key(step)
                    if key in members:
                        raise NotJson(f"repeats the key {key!r:.80}", self._name)
                    members[key] = self.copy(item)
                return members
            items = []
            for step, item in enumerate(value):  # noqa: B007
                items.append(self.copy(item))
            return items
        except NotJson as error:
            error.steps.append(step)
            raise
        finally:
            self._parents.pop()

    def _key(self, key: object) -> str:
        """The key that the json module would write."""
        if isinstance(key, str):
            return self._text(key)
        if key is None or isinstance(key, bool):
            return _CONSTANTS[key]
        if isinstance(key, int):
            return int.__repr__(check_integer(key))
        if isinstance(key, float):
            return float.__repr__(key)
        raise NotJson(f"has a key of type {type(key).__name__}", self._name)

    def _text(self, text: str) -> str:
        # Counted as we go: one string repeated many times is small here, but would exhaust memory once packed.
        self._characters += len(text)
        check_size(self._characters)
        if not text.isascii():
            try:
                text.encode()
            except UnicodeEncodeError:
                return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        return text
