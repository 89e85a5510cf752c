"""Recording imported Tri-HE results as the rows that a run of our own would have left."""

import json
from pathlib import Path

from vlm_orchestrator.benchmarks.trihe.data import questions_of
from vlm_orchestrator.benchmarks.trihe.judges import KINDS
from vlm_orchestrator.benchmarks.trihe.loading import annotations_hash, stored_entries, trihe_prompts
from vlm_orchestrator.hashing import digest
from vlm_orchestrator.options import Options
from vlm_orchestrator.terminal import notice
from vlm_orchestrator.transfer.recording import PLAN, Imported, alone_with, imported_runs, record_run
from vlm_orchestrator.transfer.trihe_files import Facts, Results, additions, agree
from vlm_store.journal import Journal
from vlm_store.store import Row, Store


def import_trihe(store: Store, results: Results, near: Path, label: str | None, model: str | None) -> Imported:
    """Extends the run that holds another stage of the same results, if there is one."""
    settings = {"bench": "trihe", "data": annotations_hash(results.entries), "answers": results.name, "salt": ""}
    prompts = trihe_prompts(None, near)
    with store.journal() as journal, alone_with(store, "import"):
        earlier = _earlier_run(store, results, settings, model)
        model = model or (earlier and earlier["model"]) or results.model or results.name
        settings["imported"] = digest([model, sorted(results.facts.items())])
        run_id = earlier["run_id"] if earlier else digest(settings, 12)
        with alone_with(store, run_id):
            facts, n_new = _record_facts(store, journal, run_id, results)
            kinds = _record_judges(store, journal, run_id, facts)
            plan = " ".join([PLAN, *kinds])
            _record_items(store, journal, run_id, facts, kinds, plan)
            run = {
                "run_id": run_id,
                "recipe": digest(settings),
                "label": label,
                "bench": "trihe",
                "settings": settings,
                "options": Options(bench="trihe", judge=tuple(kinds)).stored(),
                "prompts": dict(prompts.templates),
                "prompt_source": prompts.source,
                "plan": plan,
                "n_items": len(questions_of(results.entries)),
            }
            if earlier:
                kept = earlier | {name: json.loads(earlier[name]) for name in ("settings", "options", "prompts")}
                run |= {"settings": kept["settings"], "recipe": kept["recipe"], "label": label or kept["label"]}
                if not kept["plan"].startswith(PLAN):  # `judge` has chosen judges since, and `resume` needs them.
                    run |= {name: kept[name] for name in ("options", "prompts", "prompt_source", "plan")}
            record_run(journal, run | {"model": model}, earlier)
    return Imported(run_id, n_new)


def _earlier_run(store: Store, results: Results, settings: Row, model: str | None) -> Row | None:
    best, most = None, 0
    for run in imported_runs(store):
        if settings.items() <= json.loads(run["settings"]).items() and (
            model is None or run["model"] in (model, results.name)
        ):
            stored, _ = _stored_facts(store, run["run_id"])
            n_shared = sum(bool(value) and value == stored.get(key) for key, value in results.facts.items())
            if not additions(stored, results.facts):
                n_shared += 1  # Results that are all blank share nothing, yet are the same.
            if n_shared > most and agree(stored, results.facts):
                best, most = run, n_shared
    return best


def _stored_facts(store: Store, run_id: str) -> tuple[Facts, Facts]:
    """What was imported, and apart from it the gaps that `judge` has filled."""
    imported, filled = Facts(), Facts()
    for row in store.rows("SELECT item, answer, imported_claims FROM trihe_answers WHERE run_id = ?", [run_id]):
        imported[row["item"], "answer"] = row["answer"]
        if row["imported_claims"] is not None:
            imported[row["item"], "claims"] = row["imported_claims"]
    sql = "FROM record.latest_judgements WHERE run_id = ? AND judge_id LIKE 'imported-%' AND claims IS NOT NULL"
    for row in store.rows(sql, [run_id]):
        is_ours = row["extraction_call_id"] or any(c["call_id"] or c["score"] is not None for c in row["claims"])
        (filled if is_ours else imported)[row["item"], row["judge_id"].removeprefix("imported-")] = row["claims"]
    return imported, filled


def _record_facts(store: Store, journal: Journal, run_id: str, results: Results) -> tuple[Facts, int]:
    """Returns all that is known of the run now, and the number of questions that gained something."""
    stored, filled = _stored_facts(store, run_id)
    new = {key: value for key, value in additions(stored, results.facts).items() if key not in filled}
    facts = stored | new | filled
    if n_kept := len(filled.keys() & results.facts.keys()):
        notice(f"{n_kept:,} questions keep the verdicts that `judge` gave them. Another --db would take the file's.")
    images = stored_entries(store, run_id)
    for position, (image_id, entry) in enumerate(results.entries.items()):
        if image_id not in images:
            journal.append("trihe_images", run_id=run_id, image_id=image_id, position=position, entry=entry)
    for question in questions_of(results.entries):
        item = question.id
        if (item, "answer") in new or (item, "claims") in new:
            journal.append(
                "trihe_answers",
                run_id=run_id,
                item=item,
                image_id=question.scene.image_id,
                question_index=question.question_index,
                repetition=0,
                question=question.text,
                answer=facts[item, "answer"],
                status="failed" if facts[item, "answer"] is None else "ok",
                imported_claims=facts.get((item, "claims")),
            )
        for kind in (kind for kind in KINDS if (item, kind) in new):
            journal.append(
                "trihe_judgements", run_id=run_id, item=item, judge_id=f"imported-{kind}", claims=new[item, kind]
            )
    return facts, len({item for item, _ in new})


def _record_judges(store: Store, journal: Journal, run_id: str, facts: Facts) -> list[str]:
    known = {row["judge_id"]: row for row in store.rows("FROM trihe_judges WHERE run_id = ?", [run_id])}
    kinds = [kind for kind in KINDS if any(field == kind for _, field in facts)]
    for kind in kinds:
        claims = [claim for (_, field), rows in facts.items() if field == kind for claim in rows]
        has_replies = any(claim["reason"] is not None and not claim.get("call_id") for claim in claims)
        n_unexplained = sum(c["verdict"] == "hallucinated" and not (c["reason"] or c["error_part"]) for c in claims)
        if has_replies and n_unexplained:
            notice(f"{n_unexplained:,} hallucinated claims have no judge reply, so errors are not split by part.")
        settings = {"splits": has_replies and not n_unexplained}
        row = known.get(judge_id := f"imported-{kind}", {"judge_model": "imported", "settings": "null"})
        if json.loads(row["settings"]) != settings:
            names = {name: row.get(name) for name in ("judge_model", "extractor_model")}
            journal.append("trihe_judges", run_id=run_id, judge_id=judge_id, kind=kind, settings=settings, **names)
    return kinds


def _record_items(store: Store, journal: Journal, run_id: str, facts: Facts, kinds: list[str], plan: str) -> None:
    """A question that lacks a verdict is recorded under no plan, which leaves it pending."""
    known = set(store.query("SELECT item, plan FROM record.items WHERE run_id = ?", [run_id]).rows)
    for item in (item for item, field in facts if field == "answer"):
        judged = all((item, kind) in facts and not any(c["failed"] for c in facts[item, kind]) for kind in kinds)
        if (item, reached := plan if judged and facts[item, "answer"] is not None else "") not in known:
            journal.append("items", run_id=run_id, item=item, plan=reached, call_ids=[])
