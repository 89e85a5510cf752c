"""Taking turns at something in the cache."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from vlm_orchestrator.terminal import notice


@contextmanager
def exclusively(folder: Path, activity: str) -> Iterator[None]:
    """Hold the lock on `folder`, and say so if that means waiting. A dead process holds no lock."""
    from filelock import FileLock, Timeout

    folder.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(f"{folder}.lock")
    try:
        held = lock.acquire(blocking=False)
    except Timeout:
        notice(f"Waiting for another command to finish {activity}.")
        held = lock.acquire()
    with held:
        yield
