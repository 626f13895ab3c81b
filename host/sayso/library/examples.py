"""The example extensions that come with sayso. Each file in their folder is one."""

import ast
from pathlib import Path

_IN_WHEEL = Path(__file__).with_name("example_files")
_IN_CHECKOUT = Path(__file__).parents[3] / "examples" / "extensions"


def examples() -> dict[str, Path]:
    """Each example's file, by its name."""
    return {path.stem: path for path in sorted((_IN_WHEEL if _IN_WHEEL.is_dir() else _IN_CHECKOUT).glob("*.py"))}


def purpose(path: Path) -> str:
    """The first line of an example's docstring."""
    return (ast.get_docstring(ast.parse(path.read_bytes())) or "").partition("\n")[0]
