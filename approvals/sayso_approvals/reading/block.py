"""Read the PEP 723 block: permissions and dependencies."""

import platform
import re
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import islice

from pydantic import ValidationError

from sayso_approvals.manifest import Reserved
from sayso_approvals.permissions import Permissions
from sayso_approvals.problems import Problem, suggest
from sayso_approvals.record import JsonObject

_OPEN, _CLOSE = "# /// script", "# ///"
_SHAPE = f"Put it between the lines `{_OPEN}` and `{_CLOSE}`, with `# ` before each line."


@dataclass(frozen=True)
class Block:
    """What the block declares."""

    permissions: Permissions
    dependencies: tuple[str, ...]


def read_block(text: str, reserved: Reserved) -> tuple[Block | None, list[Problem]]:
    """The block of `text`, or else what is wrong with it."""
    try:
        toml = _uncomment([line.rstrip() for line in text.split("\n")])
        table = tomllib.loads(toml)
    except Problem as problem:
        return None, [problem]
    except ValueError as error:
        at = re.search(r" \(at line (\d+).*", str(error))
        cause = str(error).removesuffix(at[0]) if at else str(error)
        line = int(at[1]) if at else toml.count("\n") + 1
        return None, [Problem(line, f"the script block is not valid TOML: {cause}", "Fix the block.")]

    def line_of(key: str) -> int:
        as_key = re.search(rf"""^[ \t"']*{re.escape(key)}["' \t]*=""", toml, re.M)
        match = as_key or re.search(rf"^[^#\n]*?\b{re.escape(key)}\b", toml, re.M)
        return toml.count("\n", 0, match.start()) + 1 if match else 1

    problems = [Problem(line_of(key), cause, fix) for key, cause, fix in islice(_faults(table, reserved), 100)]
    if problems:
        return None, problems
    permissions = reserved.permissions.model_validate(table.get("tool", {}).get("sayso", {}))
    return Block(permissions, tuple(table.get("dependencies", ()))), []


def declared_in(text: str) -> JsonObject:
    """The `[tool.sayso]` table as it is written, unchecked. A block that cannot be read declares nothing."""
    try:
        return dict(tomllib.loads(_uncomment([line.rstrip() for line in text.split("\n")]))["tool"]["sayso"])
    except (Problem, ValueError, TypeError, KeyError, RecursionError):
        return {}


def _uncomment(lines: list[str]) -> str:
    """The block as TOML, padded so that its line numbers are those of the file."""
    starts = [index for index, line in enumerate(lines) if line == _OPEN]
    if len(starts) > 1:
        raise Problem(starts[1] + 1, "there is a second script block", "Merge the two.")
    start = end = starts[0] if starts else 0
    if starts:
        while end < len(lines) and lines[end] != _CLOSE and (lines[end] == "#" or lines[end][:2] in ("# ", "#\t")):
            end += 1
        if end == len(lines) or lines[end] != _CLOSE:
            raise Problem(start + 1, f"the script block is not closed by `{_CLOSE}`", _SHAPE)
    for index, line in enumerate(lines):
        if not start <= index < end and re.fullmatch(r"#\s*\[tool\.sayso\]", line):
            raise Problem(index + 1, "[tool.sayso] is outside a script block, where it grants nothing", _SHAPE)
    return "\n" * (start + 1) + "\n".join(line[2:] for line in lines[start + 1 : end])


def _faults(table: JsonObject, reserved: Reserved) -> Iterator[tuple[str, str, str]]:
    """Yield the key, the cause and the fix of each fault."""
    for key in table.keys() - {"dependencies", "requires-python", "tool"}:
        misplaced = key in reserved.permissions.model_fields
        fix = "Move it under [tool.sayso]." if misplaced else "Permissions go under [tool.sayso]."
        yield key, f"{key!r} is not a key of the script block", fix
    if "dependencies" in table or "requires-python" in table:
        yield from _requirement_faults(table)
    tools = table.get("tool", {})
    if not isinstance(tools, dict) or not isinstance(tools.get("sayso", {}), dict):
        yield "tool", "tool.sayso is not a table", "Start it with the line `# [tool.sayso]`."
        return
    for name in tools.keys() - {"sayso"}:
        if get_close_matches(name.lower(), ["sayso"], cutoff=0.75):
            yield name, f"the table tool.{name!r} grants nothing", "Did you mean [tool.sayso]?"
    if "uv" in tools:
        yield "uv", "[tool.uv] is refused, because it could change where packages come from", "Remove it."
    yield from _permission_faults(tools.get("sayso", {}), reserved)


def _permission_faults(table: JsonObject, reserved: Reserved) -> Iterator[tuple[str, str, str]]:
    try:
        permissions = reserved.permissions.model_validate(table)
    except ValidationError as invalid:
        for error in invalid.errors():
            key = str(error["loc"][0])
            if key == "dependencies":
                yield key, "dependencies is not a permission", "Move it above [tool.sayso]."
            elif error["type"] == "extra_forbidden":
                yield key, f"{key!r} is not a permission", suggest(key, list(reserved.permissions.model_fields))
            elif error["type"] == "tuple_type":
                yield key, f"{key} is not a list", f'Write {key} = ["..."].'
            else:
                yield key, f"{key} is not valid", error["msg"].removeprefix("Value error, ") + "."
        return
    for permission, _ in permissions.granted():
        yield from ((permission.key, *fault) for fault in permission.faults(permissions, reserved.variables))


def _requirement_faults(table: JsonObject) -> Iterator[tuple[str, str, str]]:
    from packaging.specifiers import InvalidSpecifier, SpecifierSet

    wanted, here = str(table.get("requires-python", "")), platform.python_version()
    try:
        if not SpecifierSet(wanted).contains(here, prereleases=True):
            yield "requires-python", f"it needs Python {wanted}, and this is {here}", "Relax requires-python."
    except InvalidSpecifier:
        yield "requires-python", f"{wanted!r} is not a range of versions", 'Write, for example, ">=3.11".'

    dependencies = table.get("dependencies", [])
    if not isinstance(dependencies, list) or not all(isinstance(entry, str) for entry in dependencies):
        yield "dependencies", "dependencies is not a list of strings", 'Write dependencies = ["name>=1.0"].'
        return
    for entry in dependencies:
        if not names_a_package(entry):
            yield "dependencies", f"{entry!r} is not a package name", "URLs and paths are refused: write name>=1.0."


def names_a_package(entry: str) -> bool:
    """Whether a dependency asks an index for a package, as opposed to naming a URL, a path or an option."""
    from packaging.requirements import InvalidRequirement, Requirement

    try:
        requirement = Requirement(entry)
    except InvalidRequirement:
        return False
    # An installer takes a name that ends like an archive for a path.
    archive = re.search(r"\.(whl|zip|t?gz|tar|t?bz2?|t?xz|t?lz|lzma|zst)$", requirement.name, re.I)
    return entry.isprintable() and not requirement.url and not archive
