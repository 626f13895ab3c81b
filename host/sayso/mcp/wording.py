"""What a client's model is told. It has no turns of ours and no slash commands, so sayso's own wording will not do."""

from sayso.extensions import teaching
from sayso.values.messages import ToolSpec
from sayso_approvals.revision import Target

INSTRUCTIONS = """\
sayso lets you write tools for yourself. When a task calls for an ability that you lack, or one worth keeping, write \
it with extension_define. It runs only after the person has approved it in their own terminal, and then in a sandbox. \
No tool here approves, and you must never approve through a shell. extension_list shows what is running, with the \
prompts that explain it, and extension_call reaches a tool that is missing from your tool list."""

_DEFINE = f"""\
Write a new tool for yourself, as one Python file. It is checked at once but not run: first the person must read and \
approve it in their own terminal, and the reply says how. Keep it short, and ask only for what it needs.

{teaching.EXAMPLE}
The description of `source` gives the whole format."""

_HERE = "Here hooks see only this server's tools, extension_list shows prompts, and commands and ctx.complete fail."

_DESCRIPTIONS = {
    "extension_define": _DEFINE,
    "extension_run": "Start an approved revision now, in place of any other.",
    "extension_rollback": "Go back to an earlier approved revision now.",
    "extension_stop": "Stop an extension now. Its approvals stand.",
    "extension_remove": "Stop an extension now, and forget its revisions and approvals.",
}


def _reworded(spec: ToolSpec) -> ToolSpec:
    schema = spec.input_schema
    if spec.name == "extension_define":
        # Clients cut a tool's description at about 2,000 characters, so the reference goes with the parameter.
        source = {"type": "string", "description": f"The whole Python file. {teaching.REFERENCE}\n{_HERE}"}
        schema = schema | {"properties": schema["properties"] | {"source": source}}
    return ToolSpec(name=spec.name, description=_DESCRIPTIONS.get(spec.name, spec.description), input_schema=schema)


LIFECYCLE = {spec.name: _reworded(spec) for spec in teaching.SPECS}

LIST = ToolSpec(
    name="extension_list",
    description=(
        "List the extensions as they are now: each one's revisions and, if it is running, its tools with their "
        "schemas, and its prompts. Your own tool list may be out of date; this never is."
    ),
    input_schema={"type": "object", "properties": {}, "additionalProperties": False},
)

CALL = ToolSpec(
    name="extension_call",
    description="Call a tool of a running extension, even if your tool list lacks it. extension_list has the schemas.",
    input_schema={
        "type": "object",
        "properties": {
            "tool": {"type": "string", "description": "The tool's name."},
            "arguments": {"type": "object", "description": "Its arguments.", "additionalProperties": True},
        },
        "required": ["tool"],
        "additionalProperties": False,
    },
)

STARTED = "extension_list shows its tools and prompts, and extension_call reaches any that your tool list lacks."
APPROVED = "Start an approved revision with extension_run."


def ask_for_review(target: Target) -> str:
    """How a waiting revision comes to be approved."""
    return (
        f"{target} is waiting for approval, and nothing can approve it from here. Tell the person what it is for, and "
        f"ask them to run this in their own terminal. Never run it yourself.\n"
        f"  sayso review --session {target.session}\n"
        "Once they have decided, extension_list tells you what."
    )
