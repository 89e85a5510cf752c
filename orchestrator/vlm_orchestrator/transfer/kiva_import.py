"""Recording imported KiVA results, as one run for each level and condition."""

from collections import defaultdict

from vlm_orchestrator.errors import UsageError
from vlm_orchestrator.hashing import digest
from vlm_orchestrator.options import Options
from vlm_orchestrator.report.tables import spreadsheet_cell
from vlm_orchestrator.transfer.kiva_files import Condition
from vlm_orchestrator.transfer.recording import IMPORTED_RUNS, PLAN, Imported, alone_with, record_run
from vlm_store.journal import Journal
from vlm_store.store import Row, Store, fetch

_Answers = dict[tuple[str, int, str], Row]


def import_kiva(
    store: Store, conditions: dict[Condition, list[Row]], label: str | None, model: str | None
) -> list[Imported]:
    runs = [_run_row(condition, model) for condition in conditions]
    with store.journal() as journal, alone_with(store, "import"):
        of_runs, ids = "WHERE run_id IN (SELECT unnest(?))", [[run["run_id"] for run in runs]]
        with store.connection() as db:
            earlier = {run["run_id"]: run for run in fetch(db, IMPORTED_RUNS).dicts()}
            taken = dict(fetch(db, "SELECT label, run_id FROM record.latest_runs").rows)
            items = set(fetch(db, f"SELECT run_id, item, error FROM record.items {of_runs}", ids).rows)
            known = fetch(
                db, f"SELECT run_id, item, repetition, stage, outcome, reply FROM kiva_answers {of_runs}", ids
            )
        stored: dict[str, _Answers] = defaultdict(dict)
        for row in known.dicts():
            stored[row["run_id"]][_key(row)] = row
        # Every condition is checked before any is written.
        news = [
            _new_rows(run, stored[run["run_id"]], rows) for run, rows in zip(runs, conditions.values(), strict=True)
        ]

        for run, new in zip(runs, news, strict=True):
            run_id, before = run["run_id"], earlier.get(run["run_id"])
            n_items = _record_rows(journal, run_id, stored[run_id], new, items)
            if label:
                run["label"] = label if len(runs) == 1 else f"{label}/{run['label']}"
            elif before:
                run["label"] = before["label"]
            elif taken.setdefault(run["label"], run_id) != run_id:
                run["label"] += f"-{run_id[:4]}"
            record_run(journal, run | {"n_items": n_items}, before)
    return [Imported(run["run_id"], len(new)) for run, new in zip(runs, news, strict=True)]


def _run_row(condition: Condition, model: str | None) -> Row:
    bench, name, named_model, setting, variant = condition
    model = model or named_model
    settings = {"bench": bench, "imported": [name, model], "setting": setting, "variant": variant, "salt": ""}
    return {
        "run_id": digest(settings, 12),
        "recipe": digest(settings),
        # The levels share their condition names, and a label that fits two runs would name neither.
        "label": name if bench == "kiva" else f"{bench}/{name}",
        "bench": bench,
        "model": model,
        "settings": settings,
        "options": Options(bench=bench, setting=setting, variant=variant).stored(),
        "prompts": {},
        "prompt_source": PLAN,
        "plan": PLAN,
    }


def _new_rows(run: Row, stored: _Answers, rows: list[Row]) -> list[Row]:
    new = []
    for row in rows:
        old = stored.get(_key(row))
        if old is None or old["outcome"] == "failed" != row["outcome"]:
            new.append(row)
        elif row["outcome"] != "failed" and (old["outcome"] != row["outcome"] or not _same(old["reply"], row["reply"])):
            raise UsageError(
                f"Run {run['run_id']} holds another answer to {row['item']}, repetition {row['repetition']}, of "
                f"{run['label']}. Give --model a new name to import these results as a run of their own."
            )
    return new


def _record_rows(
    journal: Journal, run_id: str, stored: _Answers, new: list[Row], items: set[tuple[object, ...]]
) -> int:
    """Returns how many trials the run has now."""
    for row in new:
        journal.append("kiva_answers", run_id=run_id, **row)
    errors: dict[str, str | None] = {}
    for row in (stored | {_key(row): row for row in new}).values():
        errors[row["item"]] = (
            "the imported file has no score" if row["outcome"] == "failed" else errors.get(row["item"])
        )
    for item, error in errors.items():
        if (run_id, item, error) not in items:
            journal.append("items", run_id=run_id, item=item, plan=PLAN, error=error, call_ids=[])
    return len(errors)


def _key(row: Row) -> tuple[str, int, str]:
    return row["item"], row["repetition"], row["stage"]


def _same(a: str | None, b: str | None) -> bool:
    """But for what an export or a spreadsheet does to a text."""
    return a == b or spreadsheet_cell(a or "").lstrip("'").split() == spreadsheet_cell(b or "").lstrip("'").split()
