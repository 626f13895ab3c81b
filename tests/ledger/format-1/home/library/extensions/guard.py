"""For a test."""
from sayso_worker import PermissionDenied, command, hook, prompt, tool
@hook("tool_call")
def guard(event):
    return "not Eve" if "Eve" in event["arguments"].values() else None