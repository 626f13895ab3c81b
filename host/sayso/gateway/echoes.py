"""Find secrets in what a server sends back. This stops echoes, not a server that sets out to disguise one."""

import base64
import functools
import html.entities
import json
from collections.abc import Callable, Mapping
from typing import NamedTuple

import regex

_LONGEST_ESCAPE = 40
_SHORTEST_BASE64 = 8  # A shorter run would turn up by chance.


class Spelling(NamedTuple):
    """A pattern, with what lets us skip it: bytes that every match holds, and the most that one can take up."""

    pattern: bytes
    sign: bytes
    longest: int

    @classmethod
    def exactly(cls, data: bytes) -> "Spelling":
        """Just these bytes."""
        return cls(regex.escape(data), data, len(data))

    @classmethod
    def escaped(cls, text: str) -> "Spelling":
        """`text`, with each character that is no letter or digit as it is or in some escape."""
        runs = regex.findall("[A-Za-z0-9]*", text)
        longest = len(text) + _LONGEST_ESCAPE * (len(text) - sum(map(len, runs)))
        return cls(b"".join(map(_escapes, text)), max(runs, key=len).encode(), longest)


class Replacer:
    """Replaces each match of a spelling with what its function gives. Where two begin together, the first wins."""

    def __init__(self, replacements: Mapping[Spelling, Callable[[], bytes]]) -> None:
        self._replacements = list(replacements.values())
        self._signs = {each.sign for each in replacements}
        self._longest = max((each.longest for each in replacements), default=0)
        either = b"|".join(b"(%s)" % each.pattern for each in replacements) or b"(?!)"
        self._pattern = regex.compile(either)
        self._unfinished = regex.compile(b"(?:%s)(?s:.)(?!)" % either)  # It can match only in part.

    def __call__(self, data: bytes, check_size: Callable[[int], None] = lambda size: None) -> bytes:
        """A replacement may be far longer than its match, so `check_size` hears of each size before it is reached."""
        return self.split(data, last=True, check_size=check_size)[0]

    def split(
        self, data: bytes, *, last: bool, check_size: Callable[[int], None] = lambda size: None
    ) -> tuple[bytes, bytes]:
        """What is settled, with its replacements; and unless this is the `last`, the end that more could change."""
        settled, at = bytearray(), 0
        cut = len(data) if last else self._cut(data, 0)
        for match in self._pattern.finditer(data) if any(sign in data for sign in self._signs) else ():
            if match.start() >= cut:
                break
            settled += data[at : match.start()] + self._replacements[(match.lastindex or 0) - 1]()
            check_size(len(settled) + len(data) - (at := match.end()))
            if at > cut:
                cut = self._cut(data, at)
        return bytes(settled) + data[at:cut], data[cut:]

    def _cut(self, data: bytes, start: int) -> int:
        begun = self._unfinished.search(data, max(start, len(data) - self._longest), partial=True)
        return begun.start() if begun else len(data)


class Replacing:
    """Replaces in bytes that come in pieces. It holds back only what could begin a match, so a stream stays live."""

    def __init__(self, replacer: Replacer) -> None:
        self._replacer = replacer
        self._held = b""

    def feed(self, piece: bytes, *, last: bool = False) -> bytes:
        """What can be passed on by now."""
        settled, self._held = self._replacer.split(self._held + piece, last=last)
        return settled


def masker(masks: Mapping[str, str]) -> Replacer:
    """Replaces each secret, however a server or an error message may quote it, with its mask."""
    longest_first = sorted(masks, key=len, reverse=True)
    return Replacer({each: masks[secret].encode for secret in longest_first for each in _spellings(secret)})


def _spellings(secret: str) -> list[Spelling]:
    raw = secret.encode(errors="replace")
    texts = [raw.decode(), base64.b64encode(raw).decode()]
    for before in range(3):  # Within longer base64, such as Basic authentication: the part that the secret decides.
        whole = base64.b64encode(bytes(before) + raw).decode()
        if len(core := whole[(before * 4 + 2) // 3 : (before + len(raw)) * 4 // 3]) >= _SHORTEST_BASE64:
            texts.append(core)
    texts += [text.translate(str.maketrans("+/", "-_")) for text in texts[1:] if {"+", "/"} & set(text)]
    wide = (raw.decode().encode(order) for order in ("utf-16-le", "utf-16-be"))
    return [*map(Spelling.escaped, texts), *map(Spelling.exactly, wide)]


@functools.cache
def _escapes(character: str) -> bytes:
    """One character, in any of the escapes of JSON, Python, URLs and HTML. Servers mix them, and leave letters be."""
    if character.isascii() and character.isalnum():
        return character.encode()
    code, raw = ord(character), character.encode()
    in_url = "".join(f"%(?:25)?{byte:02x}" for byte in raw)
    numbered = rf"(?i:{in_url}|\\{{1,2}}u{code:04x}|\\x{code:02x}|&#x0{{0,4}}{code:x};|&#0{{0,4}}{code};)"
    named = [f"&{name}" for name, text in html.entities.html5.items() if text == character and name.endswith(";")]
    others = [
        *named,
        json.dumps(character)[1:-1],
        f"\\{character}",
        f"\\\\{character}",
        character,
        *("+" if character == " " else ""),
    ]
    return b"(?:%s)" % b"|".join([numbered.encode(), *(regex.escape(each.encode()) for each in dict.fromkeys(others))])
