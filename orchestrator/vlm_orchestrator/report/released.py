"""Recognising a partial copy of KiVA's release. The store knows the whole release by its hash, and no part of it."""

import json
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from vlm_orchestrator.errors import UsageError
from vlm_store.store import Store
from vlm_transforms.errors import TransformError

_UNKNOWN = """SELECT run_id, bench, r.settings, r.options FROM record.run_data(NULL) JOIN record.latest_runs r
    USING (run_id, bench) WHERE bench IN ('kiva', 'kiva-adults') AND data <> 'released' AND list_contains(?, run_id)"""


def on_partial_release(store: Store, run_ids: Sequence[str]) -> list[str]:
    """The runs whose data folder is as it was then, and holds nothing but released trials."""
    is_released = cache(_is_released)
    return [
        run["run_id"]
        for run in store.rows(_UNKNOWN, [list(run_ids)])
        if (folder := json.loads(run["options"]).get("data"))
        and is_released(folder, run["bench"], json.loads(run["settings"])["data"])
    ]


def _is_released(folder: str, level: str, hash_then: str) -> bool:
    from vlm_orchestrator.benchmarks.kiva.benchmark import _data_hash
    from vlm_transforms.layout import read_trials

    known = set(Path(__file__).with_name("released_trials.txt").read_text("utf-8").split())
    try:
        trials = read_trials(Path(folder), level)
        return all(_data_hash([trial])[:8] in known for trial in trials) and _data_hash(trials) == hash_then
    except (TransformError, UsageError, OSError):
        return False
