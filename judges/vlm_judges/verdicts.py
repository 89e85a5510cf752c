"""Reads an LLM judge's reply, carefully or by the paper's literal rules."""

import re
from typing import Literal, NamedTuple

from vlm_judges.reasoning import visible

ErrorPart = Literal["object1", "object2", "relation"]


class Verdict(NamedTuple):
    verdict: Literal["supported", "hallucinated"] | None
    error_part: ErrorPart | None = None
    score: float | None = None


_PARTS: dict[str, ErrorPart] = {
    "object1": "object1",
    "firstobject": "object1",
    "subject": "object1",
    "object2": "object2",
    "secondobject": "object2",
    "relation": "relation",
    "relationship": "relation",
    "predicate": "relation",
}
_DECORATION = re.compile("[\"'`*_\u201c\u201d\u2018\u2019\\\\]+")
_PART = r"(?:the )?(object ?[12]|(?:first|second) object|subject|relation(?:ship)?|predicate)\b"
# "No" before a noun, as in "no reference says so", is not a verdict, and neither is a list of both verdicts.
_YES_OR_NO = (
    r"(yes|no)\b(?! ?(?:/|\||,? ?or\b) ?(?:my answer is )?(?:yes|no)\b)"
    r"(?! (?!(?:because|since|as|and|the|it|this|for|given|based|due)\b)[a-z])"
)
_STATED = re.compile(
    r"(?<!if my )(?<!if the )(?<!if your )(?<!or my )\b(?:answer|verdict|task 1)(?: (?:to|for) [\w ]{1,20}?)?"
    rf"(?: is| remains| (?:should|must) be| to|:)[\s:(\[<]{{1,9}}+(?:(?:therefore|actually|still|now),? )?{_YES_OR_NO}"
)
_BARE = re.compile(rf"(?:\A\W{{0,9}}+|^(?=(?:yes|no)\.?$)){_YES_OR_NO}", re.MULTILINE)
_FAULT = re.compile(
    r"\berror(?: ?(?:part|type|category))?(?:(?: is| lies)?(?: \w++ly)? (?:related to|relates to|in|with)| is|:)"
    rf"[\s:(\[<]{{1,9}}+{_PART}( ?(?:/|\||,? ?or\b) ?{_PART})?"
)


def read_verdict(reply: str) -> Verdict:
    """The judge's final verdict and, for a hallucination, the part that it blames."""
    text = _DECORATION.sub("", visible(reply).lower())
    stated = _STATED.findall(text) or _BARE.findall(text)
    if not stated:
        return Verdict(None)
    if stated[-1] == "yes":
        return Verdict("supported")
    parts = [part for part, alternative, _ in _FAULT.findall(text) if not alternative]
    return Verdict("hallucinated", _PARTS[parts[-1].replace(" ", "")] if parts else None)


def read_verdict_as_paper(reply: str) -> Verdict:
    """What the authors' scripts make of the whole reply, reasoning included.

    They read the verdict and the error part separately, so a reply with both verdicts is supported and yet has a part.
    """
    text = reply.lower()
    yes = "my answer is 'yes'" in text or 'my answer is "yes"' in text
    if "my answer is 'no'" not in text and 'my answer is "no"' not in text:
        return Verdict("supported" if yes else None)
    part = next((name for name in ("object1", "object2") if f"the error is related to '{name}'" in text), "relation")
    return Verdict("supported" if yes else "hallucinated", _PARTS[part])
