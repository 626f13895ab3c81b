# /// script
# [tool.sayso]
# read = ["sayso-story"]
# network = ["api.example.com"]
# run = ["true"]
# ///
"""For a test."""
from sayso_worker import PermissionDenied, command, hook, prompt, tool
@tool
def greet(name: str) -> str:
    """Greet someone."""
    return f"Hello, {name}"