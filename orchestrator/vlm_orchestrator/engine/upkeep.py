"""Looking after the store while a command works: its locks, and syncing and folding its journal."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager, suppress
from time import monotonic

from vlm_orchestrator.core.terminal import notice
from vlm_store.errors import StoreError
from vlm_store.journal import CHUNK_BYTES, Journal
from vlm_store.store import Store

_FOLD_EVERY_S = 2.0
_RESTS_PER_FOLD = 4  # A large store is then open to others four fifths of the time, or half under a backlog.
_LOOK_EVERY_S = 0.1
_FOLDING_THREAD = ThreadPoolExecutor(1)  # Always the same one, which reuses the memory of its last fold.


@asynccontextmanager
async def alone_with_runs(store: Store, run_ids: Iterable[str]) -> AsyncIterator[None]:
    """The same run started twice would pay twice, so the second waits."""
    with ExitStack() as locks:
        for run_id in sorted(run_ids):
            lock, is_told = store.lock(run_id), False
            while not lock.try_acquire():
                if not is_told:
                    notice(f"Run {run_id} is under way in another process. Waiting for it to end.")
                is_told = True
                await asyncio.sleep(0.2)
            locks.callback(lock.release)
        yield


async def keep_syncing(journal: Journal) -> None:
    while True:
        await asyncio.sleep(1)
        journal.flush()
        await asyncio.to_thread(journal.sync)


async def keep_folding(store: Store, journal: Journal) -> None:
    """A whole chunk is folded early, since what is left at the end keeps the user waiting."""
    took, n_folded = 0.0, 0
    while True:
        due = monotonic() + max(_FOLD_EVERY_S, _RESTS_PER_FOLD * took)
        await asyncio.sleep(took)
        while monotonic() < due and journal.n_bytes - n_folded < CHUNK_BYTES:  # noqa: ASYNC110
            await asyncio.sleep(_LOOK_EVERY_S)
        began, n_folded = monotonic(), journal.n_bytes
        with suppress(StoreError):  # The journal keeps everything, and says so itself if the disk is full.
            await asyncio.wrap_future(_FOLDING_THREAD.submit(store.fold))
        took = monotonic() - began
