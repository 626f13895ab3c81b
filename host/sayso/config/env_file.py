"""`--env-file`. It usually lies in the workspace, where a model can write, so it supplies values and steers nothing."""

import io
import re
from pathlib import Path

from sayso.config.files import invalid, read_text
from sayso.config.providers import ADDRESS_VARIABLES

_STEERING = re.compile(
    r"(SAYSO|XDG|UV|PIP|GIT|SSH|SSL|OPENSSL|LD|DYLD|LC|BASH|CONDA|NPM_CONFIG)_.*|PYTHON.*|.*(PATH|_PROXY|_CA_BUNDLE)"
    r"|HOME|PWD|TMPDIR|TEMP|TMP|SHELL|SHELLOPTS|ENV|IFS|PS4|ZDOTDIR|EDITOR|VISUAL|PAGER|BROWSER|NETRC|VIRTUAL_ENV"
    r"|TERM|TERMINFO|LANG|TZ|SSLKEYLOGFILE|NODE_OPTIONS|PERL5OPT|RUBYOPT",
    re.IGNORECASE,
)


def read_env_file(path: Path) -> dict[str, str]:
    """Every variable in the file."""
    from dotenv.parser import parse_stream

    supplied = {}
    for name, value, (text, line), malformed in parse_stream(io.StringIO(read_text(path), newline=None)):
        if malformed or "\0" in text:
            line += text[: -len(text.lstrip())].count("\n")  # The parser counts from the blank lines before it.
            raise invalid(f"{path}, line {line}: this is not NAME=value", "Fix that line, and save the file as UTF-8.")
        if name and value is not None:
            supplied[name] = value
    return supplied


def steers(name: str) -> bool:
    """Whether a variable could choose a folder, a proxy, a program or where a key is sent."""
    return name != "SAYSO_API_KEY" and (name in ADDRESS_VARIABLES or bool(_STEERING.fullmatch(name)))
