"""Batch mode: a round collects each item's next calls, sends them as jobs, and stores what comes back.

A job's manifest, a file that lists its calls, exists from before the job is created until its replies are stored.
"""

import asyncio
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from tempfile import TemporaryFile
from typing import IO

import orjson

from vlm_orchestrator.core.errors import CallFailed, IncompleteError, UsageError
from vlm_orchestrator.core.terminal import notice
from vlm_orchestrator.endpoints.endpoint import Endpoint
from vlm_orchestrator.endpoints.outcomes import REMEDIES, Failure
from vlm_orchestrator.endpoints.prices import BATCH_SHARE
from vlm_orchestrator.endpoints.requests import Request
from vlm_orchestrator.engine.batch_queue import BatchQueue, is_queue_full
from vlm_orchestrator.engine.identity import RunIdentity
from vlm_orchestrator.engine.ledger import Ledger, PendingCall
from vlm_orchestrator.engine.senders import Deferred, Sender
from vlm_store.store import Row, Store

MAX_REQUESTS = 50_000
MAX_BYTES = 190_000_000  # OpenAI allows 200 MB.
MAX_ROUNDS_PER_CALL = 3


@dataclass
class _Draft:
    endpoint: Endpoint
    endpoint_key: str
    requests: IO[bytes]
    manifest: IO[bytes]
    n_requests: int = 0


def open_jobs(store: Store, runs: Sequence[RunIdentity]) -> list[Row]:
    """The runs' jobs whose replies are not stored yet."""
    if not (any(store.batches.glob("*.jsonl")) and store.has_rows()):
        return []
    jobs = store.rows(
        "SELECT * EXCLUDE (recorded_at) FROM record.batches WHERE list_has_any(run_ids, ?)"
        " QUALIFY row_number() OVER (PARTITION BY input_file_id ORDER BY recorded_at DESC) = 1",
        [[run.id for run in runs]],
    )
    return [job for job in jobs if store.manifest_path(job["input_file_id"]).exists()]


class BatchRounds:
    def __init__(self, ledger: Ledger, live: Sender, runs: Sequence[RunIdentity]) -> None:
        self._ledger, self._live, self._runs = ledger, live, runs
        self._folder = ledger.store.batches
        self._drafts: list[_Draft] = []
        self._queued: set[str] = set()
        self._failures: Counter[str] = Counter()
        self._given_up: dict[str, str] = {}
        self._queue = BatchQueue()
        self._unaffordable = 0.0

    async def obtain(self, call: PendingCall, endpoint: Endpoint, request: Request, typical: str) -> None:
        if not endpoint.takes_batch_jobs:
            return await self._live.obtain(call, endpoint, request, typical)
        if (key := call.request_key) in self._given_up:
            raise CallFailed(f"{call.stage}: {self._given_up[key]}")
        if key in self._queued or len(self._queued) == self._queue.round_size:
            raise Deferred
        sent = endpoint.as_sent(request)
        if (most_cost := self._set_aside(endpoint, sent)) is None:
            raise Deferred
        call = call.sent_as(request, sent)._replace(most_cost=most_cost, defaults=sent.defaults)
        self._queued.add(key)
        self._ledger.keep(request.images)
        line = endpoint.batch_jobs().line(key, sent)
        draft = self._draft_for(endpoint, call.endpoint_key, len(line))
        draft.requests.write(line)
        draft.manifest.write(orjson.dumps(tuple(call)) + b"\n")
        draft.n_requests += 1
        raise Deferred

    async def pick_up_jobs(self) -> None:
        """Jobs left by an earlier command are paid for, so they are collected with or without --batch."""
        endpoints = {
            run.endpoint_keys[role]: endpoint for run in self._runs for role, endpoint in run.endpoints.items()
        }
        for job in await asyncio.to_thread(open_jobs, self._ledger.store, self._runs):
            if not (endpoint := endpoints.get(job["scope"])):
                continue
            manifest = self._ledger.store.manifest_path(job["input_file_id"])
            try:
                job["batch_id"] = job["batch_id"] or await endpoint.batch_jobs().find(job["input_file_id"])
                if job["batch_id"]:
                    await self._collect(endpoint, job, picked_up=True)
                else:  # It was never created, so nothing was paid for.
                    manifest.unlink()
            except IncompleteError as error:
                raise IncompleteError(
                    f"{error} An earlier job waits there, and only its own project's keys can see it. "
                    f"To give it up and pay for its {job['n_requests']:,} requests again, delete {manifest}"
                ) from None

    async def finish_round(self) -> None:
        drafts, self._drafts = self._drafts, []
        if not drafts and self._unaffordable:
            raise self._ledger.budget.reached(self._unaffordable)
        jobs = [(draft.endpoint, await self._submit(draft)) for draft in drafts]
        turned_away = [endpoint for endpoint, job in jobs if not await self._collect(endpoint, job, picked_up=False)]
        if len(turned_away) < len(jobs):
            self._queue.took(len(self._queued) if not turned_away else 0)
        elif turned_away:
            await self._queue.wait_for_room(turned_away[0].batch_jobs(), len(self._queued))
        self._queued.clear()
        self._ledger.budget.jobs_are_settled()
        self._unaffordable = 0

    def _set_aside(self, endpoint: Endpoint, request: Request) -> float | None:
        """The most that the request can cost, or None if the cap leaves too little for it in this round."""
        budget, most = self._ledger.budget, endpoint.most_cost(request) * BATCH_SHARE
        # A job cannot be stopped half-way, so until a bill shows what images cost they count at the dearest rate.
        worst = endpoint.bounds.most(request, unseen_images_at_worst=True) * BATCH_SHARE if endpoint.bounds else 0
        if budget.set_aside_for_job(worst):
            return most
        if not budget.has_jobs and budget.set_aside_for_job(most):
            budget.close_to_jobs()
            return most
        self._unaffordable = most
        return None

    def _draft_for(self, endpoint: Endpoint, endpoint_key: str, size: int) -> _Draft:
        alike = (draft for draft in reversed(self._drafts) if draft.endpoint_key == endpoint_key)
        draft = next((draft for draft in alike if draft.endpoint is endpoint), None)
        if not draft or draft.n_requests >= MAX_REQUESTS or draft.requests.tell() + size > MAX_BYTES:
            self._folder.mkdir(exist_ok=True)
            draft = _Draft(endpoint, endpoint_key, TemporaryFile(dir=self._folder), TemporaryFile(dir=self._folder))  # noqa: SIM115
            self._drafts.append(draft)
        return draft

    async def _submit(self, draft: _Draft) -> Row:
        api = draft.endpoint.batch_jobs()
        with draft.requests, draft.manifest:
            file_id = await api.upload(draft.requests)
            draft.manifest.seek(0)
            self._ledger.store.manifest_path(file_id).write_bytes(draft.manifest.read())
        job = {
            "input_file_id": file_id,
            "scope": draft.endpoint_key,
            "run_ids": sorted(run.id for run in self._runs if draft.endpoint_key in run.endpoint_keys.values()),
            "n_requests": draft.n_requests,
        }
        self._note(job, "uploaded")
        job["batch_id"] = await api.create(file_id)
        self._note(job, "submitted")
        notice(f"Batch {job['batch_id']}: sent {draft.n_requests:,} requests. Stopping is safe: a rerun picks it up.")
        return job

    async def _collect(self, endpoint: Endpoint, job: Row, *, picked_up: bool) -> bool:
        """Returns whether the queue had room for the job."""
        api, manifest = endpoint.batch_jobs(), self._ledger.store.manifest_path(job["input_file_id"])
        state, ending = await api.wait(job["batch_id"])
        listed = (PendingCall(*orjson.loads(line)) for line in manifest.read_bytes().splitlines())
        calls = {call.request_key: call for call in listed}
        if picked_up:  # An earlier command may have died while storing these very replies.
            sql = "SELECT request_key FROM calls WHERE batch_id = ?"
            for row in await asyncio.to_thread(self._ledger.store.rows, sql, [job["batch_id"]]):
                calls.pop(row["request_key"], None)
        failures: dict[str, Failure] = {}
        async for key, result in api.results(job["batch_id"]):
            if isinstance(result, Failure):
                failures[key] = result
            elif call := calls.pop(key, None):
                self._ledger.received(call, endpoint, result, batch_id=job["batch_id"])
        for key, call in calls.items():
            failure = failures.setdefault(key, ending)
            self._ledger.failed(call, failure)
            if is_queue_full(failure) or endpoint.adapt(failure, call.defaults or {}):
                del failures[key]
                continue
            self._failures[key] += 1
            if not failure.may_pass or self._failures[key] >= MAX_ROUNDS_PER_CALL:
                self._given_up[key] = str(failure)
        self._note(job, state)
        manifest.unlink()
        if fatal := next((failure for failure in failures.values() if failure.ends_run), None):
            raise UsageError(f"{endpoint} refused a batch ({fatal}). {REMEDIES[fatal.kind]}")
        return not is_queue_full(ending)

    def _note(self, job: Row, state: str) -> None:
        self._ledger.journal.append("batches", **job | {"state": state})
        self._ledger.journal.sync()
