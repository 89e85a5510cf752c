"""What every import does with the store: taking its turn, and recording the run itself."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from filelock import Timeout

from vlm_orchestrator.errors import UsageError
from vlm_store.journal import Journal
from vlm_store.store import Row, Store

PLAN = "imported"
IMPORTED_RUNS = "FROM record.latest_runs WHERE json_exists(settings, 'imported') ORDER BY started_at"


class Imported(NamedTuple):
    run_id: str
    n_new: int
    """How many questions or rows brought something that the store lacked."""


@contextmanager
def alone_with(store: Store, name: str) -> Iterator[None]:
    try:
        with store.lock(name).acquire(blocking=False):
            yield
    except Timeout:
        raise UsageError(f"Another command ({name}) is at work on {store.path}. Import when it has ended.") from None


def record_run(journal: Journal, run: Row, earlier: Row | None) -> None:
    """Comes after the run's other rows, so that a killed import shows no half of a new run."""
    if earlier is None or any(run[name] != earlier[name] for name in ("label", "model", "plan", "n_items")):
        journal.append("runs", **run)
