"""A revision's secrets: the worker holds a placeholder, and only the one host that a secret is for sees its value."""

import base64
import html
import json
import re
from collections.abc import Callable, Mapping, Sequence
from urllib.parse import quote, quote_plus

from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.permissions import Origin

PLACEHOLDER = re.compile(r"sayso-secret-(\w+)-placeholder", re.ASCII)


class Secrets:
    """The values of the secrets that one revision declared."""

    def __init__(self, declared: Mapping[str, str], hosts: Sequence[str], environ: Mapping[str, str]) -> None:
        self._declared = dict(declared)
        self._hosts = hosts
        self._values = {name: value for name in declared if (value := environ.get(name, "").strip())}

    def placeholder(self, name: str) -> str:
        """What stands for a declared secret in a header."""
        if name not in self._declared:
            host = next(iter(self._hosts), "api.example.com")
            raise self._denied(f"the secret {name[:80]} is not declared", name[:80], host)
        if name not in self._values:
            hint = f"Set {name}, or name a file that sets it with --env-file."
            raise SaysoError(Code.HANDLER_FAILED, f"the secret {name} has no value", hint)
        if not (self._values[name].isascii() and self._values[name].isprintable()):
            message = f"the secret {name} holds a character that no header may"
            raise SaysoError(Code.HANDLER_FAILED, message, "Copy it again.")
        return _placeholder(name)

    def filled(self, text: str, origin: Origin) -> str:
        """A header for the declared `origin`, with values in place of placeholders."""
        for name in PLACEHOLDER.findall(text):
            self.placeholder(name)
            if (own := Origin.parse(self._declared[name])) != origin:
                host = next(host for host in self._hosts if Origin.parse(host) == origin)
                raise self._denied(f"the secret {name} is for {own}, not {origin}", name, host)
        return PLACEHOLDER.sub(lambda match: self._values[match[1]], text)

    def masked(self, data: bytes, check_size: Callable[[int], None]) -> bytes:
        """`data` with a placeholder for each secret. This stops echoes, not a server that sets out to disguise one.

        A placeholder may be far longer than its secret, so `check_size` hears of each size before it is allocated.
        """
        forms = {form: name for name, value in self._values.items() for form in _spellings(value)}
        for form in sorted(forms, key=len, reverse=True):
            mask = _placeholder(forms[form]).encode()
            check_size(len(data) + data.count(form) * (len(mask) - len(form)))
            data = data.replace(form, mask)
        return data

    def _denied(self, message: str, name: str, host: str) -> SaysoError:
        pairs = (f'{key} = "{value}"' for key, value in (self._declared | {name: host}).items())
        hint = f"Write under [tool.sayso]: secrets = {{ {', '.join(pairs)} }}"
        return SaysoError(Code.PERMISSION_DENIED, message, hint)


def _spellings(secret: str) -> set[bytes]:
    """How a server or an error message may quote a secret."""
    raw = secret.encode(errors="replace")
    in_json = json.dumps(secret)[1:-1]
    texts = [in_json, in_json.replace("/", "\\/"), re.sub("[&<>]", lambda each: f"\\u{ord(each[0]):04x}", in_json)]
    for in_url in (quote(raw), quote(raw, ""), quote_plus(raw)):
        texts += [in_url, re.sub("%..", lambda each: each[0].lower(), in_url)]
    texts += [repr(raw)[2:-1], html.escape(raw.decode())]
    wide = (raw.decode().encode(order) for order in ("utf-16-le", "utf-16-be"))
    return {raw, base64.b64encode(raw), *wide, *(text.encode() for text in texts)}


def _placeholder(name: str) -> str:
    return f"sayso-secret-{name}-placeholder"
