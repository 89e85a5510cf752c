"""Writing down each reply and each failed attempt, and keeping the command's totals."""

import itertools
import os
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, NamedTuple

from vlm_orchestrator.endpoints.endpoint import Endpoint
from vlm_orchestrator.endpoints.prices import BATCH_SHARE, Budget
from vlm_orchestrator.endpoints.responses import Completion, Failure
from vlm_orchestrator.engine.replay import Known, Replies
from vlm_orchestrator.hashing import digest
from vlm_orchestrator.messages import Image, Reply
from vlm_store.journal import Journal
from vlm_store.store import Store


class Order(NamedTuple):
    """Who wants a request answered, as the store records it."""

    request_key: str
    scope: str
    run_id: str
    item: str
    role: str
    stage: str
    repetition: int
    model: str
    opening: str
    request_rest: str
    guarded: bool  # sent with a reply cap that is not part of its key
    most_cost: float


class Ledger:
    def __init__(self, store: Store, journal: Journal | None, budget: Budget) -> None:
        """With no journal, as in a dry run, nothing is written."""
        self.store, self.journal, self.budget = store, journal, budget
        self.replies = Replies(store)
        self.statuses: Counter[tuple[str, str]] = Counter()  # by role and status
        self.retries: Counter[tuple[str, str]] = Counter()  # by run and stage
        self.n_tokens, self.cost, self.n_unpriced = 0, 0.0, 0
        self._id_prefix, self._numbers = os.urandom(6).hex(), itertools.count()
        self._kept_images: set[str] = set()
        self._id_of = lru_cache(maxsize=1024)(self._keep_opening)

    def append(self, table: str, **row: Any) -> None:
        if self.journal:
            self.journal.append(table, **row)

    def is_new(self, reply: Reply) -> bool:
        """Whether this command received it."""
        return reply.call_id.startswith(self._id_prefix)

    def keep(self, images: Iterable[Image]) -> None:
        for image in images:
            if image.name not in self._kept_images:
                self.store.keep_image(image.name, image.data)
                self._kept_images.add(image.name)

    def _keep_opening(self, text: str) -> str:
        self.append("openings", opening_id=(opening_id := digest(text.encode(), 16)), text=text)
        return opening_id

    def received(
        self,
        order: Order,
        endpoint: Endpoint,
        completion: Completion,
        latency_ms: float | None,
        batch_id: str | None = None,
    ) -> None:
        status = "capped" if order.guarded and completion.status == "truncated" else completion.status
        reply, usage = Reply(f"{self._id_prefix}{next(self._numbers):06x}", status, completion.text), completion.usage
        cost = endpoint.prices.cost(usage) if endpoint.prices else None
        cost = cost and cost * (BATCH_SHARE if batch_id else 1)
        self.budget.spent += order.most_cost if cost is None else cost
        self.cost, self.n_unpriced = self.cost + (cost or 0), self.n_unpriced + (cost is None)
        self.n_tokens += (usage.prompt_tokens or 0) + (usage.completion_tokens or 0)
        self.statuses[order.role, status] += 1
        self.append(
            "calls",
            **_whose(order),
            **usage._asdict(),
            call_id=reply.call_id,
            scope=order.scope,
            repetition=order.repetition,
            served_model=completion.served_model,
            system_fingerprint=completion.system_fingerprint,
            status=status,
            text=completion.text,
            cost_usd=cost,
            latency_ms=latency_ms,
            batch_id=batch_id,
            opening_id=self._id_of(order.opening) if order.opening else None,
            request_rest=order.request_rest,
            response=completion.response,
        )
        self.replies.add(order.request_key, Known(reply, completion.served_model))

    def failed(self, order: Order, failure: Failure, latency_ms: float | None) -> None:
        self.retries[order.run_id, order.stage] += 1
        row = {"kind": failure.kind, "http_status": failure.http_status, "message": str(failure)}
        self.append("attempts", **_whose(order), **row, latency_ms=latency_ms)


def _whose(order: Order) -> dict[str, str]:
    return {name: getattr(order, name) for name in ("request_key", "run_id", "item", "role", "stage", "model")}
