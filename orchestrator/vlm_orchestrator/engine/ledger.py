"""Writing down each reply and each failed attempt, and keeping the command's totals."""

import itertools
import os
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

from vlm_orchestrator.core.hashing import digest
from vlm_orchestrator.core.messages import Image, Reply
from vlm_orchestrator.endpoints.budget import Budget
from vlm_orchestrator.endpoints.endpoint import Endpoint
from vlm_orchestrator.endpoints.outcomes import Completion, Failure
from vlm_orchestrator.endpoints.prices import BATCH_SHARE, GUARD_CAP, TIER_SHARES
from vlm_orchestrator.endpoints.probes import ProbeCall
from vlm_orchestrator.endpoints.requests import Request, count_images
from vlm_orchestrator.engine.replay import Replies, StoredReply
from vlm_store.journal import Journal, NoJournal
from vlm_store.store import Store


class PendingCall(NamedTuple):
    """What the store needs to know of a request when its reply comes.

    Open batch jobs keep these as JSON arrays, so a new field goes last and has a default.
    """

    request_key: str
    endpoint_key: str
    run_id: str
    item: str
    role: str
    stage: str
    repetition: int
    model: str
    shared_start: str
    request_rest: str
    has_guard_cap: bool
    most_cost: float
    has_all_room: bool | None = None
    defaults: Mapping[str, Any] | None = None
    changes: Mapping[str, str] | None = None

    def sent_as(self, asked: Request, sent: Request) -> "PendingCall":
        if sent is asked:
            return self
        shared_start, rest = sent.shared_start_and_rest()
        is_servers_limit = bool(sent.changes) and (sent.cap is None or sent.cap < (asked.cap or GUARD_CAP))
        return self._replace(
            shared_start=shared_start,
            request_rest=rest,
            has_all_room=self.has_all_room or is_servers_limit,
            changes=sent.changes,
        )


@dataclass
class Totals:
    statuses: Counter[tuple[str, str]] = field(default_factory=Counter)
    """Replies by role and status."""
    retries: Counter[tuple[str, str]] = field(default_factory=Counter)
    """Failed attempts by run and stage."""
    n_tokens: int = 0
    cost: float = 0
    n_unpriced: int = 0


class Ledger:
    def __init__(self, store: Store, journal: Journal | NoJournal, budget: Budget, totals: Totals) -> None:
        self.store, self.journal, self.budget, self._totals = store, journal, budget, totals
        self.replies = Replies(store)
        self.id_prefix, self._numbers = os.urandom(6).hex(), itertools.count()
        self.endpoint_keys_heard: set[str] = set()
        self._kept_images: set[str] = set()
        self._noted: set[tuple[str, str, str]] = set()
        self._id_of_shared_start = lru_cache(maxsize=1024)(self._keep_shared_start)

    def is_new(self, reply: Reply) -> bool:
        """Whether this command received it."""
        return reply.call_id.startswith(self.id_prefix)

    def keep(self, images: Iterable[Image]) -> None:
        for image in images:
            if image.name not in self._kept_images:
                self.store.keep_image(image.name, image.data)
                self._kept_images.add(image.name)

    def reserve(self, call: PendingCall) -> str:
        """Puts a request on record before it leaves, so that it counts against the cap even if we are killed."""
        reservation_id = self._new_id()
        self.journal.append("reservations", reservation_id=reservation_id, run_id=call.run_id, most_usd=call.most_cost)
        return reservation_id

    def release(self, call: PendingCall, reservation_id: str) -> None:
        self.journal.append("reservations", reservation_id=reservation_id, run_id=call.run_id, most_usd=0)

    def received(
        self,
        call: PendingCall,
        endpoint: Endpoint,
        completion: Completion,
        latency_ms: float | None = None,
        batch_id: str | None = None,
    ) -> None:
        if completion.is_past_help:
            call = call._replace(has_all_room=True)
        is_capped = completion.status == "truncated" and call.has_guard_cap and not call.has_all_room
        status = "capped" if is_capped else completion.status
        reply = Reply(self._new_id(), status, completion.text)
        usage = completion.usage
        cost = _cost_of(completion, endpoint, is_batched=bool(batch_id))
        if self.budget.cap is not None and endpoint.bounds:
            endpoint.bounds.learn(usage, cost, count_images(call.request_rest))
        if call.changes:
            self._note_changes(call, call.changes)
        if cost is None:
            self.budget.spent += call.most_cost
            self._totals.n_unpriced += 1
        else:
            self.budget.spent += cost
            self._totals.cost += cost
        self._totals.n_tokens += (usage.prompt_tokens or 0) + (usage.completion_tokens or 0)
        self._totals.statuses[call.role, status] += 1
        self.endpoint_keys_heard.add(call.endpoint_key)
        self.journal.append(
            "calls",
            call_id=reply.call_id,
            request_key=call.request_key,
            scope=call.endpoint_key,
            run_id=call.run_id,
            item=call.item,
            role=call.role,
            stage=call.stage,
            repetition=call.repetition,
            model=call.model,
            served_model=completion.served_model,
            system_fingerprint=completion.system_fingerprint,
            status=status,
            text=completion.text,
            prompt_tokens=usage.prompt_tokens,
            completion_tokens=usage.completion_tokens,
            cached_tokens=usage.cached_tokens,
            cache_write_tokens=usage.cache_write_tokens,
            reasoning_tokens=usage.reasoning_tokens,
            cost_usd=cost,
            latency_ms=latency_ms,
            batch_id=batch_id,
            opening_id=self._id_of_shared_start(call.shared_start) if call.shared_start else None,
            request_rest=call.request_rest,
            response=completion.response,
            had_all_room=call.has_all_room,
        )
        stored = StoredReply(reply, completion.served_model, call.has_all_room, usage.completion_tokens)
        self.replies.add(call.request_key, stored)

    def probed(self, run_id: str, role: str, call: ProbeCall) -> None:
        """With no `scope`, since a probe is never replayed."""
        request, completion, latency_ms = call
        self.keep(request.images)
        self.journal.queue(
            "calls",
            **completion.usage._asdict(),
            call_id=self._new_id(),
            request_key=digest(request.stored),
            run_id=run_id,
            role=role,
            stage="probe",
            repetition=0,
            model=request.model,
            served_model=completion.served_model,
            system_fingerprint=completion.system_fingerprint,
            status=completion.status,
            text=completion.text,
            latency_ms=latency_ms,
            request_rest=request.stored.decode(),
            response=completion.response,
        )

    def failed(self, call: PendingCall, failure: Failure, latency_ms: float | None = None) -> None:
        self._totals.retries[call.run_id, call.stage] += 1
        row = {"kind": failure.kind, "http_status": failure.http_status, "message": str(failure)}
        asker = {name: getattr(call, name) for name in ("request_key", "run_id", "item", "role", "stage", "model")}
        self.journal.append("attempts", **asker, **row, latency_ms=latency_ms)

    def _new_id(self) -> str:
        return f"{self.id_prefix}{next(self._numbers):06x}"

    def _note_changes(self, call: PendingCall, changes: Mapping[str, str]) -> None:
        for what, value in changes.items():
            name = f"{call.role}'s {what}"
            if (call.run_id, name, value) not in self._noted:
                self._noted.add((call.run_id, name, value))
                self.journal.queue("run_notes", run_id=call.run_id, name=name, value=value)

    def _keep_shared_start(self, text: str) -> str:
        text_id = digest(text.encode(), 16)
        self.journal.append("openings", opening_id=text_id, text=text)
        return text_id


def _cost_of(completion: Completion, endpoint: Endpoint, *, is_batched: bool) -> float | None:
    if completion.billed_usd is not None:
        return completion.billed_usd
    listed = endpoint.prices.cost(completion.usage) if endpoint.prices else None
    if listed is None:
        return None
    return listed * (BATCH_SHARE if is_batched else TIER_SHARES.get(completion.service_tier or "", 1))
