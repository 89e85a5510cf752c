"""Getting a reply that the store does not have: from the server now, or as an estimate in a dry run."""

import asyncio
import math
from collections import OrderedDict, defaultdict
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from vlm_orchestrator.endpoints.endpoint import Endpoint, Exchange
from vlm_orchestrator.endpoints.requests import Request
from vlm_orchestrator.endpoints.responses import REMEDIES, Completion, Failure, Usage
from vlm_orchestrator.engine.ledger import Ledger, Order
from vlm_orchestrator.messages import CallFailed


class Sender(Protocol):
    async def obtain(self, order: Order, endpoint: Endpoint, request: Request, typical: str) -> None:
        """Add one more reply for the order's key to the ledger, or raise `CallFailed`."""


class LiveSender:
    """Identical requests share one exchange, which outlives its askers so that a paid reply is always kept."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._exchanges: dict[str, tuple[asyncio.Task[None], Endpoint]] = {}
        self._cache_writers: OrderedDict[int, asyncio.Task[None]] = OrderedDict()

    async def obtain(self, order: Order, endpoint: Endpoint, request: Request, typical: str) -> None:
        if (key := order.request_key) not in self._exchanges:
            task = asyncio.create_task(self._exchange(order, endpoint, request))
            self._exchanges[key] = task, endpoint
            task.add_done_callback(lambda task: task.cancelled() or task.exception())
        await asyncio.shield(self._exchanges[key][0])

    def stop(self) -> int:
        """Drop what has not been sent. Returns how many requests are in flight."""
        for task, endpoint in self._exchanges.values():
            endpoint.stop()
            if task not in endpoint.on_wire:
                task.cancel()
        return sum(task in endpoint.on_wire for task, endpoint in self._exchanges.values())

    async def drain(self) -> None:
        if self._exchanges:
            await asyncio.wait([task for task, _ in self._exchanges.values()])

    async def _exchange(self, order: Order, endpoint: Endpoint, request: Request) -> None:
        try:
            self._ledger.keep(request.images)
            if request.shared_prefix:
                await self._after_cache_write(hash((endpoint, *request.shared_prefix)))
            exchange = Exchange(request, partial(self._ledger.failed, order))
            await endpoint.send(exchange, partial(self._ledger.received, order, endpoint))
        except Failure as failure:
            raise CallFailed(f"{order.stage}: {failure} {REMEDIES.get(failure.kind, '')}".rstrip()) from None
        finally:
            del self._exchanges[order.request_key]

    async def _after_cache_write(self, prefix: int) -> None:
        """Requests that set out together would each pay to write their shared prefix, so the first goes alone."""
        this = asyncio.current_task()
        assert this is not None
        if (writer := self._cache_writers.setdefault(prefix, this)) is not this:
            await asyncio.wait([writer])
        if len(self._cache_writers) > 4096:
            self._cache_writers.popitem(last=False)


@dataclass
class Estimate:
    calls: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cost_usd: float | None = None


class DrySender:
    """Sends nothing. It counts each request, and lets the benchmark go on from a reply of typical size."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self.estimates: dict[tuple[str, Endpoint], Estimate] = defaultdict(Estimate)
        self.sample: str | None = None

    async def obtain(self, order: Order, endpoint: Endpoint, request: Request, typical: str) -> None:
        self.sample = self.sample or request.stored.decode()
        text = typical.replace("#", order.request_key[:6])  # Different answers make different later requests.
        usage = Usage(request.prompt_tokens, min(request.cap or len(text), math.ceil(len(text) / 4)))
        estimate = self.estimates[order.role, endpoint]
        estimate.calls += 1
        estimate.prompt_tokens += usage.prompt_tokens or 0
        estimate.completion_tokens += usage.completion_tokens or 0
        if endpoint.prices:
            estimate.cost_usd = (estimate.cost_usd or 0) + (endpoint.prices.cost(usage) or 0)
        self._ledger.received(order, endpoint, Completion("ok", text, None, None, usage, ""), None)
