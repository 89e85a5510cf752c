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
_DECORATION = re.compile("[\"'`*_\u201c\u201d\u2018\u2019\u2705\u274c\\\\]+")
_PART = r"(?:the )?(object ?[12]|(?:first|second) object|subject|relation(?:ship)?|predicate)\b"
_OR = r" ?(?:/|\||,? ?or\b|,) ?"
# "No" before a noun, as in "no reference says so", is not a verdict, and neither is a list of both verdicts.
_YES_OR_NO = (
    rf"(yes|no)\b(?!{_OR}(?:yes|no)\b(?! \w))"
    r"(?! (?!(?:because|since|as|and|but|the|it|this|for|given|based|due|considering|with|in|to)\b)[a-z])"
)
_SUPPOSED = re.compile(r"\b(?:(?:if|when|where|unless) (?:my |the |your )?|if [^.\n]{1,80}, (?:then )?the )answer")
_STATED = re.compile(
    r"\b(?:answer|verdict|task 1)(?: (?:to|for) [\w ]{1,20}?)?"
    rf"(?: is| remains| (?:should|must) be| to|:)[\s:(\[<]{{1,9}}+(?:(?:therefore|actually|still|now),? )?{_YES_OR_NO}"
)
_BARE = re.compile(rf"(?:\A\W{{0,9}}+|^(?=(?:yes|no)\.?$)){_YES_OR_NO}", re.MULTILINE)
# A bare "yes" or "no" may only open a line of thought that ends the other way.
_GAINSAYS = {
    "yes": re.compile(r"(?:not|nt) (?:be )?supported|unsupported|\bso,? no\W*$"),
    "no": re.compile(r"\b(?:it|claim|triplet) is supported|\bso,? yes\b|\bi can ?no?t\b"),
}
_BOTH_LISTED = re.compile(r"my answer is (yes|no)[\s./,|-]{0,9}(?:or\s+)?my answer is (?!\1)(?:yes|no)\b")
_FAULT = re.compile(
    r"(?<!no )\berror(?: ?(?:part|type|category))?"
    r"(?:(?: is| lies)?(?: \w++ly)? (?:related to|relates to|in|with)| is|:)"
    rf"[\s:(\[<]{{1,9}}+{_PART}((?:{_OR}(?:object ?[12]|relation)){{2}})?"
)


def read_verdict(reply: str) -> Verdict:
    """The judge's final verdict and, for a hallucination, the part that it blames."""
    text = _DECORATION.sub("", visible(reply).lower())
    text = _SUPPOSED.sub("...", text.replace("boxed{", "answer: ").replace("<answer>", "answer: "))
    if text.count("my answer is") > 1:
        text = _BOTH_LISTED.sub("...", text)
    stated = _STATED.findall(text) or [word for word in _BARE.findall(text)[-1:] if not _GAINSAYS[word].search(text)]
    if not stated:
        return Verdict(None)
    if stated[-1] == "yes":
        return Verdict("supported")
    parts = [part for part, all_listed in _FAULT.findall(text) if not all_listed]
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
