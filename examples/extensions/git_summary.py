# /// script
# [tool.sayso]
# read = ["."]
# run = ["git"]
# ///
"""Summarise the workspace's git repository. With no write permission, git can change nothing in it."""

from sayso_worker import Context, tool


def git(ctx: Context, *arguments: str) -> list[str]:
    done = ctx.run(["git", "--no-optional-locks", "-c", "core.quotePath=false", *arguments])
    if done.returncode:
        raise RuntimeError(done.stderr.strip())
    return done.stdout.split("\n")[:-1]


@tool
def git_summary(ctx: Context, commits: int = 10) -> dict[str, object]:
    """Give the branch, the changes that are not committed, and the latest commits.

    Args:
        commits: How many commits to list.
    """
    branch, *changes = git(ctx, "status", "--short", "--branch")
    log = git(ctx, "log", f"--max-count={commits}", "--format=%h %as %s", "--ignore-missing", "HEAD", "--")
    return {"branch": branch.removeprefix("## "), "changes": changes, "commits": log}
