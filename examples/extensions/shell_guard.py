"""Ask before a shell command that would lose work. It catches slips, not disguises: the sandbox is the boundary."""

import re
from typing import Any

from sayso_worker import Context, hook

WORDS = r"([ \t]+[^\s;&|]+)*?[ \t]+"  # Any further words of the same command.
RISKS = {
    "deletes a folder": rf"\brm{WORDS}(-[a-z]*[rR]|--recursive)",
    "discards changes": rf"\bgit{WORDS}(clean|restore|reset{WORDS}--hard)\b",
    "rewrites shared history": rf"\bgit{WORDS}push{WORDS}(-f\b|--force)",
}


def risk(command: str) -> str | None:
    command = command.replace("\\\n", " ")  # A continued line is one command.
    return next((name for name, pattern in RISKS.items() if re.search(pattern, command)), None)


@hook("tool_call")
def confirm_risky_commands(event: dict[str, Any], ctx: Context) -> str | None:
    """None lets the call through, and a reason blocks it. With nobody to ask, the answer is no."""
    if event["tool"] != "bash":
        return None
    command = event["arguments"]["command"]
    if (what := risk(command)) and not ctx.confirm(f"This command {what}. Run it?\n{command}"):
        return f"the command {what}, and the person did not confirm it"
    return None


def test_risky_commands_are_noticed() -> None:
    assert all(map(risk, ["make && rm -f -r build", "git -C app reset --hard", "git push origin --force"]))


def test_everyday_commands_pass() -> None:
    assert not any(map(risk, ["rm a.txt; ls -r", "rm a.txt\nls -r", "git reset HEAD~", "git push origin main"]))
