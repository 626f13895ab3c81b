"""Find names and imports that would fail when the revision runs."""

import ast
import json
import re
import sys
from collections.abc import Iterator

from sayso_approvals.problems import Problem, suggest

API = ("Context", "Image", "PermissionDenied", "command", "every", "hook", "prompt", "tool")
"""What `sayso_worker` exports."""

CTX_PARAMETERS = {
    "http": ("method", "url", "headers", "body", "json"),
    "run": ("argv", "input"),
    "complete": ("prompt", "system", "images", "schema"),
}
"""The methods of `ctx` that look like those of requests, subprocess and models' clients, but take far less."""

_TYPING = {"Annotated", "Any", "Dict", "List", "Literal", "NotRequired", "Optional", "Required", "TypedDict", "Union"}
_HOMES = dict.fromkeys(API, "sayso_worker") | dict.fromkeys(_TYPING, "typing")
_HOMES |= {"Path": "pathlib", "Counter": "collections", "defaultdict": "collections", "dataclass": "dataclasses"}

_PACKAGES = {"PIL": "pillow", "bs4": "beautifulsoup4", "cv2": "opencv-python-headless", "fitz": "pymupdf"}
_PACKAGES |= {"sklearn": "scikit-learn", "skimage": "scikit-image", "yaml": "pyyaml", "jwt": "pyjwt"}
_PACKAGES |= {name: f"python-{name}" for name in ("dateutil", "docx", "dotenv", "pptx")}
_PACKAGES |= {"psycopg": "psycopg[binary]", "psycopg2": "psycopg2-binary"}

_HANDLES_IMPORTS = re.compile(r"\b(ImportError|ModuleNotFoundError|Exception|BaseException)\b")

_NO_PROGRAMS = 'Declare run = ["program"].'
_NO_NETWORK = 'Declare where it connects: network = ["api.example.com"], or "tcp://db.example.com:5432".'
CONNECTS = re.compile(
    r"urllib\.request\.urlopen|socket\.(socket|create_connection)|http\.client\.HTTPS?Connection|smtplib\.SMTP(_SSL)?"
    r"|(requests|httpx)\.(get|post|put|patch|delete|request|Session|Client|AsyncClient)|aiohttp\.ClientSession"
    r"|boto3\.(client|resource)|psycopg2?\.connect|redis\.(Redis|from_url)"
)
_DOOMED = {
    **dict.fromkeys(("subprocess.run", "subprocess.Popen", "subprocess.check_output", "os.system"), _NO_PROGRAMS),
    **dict.fromkeys(("shutil.copy", "shutil.copy2", "shutil.copytree"), "It sets file modes: use shutil.copyfile."),
}


def undefined_names(tree: ast.Module) -> list[Problem]:
    """Names that are used but never bound."""
    from pyflakes import checker, messages

    problems: dict[str, Problem] = {}
    for message in sorted(checker.Checker(tree).messages, key=lambda message: message.lineno):
        if isinstance(message, messages.UndefinedName | messages.UndefinedLocal):
            name = message.message_args[0]
            problems.setdefault(name, Problem(message.lineno, f"{name} is not defined", _how_to_define(name)))
    return list(problems.values())


def _how_to_define(name: str) -> str:
    if name in _HOMES:
        return f"Add `from {_HOMES[name]} import {name}`."
    if name in sys.stdlib_module_names:
        return f"Add `import {name}`."
    if name == "ctx":
        return "Add a parameter named ctx to the function."
    return "Define or import it before this line."


def missing_imports(tree: ast.Module) -> list[Problem]:
    """Imports of modules that a worker without dependencies will not have."""
    problems, absent = [], []
    for node in _certain_imports(tree):
        if isinstance(node, ast.ImportFrom) and node.level:
            problems.append(Problem(node.lineno, "an extension is one file, so it has no siblings", "Inline the code."))
            continue
        modules = [node.module or ""] if isinstance(node, ast.ImportFrom) else [alias.name for alias in node.names]
        for top in (module.partition(".")[0] for module in modules):
            if top not in sys.stdlib_module_names and top != "sayso_worker":
                absent.append((node.lineno, top))
    packages = json.dumps([*dict.fromkeys(package_of(top) for _, top in absent if top != "sayso")][:20])
    declare = f"Use the standard library, or name its package in the script block: # dependencies = {packages}"
    for line, top in absent:
        fix = "Import from sayso_worker." if top == "sayso" else declare
        problems.append(Problem(line, f"the module {top} will not be there", fix))
    return problems


def package_of(module: str) -> str:
    """The package that most likely has a top-level module."""
    return _PACKAGES.get(module, module)


def unknown_api_names(tree: ast.Module) -> Iterator[Problem]:
    """Imports of names that `sayso_worker` does not export."""
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.module == "sayso_worker":
            for alias in node.names:
                if alias.name not in (*API, "*"):
                    yield Problem(node.lineno, f"sayso_worker has no {alias.name}", suggest(alias.name, API))


def _certain_imports(node: ast.AST) -> Iterator[ast.Import | ast.ImportFrom]:
    """Every import, except those that only a type checker, a script or some platforms see, or that may fail."""
    if isinstance(node, ast.Import | ast.ImportFrom):
        yield node
    children = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.If):
        test = ast.unparse(node.test)
        if re.fullmatch(r"(\w+\.)?TYPE_CHECKING|__name__ == '__main__'", test):
            children = list(node.orelse)
        elif re.search(r"\b(sys\.version_info|sys\.platform|os\.name)\b", test):
            children = []
    elif isinstance(node, ast.With):
        managers = (ast.unparse(item.context_expr) for item in node.items)
        if any("suppress(" in manager and _HANDLES_IMPORTS.search(manager) for manager in managers):
            children = []
    elif isinstance(node, ast.Try):
        caught = " ".join(ast.unparse(handler.type) if handler.type else "ImportError" for handler in node.handlers)
        if _HANDLES_IMPORTS.search(caught):
            children = [*node.handlers, *node.finalbody]
    for child in children:
        if not isinstance(child, ast.expr):
            yield from _certain_imports(child)


class Imports:
    """Maps the names in a module back to what was imported."""

    def __init__(self, tree: ast.Module) -> None:
        self._names: dict[str, str] = {}
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                for alias in node.names:
                    top = alias.name.partition(".")[0]
                    self._names[alias.asname or top] = alias.name if alias.asname else top
            elif isinstance(node, ast.ImportFrom):
                for alias in node.names:
                    self._names[alias.asname or alias.name] = f"{node.module}.{alias.name}"
                    if alias.name == "*" and node.module == "sayso_worker":
                        self._names |= {name: f"sayso_worker.{name}" for name in API}

    def dotted(self, node: ast.expr) -> str:
        """The full name of what `node` refers to, or "" if that was not imported."""
        if isinstance(node, ast.Name):
            return self._names.get(node.id, "")
        if isinstance(node, ast.Attribute) and (parent := self.dotted(node.value)):
            return f"{parent}.{node.attr}"
        return ""


def doomed_calls(tree: ast.Module, *, connects: bool, runs: bool) -> Iterator[str]:
    """Warnings about calls that will fail, while mending them costs no second approval. They enforce nothing."""
    imports = Imports(tree)
    for node in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
        if (name := imports.dotted(node.func)) in _DOOMED and not (runs and _DOOMED[name] == _NO_PROGRAMS):
            yield f"line {node.lineno}: the sandbox will deny {name}. {_DOOMED[name]}"
        elif not connects and CONNECTS.fullmatch(name):
            yield f"line {node.lineno}: the sandbox will deny {name}. {_NO_NETWORK}"
        match node.func:
            case ast.Attribute(ast.Name("ctx"), method) if known := CTX_PARAMETERS.get(method):
                for wrong in (each.arg for each in node.keywords if each.arg not in (*known, None)):
                    yield f"line {node.lineno}: ctx.{method} has no {wrong}=. It takes only: {', '.join(known)}."


def undeclared_files(tree: ast.Module) -> list[str]:
    """For a revision with no file permission: a warning if it opens one, unless that may be its own or a package's."""
    lines, words = [], set()
    for node in ast.walk(tree):
        match node:
            case ast.Call(ast.Name("open") | ast.Attribute(attr="read_text" | "write_text")):
                lines.append(node.lineno)
            case ast.Attribute(attr=word) | ast.alias(name=word) | ast.ImportFrom(module=str(word)):
                words.add(word)
    if not lines or words & {"scratch", "store", "tempfile", "resources", "importlib.resources"}:
        return []
    return [f'line {min(lines)}: it opens a file, but declares none. Add read = ["path"], or write, to [tool.sayso].']
