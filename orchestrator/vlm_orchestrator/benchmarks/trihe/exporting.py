"""A Tri-HE run as the files of the authors' scripts, under the placeholder `xxx` that their scorer opens."""

import json
from collections.abc import Callable
from typing import NamedTuple

from vlm_judges.claims import Claim
from vlm_orchestrator.benchmarks.trihe.data import questions_of, stored_entries
from vlm_orchestrator.benchmarks.trihe.judge_kinds import KINDS, PAPER_ON_SENTENCES, PAPER_ON_TRIPLETS
from vlm_orchestrator.benchmarks.trihe.result_files import EXPORT_NOTE, VERDICTS, bare_entry
from vlm_orchestrator.core.errors import UsageError
from vlm_orchestrator.core.terminal import notice
from vlm_store.runs import StoredRun
from vlm_store.store import Row, Store

_WORDS = {verdict: word for word, verdict in VERDICTS.items()}
_JUDGED = "xxx_triplets_judgements"
_ALSO_UNDER = {PAPER_ON_TRIPLETS.name: f"{_JUDGED}_nli", PAPER_ON_SENTENCES.name: "xxx_judgements_nli"}


class _Question(NamedTuple):
    """As each of the authors' files has it."""

    answered: Row
    extracted: Row
    judged: Row
    replies: list[str]


def trihe_files(store: Store, run: StoredRun, judge_name: str | None) -> dict[str, bytes]:
    judge = _choose_judge(store, run.id, judge_name)
    entries = {image_id: bare_entry(entry) for image_id, entry in stored_entries(store, run.id).items()}
    answers = {row["item"]: row for row in store.rows("FROM trihe_answers WHERE run_id = ?", [run.id])}
    sql = "SELECT item, claims FROM record.latest_judgements WHERE run_id = ? AND judge_id = ?"
    judged = dict(store.query(sql, [run.id, judge.get("judge_id")]).rows)

    by_image: dict[str, list[_Question]] = {}
    # A repetition is a question of its own.
    for question in questions_of(entries, None, run.settings.get("repeats", 1))[: run.n_items]:
        image_id = question.scene.image_id
        instance = entries[image_id]["instance"][question.question_index]
        exported = _question(instance, answers.get(question.id, {}), judged.get(question.id), judge.get("kind", ""))
        by_image.setdefault(image_id, []).append(exported)

    def file(stage: Callable[[_Question], Row], **note: object) -> Row:
        extra = {EXPORT_NOTE: {"model": run.model, **note}}
        return {name: entries[name] | {"instance": list(map(stage, own))} | extra for name, own in by_image.items()}

    files = {"xxx.json": file(lambda question: question.answered)}
    if any("xxx_triplets" in question.extracted for own in by_image.values() for question in own):
        files["xxx_with_triplets.json"] = file(lambda question: question.extracted)
    if judge:
        if not (splits := json.loads(judge["settings"])["splits"]):
            notice(
                f"{judge['judge']} names no error parts, so ignore the object and relation rates that a scorer prints."
            )
        sql = "SELECT described FROM record.judge_identities WHERE run_id = ? AND judge_id = ?"
        (origin,) = store.rows(sql, [run.id, judge["judge_id"]])
        files["judgements/xxx_triplets_results.json"] = file(
            lambda question: question.judged, judge=judge["kind"], splits=splits, **origin
        )
        files["responses/xxx_triplets_results.json"] = {
            name: [question.replies for question in own] for name, own in by_image.items()
        }
    return {name: json.dumps(content).encode() for name, content in files.items()}


def _question(instance: Row, answer: Row, claims: list[Row] | None, judge_kind: str) -> _Question:
    by_sentence = bool(judge_kind) and not KINDS[judge_kind].needs_triplets
    answered = instance | ({"xxx": answer["answer"]} if answer else {})
    triplets = answer.get("imported_claims") if claims is None or by_sentence else claims
    extracted = answered | ({} if triplets is None else {"xxx_triplets": list(map(_triplet, triplets))})
    # The scorer needs a list for every question, and skips an empty one. A failure stays out of it.
    counted = [claim for claim in claims or () if not claim["failed"]]
    verdicts: Row = {_JUDGED: [_WORDS[claim["paper_verdict"]] for claim in counted]}
    if claims is not None and (key := _ALSO_UNDER.get(judge_kind)):
        verdicts[key] = verdicts[_JUDGED]
    if claims is not None and by_sentence:
        verdicts["sentences"] = [claim["sentence"] for claim in claims]
    if gaps := [place for place, claim in enumerate(claims or ()) if claim["failed"]]:
        verdicts[f"{_JUDGED}_missing"] = gaps
    return _Question(answered, extracted, extracted | verdicts, list(map(_reply, counted)))


def _choose_judge(store: Store, run_id: str, name: str | None) -> Row:
    judges = {row["judge"]: row for row in store.rows("FROM trihe_judges WHERE run_id = ? ORDER BY judge", [run_id])}
    if name is None and len(judges) < 2:
        return next(iter(judges.values()), {})
    if (name or "").lower() not in judges:
        problem = f"has no judge {name!r}" if name else "has several judges"
        remedy = f"Give --judge one of: {', '.join(judges)}" if judges else "Drop --judge"
        raise UsageError(f"Run {run_id} {problem}. {remedy}.")
    return judges[str(name).lower()]


def _triplet(claim: Row) -> list[str]:
    return [claim[part] for part in Claim._fields]


def _reply(claim: Row) -> str:
    """The judge's own words, or for a judge that has none, the sentences that the scorer looks for."""
    if claim["reason"] is not None:
        return str(claim["reason"])
    part = f" The error is related to '{claim['paper_error_part']}'." if claim["paper_error_part"] else ""
    return f"My answer is '{_WORDS[claim['paper_verdict']]}'.{part}"
