# /// script
# [tool.sayso]
# network = ["api.github.com"]
# secrets = { GITHUB_TOKEN = "api.github.com" }
# ///
"""List and file GitHub issues with your token, which this code never sees."""

import re
from typing import Any, Literal

from sayso_worker import Context, tool

API = "https://api.github.com"


def issues_api(ctx: Context, method: str, repository: str, query: str = "", json: object = None) -> Any:
    # The token would open other endpoints too, so an argument must not be able to lead to one.
    if not re.fullmatch(r"[\w-]+/(?!\.+$)[\w.-]+", repository, re.ASCII):
        raise ValueError(f"{repository!r} is not of the form owner/name")
    headers = {"Authorization": f"Bearer {ctx.secret('GITHUB_TOKEN')}", "Accept": "application/vnd.github+json"}
    reply = ctx.http(method, f"{API}/repos/{repository}/issues{query}", headers=headers, json=json)
    if reply.status >= 300:
        raise RuntimeError(f"the tracker answered {reply.status}: {reply.text[:200]}")
    return reply.json()


@tool
def list_issues(
    ctx: Context, repository: str, state: Literal["open", "closed", "all"] = "open", page: int = 1
) -> list[dict[str, object]]:
    """List one page of a repository's issues and pull requests, newest first.

    Args:
        repository: Its owner/name.
        state: Which ones to list.
        page: Which page of 30. An empty page is past the end.
    """
    issues = issues_api(ctx, "GET", repository, f"?state={state}&page={page}")
    return [{key: issue[key] for key in ("number", "title", "state")} for issue in issues]


@tool
def create_issue(ctx: Context, repository: str, title: str, body: str = "") -> int:
    """File an issue, and return its number.

    Args:
        repository: Its owner/name.
        title: One line that says what is wrong.
        body: The details, in Markdown.
    """
    return int(issues_api(ctx, "POST", repository, json={"title": title, "body": body})["number"])
