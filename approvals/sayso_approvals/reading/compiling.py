"""Find the syntax errors that only the compiler sees, without letting the source crash it.

The compilers of Python 3.12.1 and 3.13.0 keep open blocks in an array of about 21, and do not count every kind. Source
that nests more of them overruns it, and ends the process. A worker compiles such source first, and reports its errors.
"""

import ast
import sys

_OVERRUNS = sys.version_info[:2] in ((3, 12), (3, 13))
_MOST_BLOCKS = 18


def check_compiles(tree: ast.Module) -> None:
    """Raise SyntaxError if the compiler does. Nothing is run."""
    if not _OVERRUNS or _deepest(tree) <= _MOST_BLOCKS:
        compile(tree, "<revision>", "exec", dont_inherit=True)


def _deepest(tree: ast.Module) -> int:
    nodes: list[tuple[ast.AST, int]] = [(tree, 0)]
    for node, depth in nodes:
        nodes += ((child, depth + _blocks(child)) for child in ast.iter_child_nodes(node))
    return max(depth for _, depth in nodes)


def _blocks(node: ast.AST) -> int:
    """The most blocks that the compiler opens for a node."""
    match node:
        case ast.With() | ast.AsyncWith():
            return len(node.items)
        case ast.Try() | ast.TryStar():
            return 2 * bool(node.handlers) + bool(node.finalbody)
        case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
            return 1 + sum(each.is_async for each in node.generators)
    return isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda | ast.AsyncFor | ast.Await)
