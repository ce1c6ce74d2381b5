"""Users' text made harmless to a terminal."""

import re

# Control characters but tab and line feed, those that reorder a line, and lone surrogates.
_UNSAFE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    r"""Spell out what a terminal would obey: an escape character becomes ``\x1b``."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text)
