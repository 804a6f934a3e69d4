"""Small pieces of wording, and users' text made safe to show."""

import re
from collections.abc import Sequence

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Spell out the characters that would move the cursor, colour the screen or reorder the line."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def listed(words: Sequence[str], most: int = 4) -> str:
    """`a, b and c`, or `a, b, c and 7 more`."""
    if len(words) > most:
        words = [*words[: most - 1], f"{len(words) - most + 1:,} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def sentence(text: str) -> str:
    return text if text.endswith((".", "?", "!")) else text + "."
