"""What the item browser shows: a list of the runs, and for each run an entry for each conversation.

These are written as scripts, the only data that a page opened from disk may load.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import islice
from typing import Any

import orjson

from vlm_orchestrator.benchmarks.presentation import Presentation
from vlm_orchestrator.benchmarks.registry import title_of
from vlm_orchestrator.core.terminal import notice
from vlm_orchestrator.endpoints.turns import added_turns
from vlm_orchestrator.report.leaderboard import Cohort
from vlm_orchestrator.report.site.failures import CAUSES, causes_by_item, failures_of
from vlm_orchestrator.report.site.folder import ReportFolder
from vlm_store.store import Row, Store

_CHUNK = 100
_RUNS_AT_ONCE = 2  # One is read or copied while Python lays out the other.
_CALLS = """SELECT used.item, role, stage, repetition, status, request, text
    FROM (SELECT item, unnest(call_ids) AS call_id FROM items WHERE run_id = $1) used JOIN calls USING (call_id)
    WHERE list_contains($2, role) ORDER BY recorded_at"""


def write_items(store: Store, site: ReportFolder, cohorts: Sequence[Cohort], *, paper: bool) -> None:
    def write_run(number: int, run: Row) -> Row:
        presentation = cohorts[number].presentation
        listed = _write_entries(
            store, site, run["run_id"], _entries_of(store, run["run_id"], presentation, paper=paper)
        )
        return _described(run, presentation, listed) | {"cohort": number, "scores": scores[run["run_id"]]}

    firsts: dict[str, tuple[int, Row]] = {}  # A run is in one cohort for each of its judges.
    scores: dict[str, list[Row]] = defaultdict(list)
    for number, cohort in enumerate(cohorts):
        for run in cohort.runs:
            firsts.setdefault(run["run_id"], (number, run))
            scores[run["run_id"]] += _main_score(run, cohort.presentation)
    with ThreadPoolExecutor(_RUNS_AT_ONCE) as pool:
        _put(site, "runs", list(pool.map(lambda first: write_run(*first), firsts.values())))


def _described(run: Row, presentation: Presentation, entries: list[Row]) -> Row:
    return {
        "id": run["run_id"],
        "name": run["name"],
        "bench": title_of(run["bench"]),
        "data": run["data"],
        "view": presentation.item_script.stem if presentation.item_script else None,
        "unasked": max(0, run["n_items"] - len({entry["item"] for entry in entries})),
    }


def _main_score(run: Row, presentation: Presentation) -> list[Row]:
    return [
        {"title": score.title, "value": presentation.number(score.value)}
        | {"judge": run["judge"], "unranked": run["unranked"]}
        for score in presentation.headline_scores(run["scores"])[:1]
        if score.value is not None
    ]


def _write_entries(store: Store, site: ReportFolder, run_id: str, entries: Iterator[Row]) -> list[Row]:
    """The details in chunks and a short list, so that a page loads little more than it shows. Returns the list."""
    listed: list[Row] = []
    images: set[str] = set()
    while chunk := list(islice(entries, _CHUNK)):
        _put(site, f"{run_id}-{len(listed) // _CHUNK}", chunk)
        listed += [{name: entry.get(name) for name in ("id", "item", "tags", "title")} for entry in chunk]
        parts = (part for entry in chunk for turn in entry["turns"] for part in turn["parts"])
        images.update(part["url"] for part in parts if isinstance(part, dict))
    _put(site, run_id, {"chunk": _CHUNK, "entries": listed})
    _copy_images(store, site, run_id, images)
    return listed


def _put(site: ReportFolder, name: str, data: Any) -> None:
    site.put(f"items/{name}.js", b"receive(%b)" % orjson.dumps(orjson.dumps(data).decode()))


def _copy_images(store: Store, site: ReportFolder, run_id: str, names: set[str]) -> None:
    images = [store.image_path(name) for name in names]
    for image in (present := [image for image in images if image.exists()]):
        site.put(f"images/{image.name}", image)
    if len(present) < len(images):
        notice(f"{len(images) - len(present):,} images of run {run_id} are missing from {store.folder}.")


def _entries_of(store: Store, run_id: str, presentation: Presentation, *, paper: bool) -> Iterator[Row]:
    as_json = f"SELECT to_json(entry) FROM ({presentation.item_entries}) entry"  # Nested rows are slow to fetch.
    texts = store.query(as_json, {"run": run_id, "paper": paper}).rows
    causes = cache(lambda: causes_by_item(store.rows(CAUSES, [run_id])))
    calls = defaultdict(list)
    for call in store.rows(_CALLS, [run_id, list(presentation.shown_roles)]):
        if call["stage"] not in presentation.hidden_stages:
            calls[call["item"]].append(call)
    for (text,) in texts:
        entry = orjson.loads(text)
        own = [call for call in calls[entry["item"]] if entry["repetition"] in (None, call["repetition"])]
        has_failed = ["status", "failed"] in entry["tags"]
        failures = failures_of(entry, causes()[entry["item"]], presentation.hidden_stages) if has_failed else []
        shown = {name: value for name, value in entry.items() if name not in ("failed_step", "failed_how")}
        yield shown | {"turns": list(_turns(own)), "failures": failures}


def _turns(calls: list[Row]) -> Iterator[Row]:
    """Only a reply has a `status`."""
    for call, begins_anew, turns in added_turns(calls):
        if begins_anew:
            yield {"role": "new conversation", "parts": []}
        yield from turns
        yield {"role": call["role"], "stage": call["stage"], "status": call["status"], "parts": [call["text"] or ""]}
