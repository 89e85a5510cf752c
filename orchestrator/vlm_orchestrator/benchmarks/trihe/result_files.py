"""Reading the files that Tri-HE's scripts write: the data file, with keys added to each question."""

import re
from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple, TypeGuard

from vlm_judges.claims import MAX_CLAIMS, Claim
from vlm_orchestrator.benchmarks.trihe.data import annotations_hash, own_words, read_entries
from vlm_orchestrator.benchmarks.trihe.judge_kinds import KINDS, LLM, PAPER_ON_SENTENCES, PAPER_ON_TRIPLETS
from vlm_orchestrator.benchmarks.trihe.judging import verdict_columns
from vlm_orchestrator.core.errors import UsageError
from vlm_orchestrator.core.files import read_json
from vlm_orchestrator.core.terminal import notice
from vlm_store.store import Row

VERDICTS = {"yes": "supported", "no": "hallucinated", "null": None}
EXPORT_NOTE = "orchestrator"  # In each entry of our own exports: what the authors' layout has no place for.
_GOLD = ("question", "answer", "triplet")
_NAMES_A_DETAIL = re.compile(
    r"(^|_)(id|path|url|file|filename|image|img|model|model_name|prompt|type|category|split|date|timestamp)$", re.I
)
_PATH_OR_ID = re.compile(r".*\.(jpe?g|png|webp)|\S*[/\\]\S+|[\d_:T-]{4,}", re.IGNORECASE)
_NO_VERDICT = dict.fromkeys(("verdict", "error_part", "paper_verdict", "paper_error_part", "reason"))

Facts = dict[tuple[str, str], Any]
"""By item and field: its `answer`, its `claims`, or under a judge's kind that judge's rows."""


class Results(NamedTuple):
    entries: dict[str, Row]
    name: str
    model: str | None
    facts: Facts
    judges: dict[str, str]
    """By kind, how an export of ours describes its judge."""


def read_results(path: Path, answer_key: str | None, claims_key: str | None, replies: Path | None) -> Results:
    """One model's results, from a file or from every stage of it in a folder."""
    files = _files_at(path)
    keys = {key: kind for entries in files.values() for key, kind in _keys_in(entries)}
    texts = [key for entries in files.values() for key, kind in _keys_in(entries) if kind is str]
    lists = [key for key, kind in keys.items() if kind is list and key.endswith("_triplets")]
    bare = [key.removesuffix("_triplets") for key in ([claims_key] if claims_key else lists)]
    added = [key for key in dict.fromkeys(texts) if key not in _GOLD]
    candidates = [key for key in added if _may_hold_answers(key, files)] or bare
    if not answer_key and "answer" in texts and added and not candidates:
        raise UsageError(
            f"{path} may hold the model's replies under `answer`, where the release has gold answers. "
            f"Give --answer-key one of: {', '.join(['answer', *added])}."
        )
    if not candidates and not answer_key:
        raise UsageError(
            f"{path} holds questions but no answers. Add each beside its `question`, or give --answer-key."
        )
    if answer_key not in (*texts, *bare) and (answer_key or len(candidates) > 1):
        problem = f"has no answers under {answer_key!r}" if answer_key else "has several keys that could hold answers"
        raise UsageError(f"{path} {problem}. Give --answer-key one of: {', '.join(candidates) or 'answer'}.")
    answer_key = answer_key or candidates[0]
    name = answer_key.removesuffix("_triplets")  # The authors' README has the claims take the answer's place.
    if claims_key and claims_key not in keys:
        raise UsageError(f"{path} has no claims under {claims_key!r}. Its keys are: {', '.join(keys)}.")
    claims_key = claims_key or f"{name}_triplets"
    if claims_key not in keys and (spare := [key for key in lists if key.removesuffix("_triplets") not in texts]):
        notice(f"The claims under {', '.join(spare)} were not read. If they are {name}'s, add --claims-key.")

    files = {file: e for file, e in files.items() if {answer_key, claims_key} & dict(_keys_in(e)).keys()}
    first, facts, model = next(iter(files)), Facts(), None
    judges = {}
    for file, entries in files.items():
        note = next(iter(entries.values())).get(EXPORT_NOTE)
        note = note if isinstance(note, dict) and str(note.get("judge", LLM.name)) in KINDS else {}
        more = _facts_in(file, entries, answer_key, claims_key, replies, note)
        if annotations_hash(entries) != annotations_hash(files[first]) or not agree(facts, more):
            raise UsageError(f"{file} and {first} hold different results for {name}. Import one file at a time.")
        facts |= additions(facts, more)
        model = str(note["model"]) if "model" in note else model
        if "judge" in note and "described" in note:
            judges[note["judge"]] = str(note["described"])
    if not facts:
        raise UsageError(f"{path} has no answers under {answer_key!r}. Check --answer-key.")
    bare_entries = {image_id: bare_entry(entry, answer_key) for image_id, entry in files[first].items()}
    return Results(bare_entries, name, model, facts, judges)


def bare_entry(entry: Row, answer_key: str | None = None) -> Row:
    """An image's entry as released, without anybody's results. Replies that took the gold answers' place are none."""
    gold = [key for key in _GOLD if key != answer_key]
    instances = [{key: instance[key] for key in gold if key in instance} for instance in entry["instance"]]
    return {"instance": instances} | {key: entry[key] for key in ("triplets", "all_object", "object") if key in entry}


def agree(old: Facts, new: Facts) -> bool:
    """Whether both can be stages of the same results."""

    def same(field: str, a: Any, b: Any) -> bool:
        if field in ("answer", "claims"):
            return a == b or (field == "answer" and not (a and b))
        pairs = zip(a, b, strict=False)
        return len(a) == len(b) and all(
            x["failed"] or y["failed"] or x["paper_verdict"] == y["paper_verdict"] for x, y in pairs
        )

    return all(same(key[1], old[key], new[key]) for key in old.keys() & new.keys())


def additions(old: Facts, new: Facts) -> Facts:
    """What `new` knows more of than `old`, given that they agree."""
    return {
        (item, field): value
        for (item, field), value in new.items()
        if (item, field) not in old or _detail(field, value) > _detail(field, old[item, field])
    }


def _detail(field: str, value: Any) -> int:
    """How many things a fact tells: an empty answer tells more than none, and a verdict more with its reason."""
    if field in ("answer", "claims"):
        told = [value is not None, bool(value)]
    else:
        told = [*(not row["failed"] for row in value), *(row["reason"] is not None for row in value)]
    return told.count(True)


def _may_hold_answers(key: str, files: dict[Path, dict[str, Row]]) -> bool:
    """People add paths, ids and the model's name beside their answers. Those are not replies."""
    values = [
        instance[key]
        for entries in files.values()
        for entry in entries.values()
        for instance in entry["instance"]
        if isinstance(instance.get(key), str)
    ]
    return not (_NAMES_A_DETAIL.search(key) or all(_PATH_OR_ID.fullmatch(value) for value in values))


def _files_at(path: Path) -> dict[Path, dict[str, Row]]:
    inside = (file for inner in ("", "judgements", "data") for file in (path / inner).glob("[!.]*.json"))
    files = {}
    for file in sorted(inside) if path.is_dir() else [path]:
        content = read_json(file)
        if isinstance(content, dict) and any(isinstance(e, dict) and "instance" in e for e in content.values()):
            files[file] = read_entries(file)
    if not files:
        raise UsageError(
            f"{path} holds no Tri-HE entries: image ids, each with an `instance` list. "
            "Give the file of answers, claims or verdicts; a file of judge replies goes to --replies."
        )
    return files


def _keys_in(entries: dict[str, Row]) -> list[tuple[str, type]]:
    """Apart from the copies that the authors' first-N-words script adds."""
    pairs = ((key, type(value)) for e in entries.values() for i in e["instance"] for key, value in i.items())
    return [
        (key, kind) for key, kind in dict.fromkeys(pairs) if kind in (str, list) and not re.search(r"top\d+w$", key)
    ]


def _facts_in(
    file: Path, entries: dict[str, Row], answer_key: str, claims_key: str, given: Path | None, note: Row
) -> Facts:
    keys, judged = _keys_in(entries), f"{claims_key}_judgements"
    judges = {
        LLM.name: judged,
        PAPER_ON_TRIPLETS.name: f"{judged}_nli",
        PAPER_ON_SENTENCES.name: f"{answer_key.removesuffix('_triplets')}_judgements_nli",
    }
    if "judge" in note:
        judges = {note["judge"]: judged}
    elif (claims_key, list) not in keys and (f"{judged}_nli", list) in keys:
        # The authors' sentence mode may keep the key of the claims.
        judges[PAPER_ON_SENTENCES.name] = judges.pop(PAPER_ON_TRIPLETS.name)
    found = _replies_beside(file, claims_key) if (judged, list) in keys and note.get("splits", True) else None
    replies = _read_replies(source, entries) if (source := given or found) else {}

    facts: Facts = {}
    for image_id, entry in entries.items():
        for index, (instance, said) in enumerate(zip_longest(entry["instance"], replies.get(image_id, ()))):
            try:
                for field, value in _read_question(instance, answer_key, claims_key, judges, said):
                    facts[f"{image_id}/{index}", field] = value
            except ValueError as fault:
                read_with = f" (read with {source})" if said is not None else ""
                raise UsageError(f"{file}{read_with}: image {image_id}, question {index}: {fault}. Mend it.") from None
    return facts


def _read_question(
    instance: Row, answer_key: str, claims_key: str, judges: dict[str, str], replies: list[str] | None
) -> Iterator[tuple[str, Any]]:
    answer, claims = instance.get(answer_key), instance.get(claims_key)
    if answer_key == claims_key or isinstance(claims, str):
        answer, claims = (None, claims) if isinstance(claims, list) else (answer, None)
    if not isinstance(answer, str | None):
        raise ValueError(f"`{answer_key}` is not a text")
    if claims is not None:
        if not isinstance(claims, list) or not all(_are_texts(claim) and len(claim) == 3 for claim in claims):
            raise ValueError(f"`{claims_key}` is not a list of claims, each a list of three texts")
        claims = _within_limit([Claim(*claim)._asdict() for claim in claims])
        yield "claims", claims
    elif not (answer or "").strip():
        if answer_key in instance:
            yield "answer", None  # as a failed request is stored
        return
    yield "answer", own_words(answer or "")

    for kind, key in judges.items():
        units, said = claims, replies if key == f"{claims_key}_judgements" else None
        if not KINDS[kind].needs_triplets:
            pieces = instance.get("sentences")
            units = _within_limit([{"sentence": piece} for piece in pieces]) if _are_texts(pieces) else None
        verdicts = instance.get(key)
        if units is not None and (verdicts is not None or said is not None):
            gaps = instance.get(f"{key}_missing", [])
            if verdicts or said or gaps or not units:  # An empty list beside claims means not judged yet.
                yield kind, _judged(key, units, verdicts, said, gaps)
        elif verdicts:
            raise ValueError(f"`{key}` has verdicts, but the claims or sentences that they judge are missing")


def _judged(key: str, units: list[Row], verdicts: Any, replies: list[str] | None, gaps: Any) -> list[Row]:
    places = [place for place in range(len(units)) if not (isinstance(gaps, list) and place in gaps)]
    for what, values in ((f"`{key}`", verdicts), ("the list of judge replies", replies)):
        if values is not None and (not isinstance(values, list) or len(values) != len(places)):
            raise ValueError(f"{what} does not have one entry for each of its {len(places)} claims")
    rows = [unit | _NO_VERDICT | {"failed": True} for unit in units]
    for n, place in enumerate(places):
        row = rows[place] = rows[place] | (verdict_columns(replies[n]) if replies else {"failed": False})
        if verdicts is None:
            continue
        if (word := "null" if verdicts[n] is None else str(verdicts[n]).strip().lower()) not in VERDICTS:
            raise ValueError(f"`{key}` holds {word[:40]!r}, which is not yes, no or null")
        if row["paper_verdict"] != VERDICTS[word]:  # There is no reply, or its verdict was corrected afterwards.
            row["error_part"] = row["error_part"] if word == "no" else None
            row["verdict"] = row["paper_verdict"] = VERDICTS[word]
    return rows


def _replies_beside(file: Path, claims_key: str) -> Path | None:
    folder = file.absolute().parent
    if folder.name == "judgements":
        places = [folder.parent / "responses" / file.name]
    else:
        places = [folder / "responses" / name for name in (file.name, Path(f"{claims_key}_results.json").name)]
    return next((place for place in places if place.is_file()), None)


def _read_replies(path: Path, entries: dict[str, Row]) -> dict[str, list[list[str]]]:
    replies = read_json(path)
    if not isinstance(replies, dict) or not all(
        isinstance(v, list) and all(map(_are_texts, v)) for v in replies.values()
    ):
        raise UsageError(f"{path} is not a file of judge replies: image ids, each with a list of texts per question.")
    if not (shared := replies.keys() & entries.keys()):
        raise UsageError(f"{path} has no replies about these images. Check --replies, or move that file away.")
    for image_id in shared:
        if len(replies[image_id]) > len(entries[image_id]["instance"]):
            raise UsageError(f"{path} has replies to more questions than image {image_id} has. Check --replies.")
    return replies


def _are_texts(value: Any) -> TypeGuard[list[str]]:
    return isinstance(value, list) and all(isinstance(text, str) for text in value)


def _within_limit(units: list[Row]) -> list[Row]:
    if len(units) > MAX_CLAIMS:
        raise ValueError(f"it has {len(units):,} claims, and the limit is {MAX_CLAIMS}")
    return units
