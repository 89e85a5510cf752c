"""Batch mode: a round collects each item's next calls, sends them as jobs, and stores what comes back.

A job's manifest, a file that lists its orders, exists from before the job is created until its replies are stored.
"""

import asyncio
from collections import Counter
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, TYPE_CHECKING

import orjson

from vlm_orchestrator.endpoints.endpoint import Endpoint
from vlm_orchestrator.endpoints.prices import BATCH_SHARE
from vlm_orchestrator.endpoints.requests import Request
from vlm_orchestrator.endpoints.responses import PASSING, REMEDIES, Failure
from vlm_orchestrator.engine.ledger import Ledger, Order
from vlm_orchestrator.engine.run import Deferred, Run
from vlm_orchestrator.engine.senders import Sender
from vlm_orchestrator.errors import IncompleteError, UsageError
from vlm_orchestrator.hashing import digest
from vlm_orchestrator.messages import CallFailed
from vlm_orchestrator.terminal import notice
from vlm_store.store import Row, Store

if TYPE_CHECKING:
    from vlm_orchestrator.endpoints.batch_api import BatchApi

MAX_REQUESTS = 50_000
MAX_BYTES = 190_000_000  # OpenAI allows 200 MB.
MAX_ROUNDS_PER_CALL = 3


@dataclass
class _Draft:
    endpoint: Endpoint
    scope: str
    requests: IO[bytes]
    manifest: IO[bytes]
    n_requests: int = 0


def open_jobs(store: Store, runs: list[Run]) -> list[Row]:
    """The runs' jobs whose replies are not stored yet."""
    if not (any((store.folder / "batches").glob("*.jsonl")) and store.has_rows()):
        return []
    jobs = store.rows(
        "SELECT * EXCLUDE (recorded_at) FROM record.batches WHERE list_has_any(run_ids, ?)"
        " QUALIFY row_number() OVER (PARTITION BY input_file_id ORDER BY recorded_at DESC) = 1",
        [[run.id for run in runs]],
    )
    return [job for job in jobs if _manifest(store, job["input_file_id"]).exists()]


class BatchRounds:
    def __init__(self, ledger: Ledger, live: Sender, runs: list[Run]) -> None:
        self._ledger, self._live, self._runs = ledger, live, runs
        self._folder = ledger.store.folder / "batches"
        self._drafts: list[_Draft] = []
        self._queued: set[str] = set()
        self._failures: Counter[str] = Counter()
        self._given_up: dict[str, str] = {}
        self._round_size: int | None = None
        self._unaffordable = 0.0
        self._api = cache(_api_for)

    async def obtain(self, order: Order, endpoint: Endpoint, request: Request, typical: str) -> None:
        if not endpoint.config.is_openai:
            return await self._live.obtain(order, endpoint, request, typical)
        if (key := order.request_key) in self._given_up:
            raise CallFailed(f"{order.stage}: {self._given_up[key]}")
        if key in self._queued or len(self._queued) == self._round_size:
            raise Deferred
        order = order._replace(most_cost=order.most_cost * BATCH_SHARE)
        if not self._ledger.budget.set_aside(order.most_cost):
            self._unaffordable = order.most_cost
            raise Deferred
        self._queued.add(key)
        self._ledger.keep(request.images)
        body = orjson.Fragment(request.body(endpoint.guard_cap(request), cached=False))
        line = orjson.dumps({"custom_id": key, "method": "POST", "url": "/v1/chat/completions", "body": body}) + b"\n"
        draft = self._draft_for(endpoint, order.scope, len(line))
        draft.requests.write(line)
        draft.manifest.write(orjson.dumps(tuple(order)) + b"\n")
        draft.n_requests += 1
        raise Deferred

    async def pick_up_jobs(self) -> None:
        """Jobs left by an earlier command are paid for, so they are collected with or without --batch."""
        endpoints = {run.scopes[role]: endpoint for run in self._runs for role, endpoint in run.endpoints.items()}
        for job in await asyncio.to_thread(open_jobs, self._ledger.store, self._runs):
            if not (endpoint := endpoints.get(job["scope"])):
                continue
            manifest = _manifest(self._ledger.store, job["input_file_id"])
            try:
                job["batch_id"] = job["batch_id"] or await self._api(endpoint).find(job["input_file_id"])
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
        for endpoint, job in jobs:
            await self._collect(endpoint, job, picked_up=False)
        self._queued.clear()
        self._ledger.budget.aside = self._unaffordable = 0

    def _draft_for(self, endpoint: Endpoint, scope: str, size: int) -> _Draft:
        draft = next((draft for draft in reversed(self._drafts) if draft.scope == scope), None)
        if not draft or draft.n_requests >= MAX_REQUESTS or draft.requests.tell() + size > MAX_BYTES:
            self._folder.mkdir(exist_ok=True)
            draft = _Draft(endpoint, scope, TemporaryFile(dir=self._folder), TemporaryFile(dir=self._folder))  # noqa: SIM115
            self._drafts.append(draft)
        return draft

    async def _submit(self, draft: _Draft) -> Row:
        api = self._api(draft.endpoint)
        with draft.requests, draft.manifest:
            file_id = await api.upload(draft.requests)
            draft.manifest.seek(0)
            _manifest(self._ledger.store, file_id).write_bytes(draft.manifest.read())
        job = {
            "input_file_id": file_id,
            "scope": draft.scope,
            "run_ids": sorted(run.id for run in self._runs if draft.scope in run.scopes.values()),
            "n_requests": draft.n_requests,
        }
        self._note(job, "uploaded")
        job["batch_id"] = await api.create(file_id)
        self._note(job, "submitted")
        notice(f"Batch {job['batch_id']}: sent {draft.n_requests:,} requests. Stopping is safe: a rerun picks it up.")
        return job

    async def _collect(self, endpoint: Endpoint, job: Row, *, picked_up: bool) -> None:
        api, manifest = self._api(endpoint), _manifest(self._ledger.store, job["input_file_id"])
        state, ending = await api.wait(job["batch_id"])
        orders = {
            order.request_key: order
            for order in (Order(*orjson.loads(line)) for line in manifest.read_bytes().splitlines())
        }
        if picked_up:  # An earlier command may have died while storing these very replies.
            sql = "SELECT request_key FROM calls WHERE batch_id = ?"
            for row in await asyncio.to_thread(self._ledger.store.rows, sql, [job["batch_id"]]):
                orders.pop(row["request_key"], None)
        failures: dict[str, Failure] = {}
        async for key, result in api.results(job["batch_id"]):
            if isinstance(result, Failure):
                failures[key] = result
            elif order := orders.pop(key, None):
                self._ledger.received(order, endpoint, result, None, job["batch_id"])
        queue_is_full = "token_limit_exceeded" in str(ending) and job["n_requests"] > 1
        if queue_is_full:
            self._round_size = job["n_requests"] // 2
        for key, order in orders.items():
            failure = failures.setdefault(key, ending)
            self._ledger.failed(order, failure, None)
            self._failures[key] += not queue_is_full
            if failure.kind not in PASSING or self._failures[key] >= MAX_ROUNDS_PER_CALL:
                self._given_up[key] = str(failure)
        self._note(job, state)
        manifest.unlink()
        if fatal := next((failure for failure in failures.values() if failure.ends_run), None):
            raise UsageError(f"{endpoint} refused a batch ({fatal}). {REMEDIES[fatal.kind]}")

    def _note(self, job: Row, state: str) -> None:
        self._ledger.append("batches", **job | {"state": state})
        if self._ledger.journal:
            self._ledger.journal.sync()


def _manifest(store: Store, file_id: str) -> Path:
    return store.folder / "batches" / f"{digest(file_id)}.jsonl"


def _api_for(endpoint: Endpoint) -> "BatchApi":
    from vlm_orchestrator.endpoints.batch_api import BatchApi  # The SDK takes most of a second to import.

    return BatchApi(endpoint)
