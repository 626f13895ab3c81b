"""Find the tools, prompts, hooks, commands, timers and checks in a syntax tree."""

import ast
import contextlib
import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from sayso_approvals.errors import Code
from sayso_approvals.manifest import HEEDED, HOOKS, Handler, Prompt, Reserved, Timer, ToolHandler
from sayso_approvals.problems import Problem, suggest
from sayso_approvals.reading.annotations import Annotations, literal, object_schema
from sayso_approvals.reading.names import Imports, unknown_api_names
from sayso_approvals.reading.returns import ignored_value, returned_at
from sayso_approvals.reading.schemas import check_depth, check_schema
from sayso_approvals.record import JsonObject

_LONGEST_OVER_MCP = 64 - len("mcp__sayso__")
MAX_TOOLS = 64
MAX_TIMERS = 8
MAX_PROMPTS = 16
MAX_PROMPT_BYTES = 16 * 1024

_SECTION_WORDS = {
    "Args",
    "Arguments",
    "Parameters",
    "Params",
    "Returns",
    "optional",
    "param",
    "return",
    "returns",
    "type",
}

_Function = ast.FunctionDef | ast.AsyncFunctionDef
_USAGE = {
    "tool": "@tool or @tool(name=..., description=..., input_schema=...)",
    "hook": '@hook("event")',
    "command": '@command("name")',
    "every": "@every(seconds=5)",
    "prompt": 'prompt("name", "text")',
}


class Declarations:
    """What one module declares, and what is wrong with how it does so."""

    def __init__(self, tree: ast.Module, reserved: Reserved) -> None:
        self.tools: list[ToolHandler] = []
        self.prompts: list[Prompt] = []
        self.hooks: list[Handler] = []
        self.commands: list[Handler] = []
        self.checks: list[Handler] = []
        self.timers: list[Timer] = []
        self.warnings: list[str] = []
        self.problems = list(unknown_api_names(tree))
        self._reserved = reserved
        self._imports = Imports(tree)
        self._annotations = Annotations(tree, self._imports)

        declared: set[ast.expr] = set()
        for statement in tree.body:
            if isinstance(statement, _Function):
                uses = [use for use in statement.decorator_list if self._kind(use) not in (None, "prompt")]
                declared.update(uses)
                with self._collecting():
                    self._function(statement, uses)
            elif isinstance(statement, ast.Expr) and self._kind(statement.value) == "prompt":
                declared.add(statement.value)
                with self._collecting():
                    self._prompt(statement.value)
        self.problems += self._strays(tree, declared)

    @contextlib.contextmanager
    def _collecting(self) -> Iterator[None]:
        try:
            yield
        except Problem as problem:
            self.problems.append(problem)

    def _kind(self, node: ast.expr) -> str | None:
        module, _, name = self._imports.dotted(node.func if isinstance(node, ast.Call) else node).rpartition(".")
        return name if module == "sayso_worker" and name in _USAGE else None

    def _strays(self, tree: ast.Module, declared: set[ast.expr]) -> Iterator[Problem]:
        """Registrations that depend on what the code does when it runs, and so cannot be reviewed."""
        for node in ast.walk(tree):
            for use in [node] if isinstance(node, ast.Call) else getattr(node, "decorator_list", []):
                if use not in declared and (kind := self._kind(use)):
                    yield Problem(
                        use.lineno,
                        f"this {kind} is not declared at the top level of the file",
                        f"Write {_USAGE[kind]} outside any if, loop, class or function.",
                    )

    def _function(self, function: _Function, uses: Sequence[ast.expr]) -> None:
        if not uses and function.name.startswith("test_"):
            if any(check.name == function.name for check in self.checks):
                raise Problem(function.lineno, f"there is already a check named {function.name}", "Rename one.")
            self.checks.append(_handler(function, function.name, ()))
        for use in uses:
            kind = self._kind(use)
            if above := [
                each for each in function.decorator_list[: function.decorator_list.index(use)] if each not in uses
            ]:
                what = f"@{ast.unparse(above[-1])[:60]} would be skipped, because it stands above @{kind}"
                raise Problem(above[-1].lineno, what, f"Move it below @{kind}.")
            if kind == "tool":
                self._tool(function, **_arguments(use, "tool", (), ("name", "description", "input_schema")))
            elif kind == "hook":
                event = _arguments(use, "hook", ("event",))["event"]
                if event not in HOOKS:
                    raise Problem(use.lineno, f"{event!r} is not an event", suggest(event, list(HOOKS)))
                self.hooks.append(_handler(function, event, ("event",)))
                if event not in HEEDED and (line := returned_at(function)):
                    self.warnings.append(f"line {line}: {ignored_value(event)}")
            elif kind == "every":
                self._timer(function, _arguments(use, "every", ("seconds",))["seconds"])
            else:
                name = _arguments(use, "command", ("name",))["name"]
                _check_name("command", name, use.lineno, self.commands, self._reserved.commands)
                self.commands.append(_handler(function, name, ("args",)))

    def _timer(self, function: _Function, seconds: object) -> None:
        line = function.lineno
        if isinstance(seconds, bool) or not isinstance(seconds, int | float) or not 1 <= seconds <= 86400:
            raise Problem(line, "seconds is not a number from 1 to 86400", f"Write {_USAGE['every']}.")
        _check_name("timer", function.name, line, self.timers, frozenset())
        if len(self.timers) == MAX_TIMERS:
            raise Problem(line, f"there are more than {MAX_TIMERS} uses of @every", "Merge some.")
        self.timers.append(Timer(**vars(_handler(function, function.name, ())), seconds=seconds))

    def _prompt(self, use: ast.expr) -> None:
        prompt = Prompt(**_arguments(use, "prompt", ("name", "text")))
        _check_name("prompt", prompt.name, use.lineno, self.prompts, frozenset())
        if len(prompt.text.encode()) > MAX_PROMPT_BYTES:
            raise Problem(use.lineno, f"the prompt is over the limit of {MAX_PROMPT_BYTES // 1024} KiB", "Shorten it.")
        if len(self.prompts) == MAX_PROMPTS:
            raise Problem(use.lineno, f"there are more than {MAX_PROMPTS} prompts", "Merge some.")
        self.prompts.append(prompt)

    def _tool(
        self, function: _Function, name: str | None = None, description: str | None = None, input_schema: Any = None
    ) -> None:
        name, line = function.name if name is None else name, function.lineno
        _check_name("tool", name, line, self.tools, self._reserved.tools)
        if len(self.tools) == MAX_TOOLS:
            raise Problem(line, f"there are more than {MAX_TOOLS} tools", "Split the extension.")
        if function.args.posonlyargs or function.args.vararg:
            raise Problem(line, f"{name} takes arguments by position", "They arrive by keyword: remove / and *args.")
        doc = _docstring(function)
        summary, notes = _split_docstring(doc, _parameters(function).keys() if input_schema is None else ())
        if input_schema is None:
            schema = self._signature(function, notes)
        else:
            schema = check_schema(input_schema, line)
            _check_fit(function, schema)
        check_depth(schema, line)
        if len(name) > _LONGEST_OVER_MCP:
            risk = f"MCP clients add a prefix to the name {name}, and then refuse or drop it as too long"
            self.warnings.append(f"line {line}: {risk}. Shorten it to {_LONGEST_OVER_MCP} characters.")
        self.tools.append(
            ToolHandler(
                name,
                function.name,
                line,
                takes_ctx="ctx" in _parameters(function),
                doc=doc if description is None else description,
                description=summary if description is None else description,
                input_schema=schema,
            )
        )

    def _signature(self, function: _Function, notes: dict[str, str]) -> JsonObject:
        properties: JsonObject = {}
        required = []
        for name, (annotation, default) in _parameters(function).items():
            if name == "ctx":
                continue
            if not re.fullmatch(r"\w{1,64}", name, re.ASCII):
                raise Problem(
                    function.lineno, f"providers reject the parameter name {name}", "Use up to 64 ASCII letters."
                )
            properties[name] = self._annotations.schema(annotation)
            if name in notes:
                properties[name]["description"] = notes[name]
            if default is None:
                required.append(name)
            else:
                with contextlib.suppress(Problem):  # A computed default still works; the model is just not shown it.
                    properties[name]["default"] = literal(default, "the default")
        return object_schema(properties, required, closed=function.args.kwarg is None)


def idle_checks(tree: ast.Module) -> Iterator[str]:
    """Warnings about functions that look like checks, and would never be run as such."""
    for node in ast.walk(tree):
        if isinstance(node, _Function) and node.name.startswith("test_") and node.col_offset:
            yield f"line {node.lineno}: {node.name} is not at the top level of the file, so it is no check"


def _arguments(use: ast.expr, kind: str, required: Sequence[str], optional: Sequence[str] = ()) -> JsonObject:
    """The literal arguments of one use of the authors' API."""
    positional, keywords = (use.args, use.keywords) if isinstance(use, ast.Call) else ([], [])
    nodes = dict(zip(required, positional, strict=False)) | {word.arg or "**": word.value for word in keywords}
    if len(nodes) != len(positional) + len(keywords) or not {*required} <= nodes.keys() <= {*required, *optional}:
        raise Problem(use.lineno, f"{kind} is given the wrong arguments", f"Write {_USAGE[kind]}.")
    values = {key: literal(node, f"the {kind}'s {key}") for key, node in nodes.items()}
    for key, value in values.items():
        if key not in ("input_schema", "seconds") and not isinstance(value, str):
            raise Problem(use.lineno, f"the {kind}'s {key} is not a string", f"Write {_USAGE[kind]}.")
    return values


def _check_name(kind: str, name: str, line: int, taken: Sequence[Handler | Prompt], reserved: frozenset[str]) -> None:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,63}", name):
        fix = "Use up to 64 ASCII letters, digits, _ and -, starting with a letter."
        raise Problem(line, f"{name[:80]!r} cannot be the name of a {kind}", fix)
    if name in reserved:
        raise Problem(line, f"the {kind} name {name} belongs to sayso itself", "Choose another.", Code.NAME_CONFLICT)
    if any(other.name == name for other in taken):
        raise Problem(line, f"there is already a {kind} named {name}", "Rename or remove one.")


def _parameters(function: _Function) -> dict[str, tuple[ast.expr | None, ast.expr | None]]:
    """Each parameter's annotation and default."""
    spec = function.args
    positional = [*spec.posonlyargs, *spec.args]
    defaults = [*[None] * (len(positional) - len(spec.defaults)), *spec.defaults, *spec.kw_defaults]
    pairs = zip([*positional, *spec.kwonlyargs], defaults, strict=True)
    return {parameter.arg: (parameter.annotation, default) for parameter, default in pairs}


def _handler(function: _Function, name: str, takes: Sequence[str]) -> Handler:
    parameters = _parameters(function)
    needed = {key for key, (_, default) in parameters.items() if default is None}
    if function.args.posonlyargs or not needed <= {*takes, "ctx"} or not {*takes} <= parameters.keys():
        fix = f"Write def {function.name}({', '.join([*takes, 'ctx'])}); ctx may be left out."
        if name.startswith("test_") and not takes:
            fix += " If it is not a check, give it a name that does not start with test_."
        raise Problem(function.lineno, f"{function.name} has the wrong parameters", fix)
    return Handler(name, function.name, function.lineno, "ctx" in parameters, _docstring(function))


def _docstring(function: _Function) -> str:
    first = function.body[0]
    if isinstance(first, ast.Expr) and _is_text(first.value):
        literal(first.value, f"the description of {function.name}")
    return ast.get_docstring(function) or ""


def _is_text(node: ast.expr) -> bool:
    """Whether it looks like a docstring, even if it is computed."""
    if isinstance(node, ast.BinOp):
        return _is_text(node.left) or _is_text(node.right)
    return isinstance(node, ast.JoinedStr) or (isinstance(node, ast.Constant) and isinstance(node.value, str))


def _split_docstring(doc: str, names: Collection[str]) -> tuple[str, dict[str, str]]:
    """The description of a tool, and that of each parameter. Between them they hold all that `doc` says."""
    import docstring_parser

    if any(len(line.partition(":")[0]) > 160 for line in doc.split("\n")[1:]):
        return doc, {}  # The parser's patterns take cubic time in the text before a colon.
    try:
        parsed = docstring_parser.parse(doc)
    except Exception:  # The parser fails in assorted ways on odd text, which is still a good description.
        return doc, {}
    notes = {each.arg_name: each.description for each in parsed.params if each.description and each.arg_name in names}
    if not notes:
        return doc, {}
    returns = f"Returns: {parsed.returns.description}" if parsed.returns and parsed.returns.description else ""
    summary = "\n\n".join(filter(None, [(parsed.description or "").strip(), returns]))
    types = [getattr(entry, "type_name", None) or "" for entry in parsed.meta]
    kept = re.findall(r"\w+", " ".join([summary, *notes, *notes.values(), *types]))
    return summary if set(re.findall(r"\w+", doc)) <= {*kept, *_SECTION_WORDS} else doc, notes


def _check_fit(function: _Function, schema: JsonObject) -> None:
    """Refuse a schema whose arguments the function could not take."""
    parameters = {name: default for name, (_, default) in _parameters(function).items() if name != "ctx"}
    for name in schema["properties"]:
        if name == "ctx" or (name not in parameters and not function.args.kwarg):
            raise Problem(function.lineno, f"{function.name} cannot take the property {name!r}", "Add or rename it.")
    for name, default in parameters.items():
        if default is None and name not in schema["properties"]:
            raise Problem(function.lineno, f"input_schema lacks the parameter {name}", "Add it, or give it a default.")
