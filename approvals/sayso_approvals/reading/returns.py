"""Find the hooks that return a value which nothing will use."""

import ast

from sayso_approvals.manifest import Hook


def returned_at(node: ast.AST) -> int | None:
    """The first line at which a function returns something other than None."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.Return) and child.value and getattr(child.value, "value", True) is not None:
            return child.lineno
        if not isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef | ast.expr) and (line := returned_at(child)):
            return line
    return None


def ignored_value(hook: str) -> str:
    """What to tell the author of such a hook."""
    fix = 'To change a result, write @hook("tool_output").'
    if hook != Hook.TOOL_RESULT:
        fix = 'To tell the model something, write @hook("turn_start"). To tell the person, write ctx.notify(text).'
    return f"what a {hook} hook returns is ignored. {fix}"
