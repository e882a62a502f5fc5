"""What a misspelled name may have meant."""

import difflib
from collections.abc import Iterable


def suggestion(name: str, known: Iterable[str]) -> str:
    """The end of a message, or "" if nothing is close. An abbreviation comes first: `mul` is multiply, not matmul."""
    name, known = name[:80].lower(), list(known)
    longer = [candidate for candidate in known if len(name) > 2 and candidate.lower().startswith(name)]
    close = sorted(longer, key=len) or difflib.get_close_matches(name, known, 1)
    return f"; did you mean {close[0]}?" if close else ""
