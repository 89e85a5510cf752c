"""Turns an answer, or an extractor's reply about it, into claims. Replies are parsed as data, never evaluated."""

import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from vlm_judges.reasoning import visible

MAX_CLAIMS = 500


class Claim(NamedTuple):
    subject: str
    relation: str
    object: str


_QUOTE = "[\"'\u201c\u201d\u2018\u2019]"
# The paper's examples end with a stop marker, and a model may go on to invent the next example.
_STOP = re.compile(r"<done>|(?<=\n)### ?input", re.IGNORECASE)
# An unclosed triplet takes the rest of its line, so that no text is scanned twice.
_QUOTED = re.compile(rf"[(\[]\s*+{_QUOTE}(.*?)(?:({_QUOTE}\s*+,?\s*+[)\]])(?!{_QUOTE})|$)")
_BETWEEN_QUOTED = re.compile(rf"{_QUOTE}\s*+[,\uff0c]\s*+{_QUOTE}")
_UNQUOTED = re.compile(r"\(((?:[^()]|\([^()]*+\))*+)\)")
_LINE_LABEL = re.compile(r"^[^(\[:\"]{0,40}:|^[-*\u2022\s]*+\(?\d++[.)]")
_PART = re.compile(r'(?:"[^"]*+"|[^,])++')
_TABLE_HEAD = re.compile(r"^\|.*+\n\|[-:| ]++$", re.MULTILINE)
_BROKEN_LINE = re.compile(rf"(?<=[(\[,])\s++(?={_QUOTE})|(?<={_QUOTE})\s++(?=[)\]])")
_FORMAT_ECHOES = {("subject", "relation", "object"), ("subject", "predicate", "object")}
_JSON_KEYS = (("subject", "head"), ("relation", "predicate"), ("object", "tail"))
_NOTHING = re.compile(r"\W*+(?:(?:kg|triplets|claims|json|text)\W++)?(?:none|done|n/a)\W*+(?:done\W*+)?", re.IGNORECASE)
_SAYS_NOTHING = re.compile(
    r"\A\W*+none\W*?$|\bno (?:\w++ ){0,3}(?:triple?t?s|claims|facts|kg|knowledge graph)\b|\buninformative\b"
    r"|\b(?:not|n't) (?:contain|provide|include) (?:\w++ ){0,4}(?:triple?t?s|claims|facts|information)\b",
    re.IGNORECASE | re.MULTILINE,
)


def read_claims(reply: str) -> list[Claim] | None:
    """The distinct claims in an extractor's reply: `[]` if it says there are none, None if it cannot be read."""
    said = visible(reply).replace("\r\n", "\n")
    text = _STOP.split(said, maxsplit=1)[0]
    rows = _json_rows(text)
    if rows == []:
        return []
    claims: dict[Claim, None] = {}
    malformed = False
    for row in rows or _text_rows(text):
        parts = [part.strip() for part in row]
        if len(parts) != 3 or not all(parts):
            malformed |= len(parts) > 2
        elif tuple(map(str.lower, parts)) not in _FORMAT_ECHOES:
            claims[Claim(*parts)] = None
            if len(claims) > MAX_CLAIMS:
                return None
    if claims:
        return list(claims)
    return [] if not malformed and (_NOTHING.fullmatch(said) or _SAYS_NOTHING.search(text)) else None


def _json_rows(text: str) -> list[list[str]] | None:
    """The rows of a reply that is one JSON array, perhaps in a code fence or under a single key."""
    try:
        rows, _ = json.JSONDecoder().raw_decode(text.partition("```json")[2].strip() or text)
    except (ValueError, RecursionError):
        return None
    if isinstance(rows, dict) and len(rows) == 1:
        (rows,) = rows.values()
    if not isinstance(rows, list) or not all(isinstance(row, list | dict) for row in rows):
        return None
    return [
        [
            str(part) if isinstance(part, str | int | float) else ""
            for part in (row if isinstance(row, list) else [row.get(key, row.get(other)) for key, other in _JSON_KEYS])
        ]
        for row in rows
    ]


def _text_rows(text: str) -> Iterator[list[str]]:
    for line in _TABLE_HEAD.sub("", _BROKEN_LINE.sub(" ", text)).split("\n"):
        quoted = [_BETWEEN_QUOTED.split(body) for body, closed in _QUOTED.findall(line) if closed]
        if any(len(parts) == 3 for parts in quoted):
            yield from ([re.sub(rf"\\({_QUOTE})", r"\1", part) for part in parts] for parts in quoted)
        elif line.startswith("|"):
            yield [part.strip(' "*`') for part in line.strip("| ").split("|")]
        else:
            # Without quotes, only brackets that lead a line count: prose has brackets and commas too.
            line, position = _LINE_LABEL.sub("", line), 0
            while (opening := line.find("(", position)) >= 0 and not re.search(r"[^\W\d]", line[position:opening]):
                if not (group := _UNQUOTED.match(line, opening)):
                    break
                yield [part.strip(" \"'\u201c\u201d*`") for part in _PART.findall(group[1])]
                position = group.end()


def sentences(answer: str) -> list[str]:
    """The claims of the paper's sentence mode. Pieces without a word are dropped."""
    pieces = visible(answer).split(". ")
    return [piece if piece.endswith(".") else f"{piece}." for piece in pieces if re.search(r"\w", piece)]


def reference_parts(reference: str) -> tuple[str, ...]:
    """A reference as the paper shows it to the LLM judge. A few released ones do not have three parts."""
    return tuple(reference.strip("()").split(", "))
