"""Make untrusted text safe to show."""

import re
import unicodedata

# Characters that draw nothing although Unicode files them under letters, marks or symbols.
_BLANK = re.compile("[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]")
_UNUSUAL = re.compile(r"[^\t\n -~]")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_SURROGATE = re.compile("[\ud800-\udfff]")


def _is_hidden(character: str) -> bool:
    return unicodedata.category(character)[0] in "CZ" or bool(_BLANK.match(character))


def _escape(match: re.Match[str]) -> str:
    return f"<U+{ord(match[0]):04X}>"


def hidden(text: str) -> list[str]:
    """The distinct characters in `text` that a reader would not see, as U+XXXX."""
    return [f"U+{ord(each):04X}" for each in dict.fromkeys(_UNUSUAL.findall(text)) if _is_hidden(each)]


def visible(text: str) -> str:
    """`text` with every hidden character spelled out: for whatever a person is asked to judge."""
    return _UNUSUAL.sub(lambda match: _escape(match) if _is_hidden(match[0]) else match[0], text)


def visible_line(text: str) -> str:
    """As `visible`, on one line: for a name or a path, which must not pass for further lines."""
    return visible(text).replace("\n", "<U+000A>")


def inert(text: str) -> str:
    """`text` with whatever could move the cursor or reorder a line spelled out: for everything else that is shown."""
    return _CONTROL.sub(_escape, text.replace("\r\n", "\n"))


def well_formed(text: str) -> str:
    """`text` with U+FFFD for each lone surrogate, so that it can be encoded."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)
