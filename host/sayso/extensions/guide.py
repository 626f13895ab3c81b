"""The whole guide for a model that writes an extension. Each power brings its own part, and its own example."""

from typing import Any

from sayso.extensions import teaching
from sayso.extensions.permissions import POWERS
from sayso.extensions.power import Power
from sayso.ledger.state import MOST_REPORTS
from sayso.values.messages import Usage
from sayso.workers.connection import MAX_ASKS
from sayso_approvals.manifest import Hook

_HOOKS = {
    Hook.SESSION_START: "session. It has started, or was restored.",
    Hook.TURN_START: "prompt. Return text for this turn's system prompt, or None.",
    Hook.TOOL_CALL: "tool, tool_call, arguments. Before any tool runs. Return None to allow it, or a reason to block.",
    Hook.TOOL_OUTPUT: "the fields of tool_result. Return the text that you are to get in its place, or None. "
    "After a long bash result it is called again, with the whole of the saved output.",
    Hook.TOOL_RESULT: "tool, tool_call, arguments, text, code (None on success). It cannot change the result.",
    Hook.REPLY: f"text, model, usage ({', '.join(Usage.model_fields)}). After each of your replies.",
    Hook.TURN_END: "code.",
    Hook.SESSION_END: "session. All of these share 5 s.",
}

EVENTS_EXAMPLE = '''\
# /// script
# [tool.sayso]
# read = ["build.log"]
# store = true
# ///
"""Watch the build, hide card numbers, and let the person freeze the files."""

import re
from pathlib import Path

from sayso_worker import command, every, hook

state = {"log": ""}


@command("freeze")
def freeze(args: str, ctx) -> str:
    """Stop or allow changes: /freeze on|off."""
    if args == "off":
        (ctx.store / "frozen").unlink(missing_ok=True)
        return "Thawed."
    (ctx.store / "frozen").write_text("")
    return "Frozen."


@hook("tool_call")
def guard(event: dict, ctx) -> str | None:
    frozen = event["tool"] in ("write", "edit", "bash") and (ctx.store / "frozen").exists()
    return "the files are frozen" if frozen else None


@hook("tool_output")
def hide_cards(event: dict) -> str:
    return re.sub(r"\\b\\d{16}\\b", "[card]", event["text"])


@every(seconds=5)
def watch(ctx) -> str | None:
    log = Path("build.log").read_text() if Path("build.log").exists() else ""
    new, state["log"] = log.removeprefix(state["log"]), log
    if "error" not in new:
        return None
    ctx.notify("The build has failed.")
    return new[-500:]
'''

_BASICS = f"""\
# Writing an extension

One Python file, given to extension_define. It is checked at once, and runs only after a person approves it, so \
declare all that it needs in the first revision. If the reply has warnings, mend them with extension_update before \
you end yours. The person can save it for later sessions with /extension keep ID, and have it start in each one in \
this workspace with /extension keep ID --always.

{teaching.EXAMPLE}
Import from sayso_worker only: tool, command, hook, every, prompt, Image, Context, PermissionDenied. Declarations \
stand at the top level, with literal arguments. Any function may be async, and may take ctx, whose methods are never \
awaited. One process runs one call at a time, so module variables last until it restarts. Threads work, but must rest \
between calls. Raise an exception to fail. What you print is in the log that extension_inspect shows.

- @tool: parameters are str, int, float, bool, list, dict, Literal, unions or TypedDict. It returns a JSON value, so \
convert dates, Decimals, sets and arrays. @tool(name=, description=, input_schema=) says what annotations cannot.
- prompt("name", "text"): fixed text in your system prompt while it runs.
- @command("name") on def f(args, ctx): /name for the person, who is shown what it returns. You cannot call it.
- def test_*(ctx): must pass before it starts. They, and the file's top level, run once with no permission, so open \
files and read variables inside functions. There is no pytest.
- ctx.workspace and ctx.scratch (private, temporary) are Paths. Also ctx.now(), ctx.cancelled and ctx.extension. \
One call may use ctx {MAX_ASKS:,} times.

## Permissions

They go under [tool.sayso]. A refusal names the line that would allow it.

- read = ["data"], write = ["out/", "notes.md"]: relative to the workspace, which is the working directory, or \
absolute. "." is all of it. No wildcard or ~. write includes read, and creates what is missing: a folder if it ends in \
/. To rename or delete a file, or to open SQLite for writing, declare its folder.
- timeout_seconds = 30 (at most 600) for each call, memory_mib = 512 (at most 8192).
- Above [tool.sayso], dependencies = ["pillow"] names PyPI packages that have wheels."""

_EVENTS = """\
## Hooks and timers

@hook("name") on def f(event, ctx). event is a dict with type, turn and:
{hooks}
Only the values of turn_start, tool_call and tool_output are used. The last two make it a guard: an exception blocks \
the call or withholds the result, and only the person can stop or replace it. Its variables are lost when a granted \
file is replaced, so keep what makes it stricter in ctx.store. Your own tools' arguments are: \
bash(command), read(path), write(path, content), edit(path, old_text, new_text).

@every(seconds=5) on def f(ctx) runs between calls, at most once a second, and rests nine times as long as it ran. It \
cannot start a turn, ask the person or ask the model. It may ctx.notify. Return None unless there is news: you get an \
extension's last {reports} values with your next turn, 2,000 characters of each. A denial or three failures in a row \
end it.

{example}"""


def full_guide() -> str:
    """What `extension_inspect` gives for `guide`."""
    hooks = "\n".join(f"- {hook}: {_HOOKS[hook]}" for hook in Hook)
    powers = (
        "\n\n".join(filter(None, [f"## {_title(power)}", power.line, power.guide, power.example.rstrip()]))
        for power in POWERS
    )
    return "\n\n".join([_BASICS, *powers, _EVENTS.format(hooks=hooks, reports=MOST_REPORTS, example=EVENTS_EXAMPLE)])


def _title(power: Power[Any]) -> str:
    return power.key or type(power).__module__.rpartition(".")[2]
