# /// script
# [tool.sayso]
# network = ["api.github.com"]
# secrets = { GITHUB_TOKEN = "api.github.com" }
# ///
"""List and file GitHub issues with your token, which this code never sees."""

import json
import os
import re
from typing import Any, Literal
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from sayso_worker import tool

API = "https://api.github.com"


def issues_api(repository: str, query: str = "", new: object = None) -> Any:
    # The token would open other endpoints too, so an argument must not be able to lead to one.
    if not re.fullmatch(r"[\w-]+/(?!\.+$)[\w.-]+", repository, re.ASCII):
        raise ValueError(f"{repository!r} is not of the form owner/name")
    headers = {"Authorization": f"Bearer {os.environ['GITHUB_TOKEN']}", "Content-Type": "application/json"}
    body = json.dumps(new).encode() if new else None
    try:
        with urlopen(Request(f"{API}/repos/{repository}/issues{query}", body, headers)) as reply:
            return json.load(reply)
    except HTTPError as refusal:
        raise RuntimeError(f"the tracker answered {refusal.code}: {refusal.read(200).decode()}") from None


@tool
def list_issues(
    repository: str, state: Literal["open", "closed", "all"] = "open", page: int = 1
) -> list[dict[str, object]]:
    """List one page of a repository's issues and pull requests, newest first.

    Args:
        repository: Its owner/name.
        state: Which ones to list.
        page: Which page of 30. An empty page is past the end.
    """
    issues = issues_api(repository, f"?state={state}&page={page}")
    return [{key: issue[key] for key in ("number", "title", "state")} for issue in issues]


@tool
def create_issue(repository: str, title: str, body: str = "") -> int:
    """File an issue, and return its number.

    Args:
        repository: Its owner/name.
        title: One line that says what is wrong.
        body: The details, in Markdown.
    """
    return int(issues_api(repository, new={"title": title, "body": body})["number"])
