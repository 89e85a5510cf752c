"""Reads the option that a reply to a multiple-choice question chose."""

import re
from collections.abc import Iterable, Mapping

from vlm_judges.reasoning import visible


def read_choice(reply: str, options: Mapping[str, str]) -> str | None:
    """The bare label of the reply's final choice, or None if it makes no single choice."""
    text = visible(reply)
    label = "|".join(map(re.escape, options))
    if stated := re.findall(rf"[Aa]nswer(?: is|:)\W{{1,6}}({label})\b", text):
        return str(stated[-1])
    named = set(re.findall(rf"\(({label})\)", text.partition("\n")[0]))
    return str(named.pop()) if len(named) == 1 else None


def earliest_label(reply: str, labels: Iterable[str]) -> str | None:
    """The paper's reading: the first label written exactly as `(B)`."""
    text = visible(reply)
    found = [(position, label) for label in labels if (position := text.find(f"({label})")) >= 0]
    return min(found)[1] if found else None
