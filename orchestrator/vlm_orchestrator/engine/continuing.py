"""Sessions that go on with a stored run, under its own options and the few that may change."""

import json
from pathlib import Path
from typing import Any

from vlm_orchestrator.engine.session import Session
from vlm_orchestrator.options import Options
from vlm_orchestrator.terminal import notice
from vlm_store.store import Store


def resuming(run: str, db: Path, **changes: Any) -> Session:
    row = Store(db, notice).find_run(run)
    stored = json.loads(row["options"])
    if changes["base_url"] and stored.get("base_url") and stored.get("judge_base_url") == stored["base_url"]:
        stored["judge_base_url"] = changes["base_url"]  # They were one server, so they moved together.
    return Session(Options.restored(stored, db=db, **changes), row)


def judging(run: str, db: Path, **changes: Any) -> Session:
    """Naming a judge's model or server replaces both; naming neither keeps the run's own."""
    row = Store(db, notice).find_run(run)
    stored = json.loads(row["options"]) | {"max_cost": None}
    if changes["judge_model"] or changes["judge_base_url"]:
        stored |= dict.fromkeys(("judge", "judge_model", "judge_base_url", "judge_api_key_env", "extractor_model"))
    if stored.get("judge") == ["none"]:
        stored["judge"] = None
    if changes["judge"]:
        stored["first_words"] = None
    return Session(Options.restored(stored, db=db, **changes), row, judge_only=True)
