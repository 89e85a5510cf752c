"""Turns an answer, or an extractor's reply about it, into claims. Replies are parsed as data, never evaluated."""

import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from vlm_judges.markup import marked_answers, plain, without_tags
from vlm_judges.reasoning import visible
from vlm_judges.turns import first_task

MAX_CLAIMS = 500


class Claim(NamedTuple):
    subject: str
    relation: str
    object: str


_LOOKALIKES = str.maketrans("\u201c\u201d\u2018\u2019\uff08\uff09\uff0c", "\"\"''(),", "\r\ufeff")
# The words above each example in our prompt, and in the paper's.
_TASK_HEADING = "statement|input"
# The paper's examples end with this stop marker.
_STOP = re.compile(r"<done>", re.IGNORECASE)
_BETWEEN_VALUES = re.compile(r"[\s,]*+(?:```\s*+```(?:json)?\s*+)?")
_TABLE_HEAD = re.compile(r"^\|.*+\n\|[-:| ]++$", re.MULTILINE)
_BROKEN_LINE = re.compile(r"""(?<=[(\[,]) *+\n\s*+(?=["'])|(?<=["']) *+\n\s*+(?=[)\]])""")
_LINE_LABEL = re.compile(r'^[^(\[:"]{0,40}:|^[-*\u2022\s]*+(?:\(?\d++[.)])?')
_NOTE = re.compile(r"^\W{0,4}note\W{0,2}:.*", re.IGNORECASE)
_ENCLOSED = r'"[^"]*+"|\([^()]*+\)'
# The closing bracket is optional so that an unclosed group is consumed too, and no text is scanned twice.
_GROUP = re.compile(rf"""(?:\(|\[(?= ?["']))((?:{_ENCLOSED}|[^()\]])*+)([)\]])?""")
_PART = re.compile(rf"(?:{_ENCLOSED}|[^,])++")
_BETWEEN_QUOTED = [re.compile(rf"(?<={quote})\s*+,\s*+(?={quote})") for quote in ('"', "[\"']")]
_FORMAT_ECHOES = {
    ("subject", "relation", "object"),
    ("subject", "predicate", "object"),
    ("object1", "relation", "object2"),
}
_JSON_KEYS = (("subject", "head"), ("relation", "predicate"), ("object", "tail"))
# A refusal, or a sign of claims in a form that was not read.
_NOT_EMPTY = re.compile(r"""\b(?:sorry|but|however|no (?:other|more|further|additional))\b|[(\[]["']""", re.IGNORECASE)
_NOTHING = re.compile(
    r"\W*+(?:(?:kg|triplets|claims|facts|json|text)\W++)?(?:none|done|n/a)\W*+(?:done\W*+)?", re.IGNORECASE
)
_SAYS_NOTHING = re.compile(
    r"\A\W*+none[^\w\n]*+$|\bno (?:\w++ ){0,3}(?:triple?t?s|claims|facts|kg|knowledge graph)\b"
    r"|\b(?:text|input|answer|description) is (?:\w++ )?uninformative\b"
    r"|\bdoes(?: not|n't) (?:contain|provide|include) (?:\w++ ){0,3}(?:triple?t?s|claims|facts|information)\b",
    re.IGNORECASE | re.MULTILINE,
)


def read_claims(reply: str) -> list[Claim] | None:
    """The distinct claims in an extractor's reply: `[]` if it says there are none, None if it cannot be read."""
    said = first_task(visible(reply), _TASK_HEADING, _is_more_than_an_introduction)
    marked = marked_answers(said)
    in_markers = _claims(without_tags("\n".join(marked))) if marked else None
    return _claims(without_tags(said)) if in_markers is None else in_markers


def _is_more_than_an_introduction(part: str) -> bool:
    """Even an unreadable answer ends the turn, since the claims of a made-up statement would pass for real ones."""
    words = plain(part)
    return bool(words) and not words.endswith(":")


def _claims(said: str) -> list[Claim] | None:
    text = _STOP.split(said, maxsplit=1)[0]
    rows = _json_rows(text)
    if rows == []:
        return []
    claims: dict[Claim, None] = {}
    for row in rows or _text_rows(text):
        parts = [part.strip() for part in row]
        if len(parts) == 3 and all(parts) and tuple(map(str.lower, parts)) not in _FORMAT_ECHOES:
            claims[Claim(*parts)] = None
            if len(claims) > MAX_CLAIMS:
                return None
    if claims:
        return list(claims)
    if _NOT_EMPTY.search(text):
        return None
    return [] if _NOTHING.fullmatch(said) or _SAYS_NOTHING.search(text) else None


def _json_rows(text: str) -> list[list[str]] | None:
    """The rows of a reply that is one or more JSON arrays, perhaps in a code fence or under a single key."""
    rows: list[object] | None = None
    for value in _json_values(text.partition("```")[2].removeprefix("json").strip() or text):
        array = next(iter(value.values())) if isinstance(value, dict) and len(value) == 1 else value
        if isinstance(array, dict) and any(_json_parts(array)):  # One claim a line, as in JSON Lines.
            array = [array]
        if not isinstance(array, list) or not all(isinstance(row, list | dict) for row in array):
            break
        rows = rows or []
        rows += array
    return None if rows is None else list(map(_json_parts, rows))


def _json_values(text: str) -> Iterator[object]:
    decoder, position = json.JSONDecoder(), 0
    while gap := _BETWEEN_VALUES.match(text, position):
        try:
            value, position = decoder.raw_decode(text, gap.end())
        except (ValueError, RecursionError):
            return
        yield value


def _json_parts(row: object) -> list[str]:
    parts = [row.get(key, row.get(other)) for key, other in _JSON_KEYS] if isinstance(row, dict) else row
    return (
        [str(part) if isinstance(part, str | int | float) else "" for part in parts] if isinstance(parts, list) else []
    )


def _text_rows(text: str) -> Iterator[list[str]]:
    for line in _TABLE_HEAD.sub("", _BROKEN_LINE.sub(" ", text.translate(_LOOKALIKES))).split("\n"):
        if line.startswith("|"):
            yield list(map(_unquoted, line.strip("| ").split("|")))
            continue
        line = _LINE_LABEL.sub("", _NOTE.sub("", line)).strip()
        if line.startswith('"') and line.endswith('"'):
            line = f"({line})"
        position, in_prose = 0, False
        for group in _GROUP.finditer(line):
            in_prose |= any(map(str.isalpha, line[position : group.start()]))
            position, body = group.end(), group[1].strip()
            # Prose has brackets and commas too, so there only a quoted group counts.
            if group[2] and (not in_prose or body.startswith(('"', "'"))):
                splits = (between.split(body) for between in _BETWEEN_QUOTED)
                yield list(map(_unquoted, next((parts for parts in splits if len(parts) == 3), _PART.findall(body))))


def _unquoted(part: str) -> str:
    part = part.strip(" \t*`,")
    if part[:1] not in "\"'" or part[:1] != part[-1:]:
        return part
    return part[1:-1].replace('\\"', '"').replace("\\'", "'")


def sentences(answer: str) -> list[str]:
    """The claims of the paper's sentence mode. Pieces without a word are dropped."""
    pieces = visible(answer).split(". ")
    return [piece if piece.endswith(".") else f"{piece}." for piece in pieces if re.search(r"\w", piece)]


def reference_parts(reference: str) -> tuple[str, ...]:
    """A reference as the paper shows it to the LLM judge. A few released ones do not have three parts."""
    return tuple(reference.strip("()").split(", "))
