"""Read a manifest from source. The source is parsed and never run."""

import ast
import io
import warnings

from sayso_approvals.manifest import Manifest, Reserved
from sayso_approvals.problems import Problem, refuse
from sayso_approvals.reading.block import read_block
from sayso_approvals.reading.compiling import check_compiles
from sayso_approvals.reading.declarations import Declarations, idle_checks
from sayso_approvals.reading.names import doomed_calls, missing_imports, undeclared_files, undefined_names
from sayso_approvals.reading.needs import missing_permissions
from sayso_approvals.revision import MAX_SOURCE_BYTES
from sayso_approvals.visible import well_formed


def read_manifest(name: str, source: bytes, reserved: Reserved) -> Manifest:
    """Return the manifest of `source`, or raise one error that lists every problem found."""
    try:
        text = _decode(source)
        with warnings.catch_warnings(action="ignore"):
            return _read(name, text, _parse(text), reserved)
    except Problem as problem:
        raise refuse(name, [problem]) from None
    except (RecursionError, MemoryError):
        raise refuse(name, [Problem(1, "the code is nested too deeply to read", "Split long expressions.")]) from None
    except ValueError as error:  # From Python itself, at a lone surrogate or a number too long to print.
        raise refuse(name, [Problem(1, f"a literal cannot be read: {error}", "Remove it.")]) from None


def _read(name: str, text: str, tree: ast.Module, reserved: Reserved) -> Manifest:
    block, problems = read_block(text, reserved)
    found = Declarations(tree, reserved)
    problems += found.problems + undefined_names(tree)
    if block and not block.dependencies:  # A package's import names are unknown until it is installed.
        problems += missing_imports(tree)
    if problems or not block:
        raise refuse(name, problems)
    missing = missing_permissions(tree, block.permissions, reserved)
    # Where the very line is known, it takes the place of a general warning.
    has_files = block.permissions.read or block.permissions.write or missing.keys() & {"read", "write"}
    no_files = () if has_files else undeclared_files(tree)
    connects = "network" in missing or any(permission.sends for permission, _ in block.permissions.granted())
    slips = (*found.warnings, *idle_checks(tree))
    runs = "run" in missing or bool(dict(block.permissions).get("run"))
    return Manifest(
        purpose=ast.get_docstring(tree) or "",
        permissions=block.permissions,
        dependencies=block.dependencies,
        tools=tuple(found.tools),
        prompts=tuple(found.prompts),
        hooks=tuple(found.hooks),
        commands=tuple(found.commands),
        checks=tuple(found.checks),
        warnings=(*missing.values(), *doomed_calls(tree, connects=connects, runs=runs), *no_files, *slips),
        timers=tuple(found.timers),
    )


def _decode(source: bytes) -> str:
    if len(source) > MAX_SOURCE_BYTES:
        raise Problem(
            1, f"the source is over the limit of {MAX_SOURCE_BYTES // 1024} KiB", "Split it, or move data out."
        )
    try:
        # The worker decodes in just this way, so a `# coding:` line cannot make it run other text than was read here.
        return io.TextIOWrapper(io.BytesIO(source), encoding="utf-8-sig").read()
    except UnicodeDecodeError as error:
        line = len(error.object[: error.start + 1].splitlines())
        raise Problem(line, "the source is not valid UTF-8", "Save the file as UTF-8.") from None


def _parse(text: str) -> ast.Module:
    if "\0" in text:
        raise Problem(text.count("\n", 0, text.index("\0")) + 1, "the source holds a NUL", "Save the file as UTF-8.")
    try:
        tree = ast.parse(text)
        _check_docstrings(tree)
        check_compiles(tree)
    except SyntaxError as error:
        fenced = text.lstrip().startswith("```")
        fix = "Send the file's text without a Markdown fence." if fenced else "Fix the syntax."
        line = error.lineno or 1
        raise Problem(line, error.msg, fix, quote="".join(text.split("\n")[line - 1 : line])) from None
    except ValueError as error:
        raise Problem(1, str(error), "Fix the syntax.") from None
    except SystemError as error:
        raise Problem(1, f"Python's compiler fails on it: {str(error)[:100]}", "Write it in a simpler way.") from None
    return tree


def _check_docstrings(tree: ast.Module) -> None:
    """A docstring must be text that can be sent. Newer Pythons insist on that too, but name no line."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
            doc = ast.get_docstring(node, clean=False) or ""
            if well_formed(doc) != doc:
                raise Problem(node.body[0].lineno, "the docstring holds a lone surrogate", "Remove it.")
