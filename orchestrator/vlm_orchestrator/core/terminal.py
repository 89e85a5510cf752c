"""Writing to a terminal that must never obey what a model or a file said."""

import io
import re
import sys

# Control characters other than tab and newline, and the marks that reorder text.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def safe(text: str) -> str:
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


def escape_what_the_output_cannot_hold() -> None:
    """Python does the same for stderr."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def notice(message: str) -> None:
    print(safe(message), file=sys.stderr, flush=True)


def counted(n: int, noun: str, plural: str | None = None) -> str:
    return f"1 {noun}" if n == 1 else f"{n:,} {plural or noun + 's'}"
