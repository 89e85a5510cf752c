"""Getting a reply that the store does not have: from the server now, or as an estimate in a dry run."""

import asyncio
import math
from collections import OrderedDict, defaultdict
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, Protocol

from vlm_orchestrator.core.errors import CallFailed
from vlm_orchestrator.endpoints.endpoint import Endpoint
from vlm_orchestrator.endpoints.outcomes import REMEDIES, Completion, Failure, Usage
from vlm_orchestrator.endpoints.prices import TIER_SHARES
from vlm_orchestrator.endpoints.requests import CHARACTERS_PER_TOKEN, Request
from vlm_orchestrator.engine.ledger import Ledger, PendingCall

_CACHE_WRITERS_KEPT = 4096


class Deferred(BaseException):
    """The item waits for a batch job, and is evaluated again after it. No `except Exception` may score it."""


class Sender(Protocol):
    async def obtain(self, call: PendingCall, endpoint: Endpoint, request: Request, typical: str) -> None:
        """Add one more reply for the call's key to the ledger, or raise `CallFailed` or `Deferred`."""


class _Recorder:
    def __init__(self, ledger: Ledger, call: PendingCall, endpoint: Endpoint, request: Request) -> None:
        self._ledger, self._endpoint, self._request = ledger, endpoint, request
        self._asked = self._call = call
        self._reservation: str | None = None

    def sending(self, request: Request, most_cost: float | None) -> None:
        self._call = self._asked.sent_as(self._request, request)
        if most_cost is not None:
            self._call = self._call._replace(most_cost=most_cost)
            self._reservation = self._ledger.reserve(self._call)

    def replied(self, completion: Completion, latency_ms: float) -> None:
        self._ledger.received(self._call, self._endpoint, completion, latency_ms)
        if self._reservation:
            self._ledger.release(self._call, self._reservation)

    def failed(self, failure: Failure, latency_ms: float) -> None:
        self._ledger.failed(self._call, failure, latency_ms)
        if self._reservation and failure.may_be_billed:
            self._ledger.budget.spent += self._call.most_cost
        elif self._reservation:
            self._ledger.release(self._call, self._reservation)


class _Exchange(NamedTuple):
    task: asyncio.Task[None]
    endpoint: Endpoint
    askers: list[asyncio.Future[None]]


def _tell(askers: list[asyncio.Future[None]], task: asyncio.Task[None]) -> None:
    """`asyncio.shield` would do this, and add a twentieth to a run's time."""
    error = None if task.cancelled() else task.exception()
    for asker in askers:
        if asker.done():
            continue
        if task.cancelled():
            asker.cancel()
        elif error:
            asker.set_exception(error)
        else:
            asker.set_result(None)


class LiveSender:
    """Identical requests share one exchange, which outlives its askers so that a paid reply is always kept."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._exchanges: dict[str, _Exchange] = {}
        self._cache_writers: OrderedDict[int, asyncio.Task[None]] = OrderedDict()

    async def obtain(self, call: PendingCall, endpoint: Endpoint, request: Request, typical: str) -> None:
        exchange = self._exchanges.get(call.request_key)
        if not exchange or exchange.task.done():  # One that was cancelled before it began is still listed.
            task = asyncio.create_task(self._exchange(call, endpoint, request))
            exchange = self._exchanges[call.request_key] = _Exchange(task, endpoint, [])
            task.add_done_callback(partial(_tell, exchange.askers))
        exchange.askers.append(answered := exchange.task.get_loop().create_future())
        await answered

    def stop(self) -> int:
        """Drop what has not been sent. Returns how many requests are in flight."""
        n_in_flight = 0
        for task, endpoint, _ in self._exchanges.values():
            endpoint.stop()
            if endpoint.is_answering(task):
                n_in_flight += 1
            else:
                task.cancel()
        return n_in_flight

    async def drain(self) -> None:
        if self._exchanges:
            await asyncio.wait([exchange.task for exchange in self._exchanges.values()])

    async def _exchange(self, call: PendingCall, endpoint: Endpoint, request: Request) -> None:
        try:
            self._ledger.keep(request.images)
            if request.shared_prefix:
                await self._after_cache_write(hash((endpoint, *request.shared_prefix)))
            await endpoint.send(request, _Recorder(self._ledger, call, endpoint, request))
        except Failure as failure:
            raise CallFailed(f"{call.stage}: {failure} {REMEDIES.get(failure.kind, '')}".rstrip()) from None
        finally:
            del self._exchanges[call.request_key]

    async def _after_cache_write(self, prefix: int) -> None:
        """Requests that set out together would each pay to write their shared prefix, so the first goes alone."""
        this = asyncio.current_task()
        assert this is not None
        if (writer := self._cache_writers.setdefault(prefix, this)) is not this:
            await asyncio.wait([writer])
        if len(self._cache_writers) > _CACHE_WRITERS_KEPT:
            self._cache_writers.popitem(last=False)


@dataclass
class Estimate:
    calls: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cost_usd: float | None = None


@dataclass
class Estimates:
    by_role_and_endpoint: dict[tuple[str, Endpoint], Estimate] = field(default_factory=lambda: defaultdict(Estimate))
    first_requests: dict[str, str] = field(default_factory=dict)
    """By role."""


class DrySender:
    """Sends nothing. It counts each request, and lets the benchmark go on from a reply of typical size."""

    def __init__(self, ledger: Ledger, estimates: Estimates) -> None:
        self._ledger, self._estimates = ledger, estimates

    async def obtain(self, call: PendingCall, endpoint: Endpoint, request: Request, typical: str) -> None:
        self._estimates.first_requests.setdefault(call.role, request.stored.decode())
        text = typical.replace("#", call.request_key[:6])  # Different answers make different later requests.
        usage = Usage(request.prompt_tokens, min(request.cap or len(text), math.ceil(len(text) / CHARACTERS_PER_TOKEN)))
        estimate = self._estimates.by_role_and_endpoint[call.role, endpoint]
        estimate.calls += 1
        estimate.prompt_tokens += usage.prompt_tokens or 0
        estimate.completion_tokens += usage.completion_tokens or 0
        if endpoint.prices:
            share = TIER_SHARES.get(str(request.parameters.get("service_tier")), 1)
            estimate.cost_usd = (estimate.cost_usd or 0) + share * (endpoint.prices.cost(usage) or 0)
        self._ledger.received(call, endpoint, Completion("ok", text, None, None, usage, ""))
