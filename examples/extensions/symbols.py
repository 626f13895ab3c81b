# /// script
# dependencies = ["jedi-language-server>=0.45"]
# [tool.sayso]
# read = ["."]
# run = ["jedi-language-server"]
# ///
"""Find where a Python name is defined and used. A language server starts at the first call, and stays up."""

import itertools
import json
import os
import re
import subprocess
from pathlib import Path
from typing import Literal
from urllib.parse import unquote, urlsplit

from sayso_worker import tool

server = None
numbers = itertools.count()


def send(**message: object) -> None:
    body = json.dumps({"jsonrpc": "2.0", **message}).encode()
    server.stdin.write(b"Content-Length: %d\r\n\r\n%b" % (len(body), body))
    server.stdin.flush()


def ask(method: str, **params: object) -> object:
    send(id=(number := next(numbers)), method=method, params=params)
    while head := b"".join(itertools.takewhile(bytes.strip, server.stdout)):
        reply = json.loads(server.stdout.read(int(re.search(rb"(?i)content-length: *(\d+)", head)[1])))
        if reply.get("id") == number and "method" not in reply:
            if "error" in reply:
                raise RuntimeError(reply["error"]["message"])
            return reply["result"]
    raise RuntimeError("the language server has ended")


@tool
def look_up(path: str, line: int, name: str, what: Literal["definition", "references"] = "definition") -> list[str]:
    """Give the places, as file:line, where a name is defined or used.

    Args:
        path: A file in which the name appears.
        line: The line on which it does, from 1.
        name: The name.
    """
    global server
    if server is None or server.poll() is not None:
        server = subprocess.Popen(["jedi-language-server"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        capabilities = {"general": {"positionEncodings": ["utf-32"]}}
        ask("initialize", processId=None, rootUri=Path.cwd().as_uri(), capabilities=capabilities)
        send(method="initialized", params={})
    text = "".join(Path(path).read_text().split("\n")[line - 1 : line])
    if not (found := re.search(rf"\b{re.escape(name)}\b", text)):
        raise ValueError(f"{name} is not on line {line} of {path}")
    places = ask(
        f"textDocument/{what}",
        textDocument={"uri": Path(path).resolve().as_uri()},
        position={"line": line - 1, "character": found.start()},
        context={"includeDeclaration": True},
    )
    return [
        f"{os.path.relpath(unquote(urlsplit(place['uri']).path))}:{place['range']['start']['line'] + 1}"
        for place in places or []
    ]
