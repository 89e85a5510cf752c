"""One model on one server: sending within its limits, retrying, and waiting out its absences."""

import asyncio
import math
import random
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from time import monotonic
from typing import Any, TypeVar

import aiohttp
from tenacity import AsyncRetrying, RetryCallState, retry_if_exception

from vlm_orchestrator.endpoints.config import EndpointConfig
from vlm_orchestrator.endpoints.discovery import Served, list_models, served_by
from vlm_orchestrator.endpoints.limiter import Limiter
from vlm_orchestrator.endpoints.prices import GUARD_CAP, Budget, Prices
from vlm_orchestrator.endpoints.requests import CAP_FIELDS, Dialect, Request
from vlm_orchestrator.endpoints.responses import PASSING, REMEDIES, Completion, Failure, read_response
from vlm_orchestrator.endpoints.transport import Transport
from vlm_orchestrator.errors import IncompleteError, UsageError
from vlm_orchestrator.serving.presets import extra_body_for
from vlm_orchestrator.terminal import notice
from vlm_store.errors import StoreError

T = TypeVar("T")

MAX_ATTEMPTS = 8
# When this many different requests fail with no reply in between, the fault is the server's and not theirs.
_WIDESPREAD = 32
_SUSPICIOUS = 4  # The same, for a likely wrong key, model or parameter on an endpoint that has never replied.
_GATEWAY_ERRORS = (502, 504)


@dataclass(eq=False)
class Exchange:
    """One request on its way, over all its attempts."""

    request: Request
    on_failure: Callable[[Failure, float], None]
    strikes: float = 0
    task: asyncio.Task[Any] | None = field(default_factory=asyncio.current_task)


class Endpoint:
    def __init__(self, session: aiohttp.ClientSession, config: EndpointConfig, served: Served, budget: Budget) -> None:
        self.config, self.served, self.model, self.budget = config, served, served.model, budget
        self.dialect = Dialect.of(self.model, at_openai=config.is_openai, self_hosted=served.self_hosted)
        self.prices = Prices.of(config, self.model, self_hosted=served.self_hosted)
        self.extra_body: dict[str, Any] = extra_body_for(self.model) | config.extra_body
        self.transport = Transport(session, config)
        self.limiter = Limiter(config.concurrency, config.rpm, config.tpm)
        self.on_wire: set[asyncio.Task[Any] | None] = set()
        self.stopping = self.has_replied = False
        self._ended_by: Exception | None = None
        self._recovery: asyncio.Task[None] | None = None
        self._failing: set[Exchange] = set()
        self._troubled_since: float | None = None
        self._gave_up_on_some, self._said_at = False, -math.inf
        self._largest_prompt = 0

    def __str__(self) -> str:
        return f"{self.model} at {self.config.base_url}"

    def identity(self, origin: str | None = None) -> dict[str, Any]:
        """All that decides a reply on the server's side. `origin` is the address from before the server moved."""
        pinned = {"revision": self.config.revision} if self.config.revision else {}
        weights = self.served.weights | pinned
        return {"url": origin or self.config.base_url, "model": self.model, "weights": weights, "body": self.extra_body}

    def parameters(self, temperature: float | None, max_tokens: int | None, usual_cap: int | None) -> dict[str, Any]:
        """Flags win over the configured extra fields, and those over our defaults."""
        extra = dict(self.extra_body)
        caps = [extra.pop(name) for name in CAP_FIELDS if name in extra]
        temperature = extra.pop("temperature", None) if temperature is None else temperature
        return extra | self.dialect.parameters(temperature, max_tokens or next(iter(caps), None), usual_cap)

    def guard_cap(self, request: Request) -> int | None:
        return GUARD_CAP if self.budget.cap is not None and self.prices and not request.cap else None

    def most_cost(self, request: Request) -> float:
        return self.prices.most(request, self._largest_prompt) if self.prices else 0

    async def send(self, exchange: Exchange, on_reply: Callable[[Completion, float], T]) -> T:
        """Raises `Failure` if this request cannot be answered, and an error that ends the run if none can."""
        try:
            try:
                return await self._attempt(exchange, on_reply)
            except Failure as failure:
                return await self._retry(failure, exchange, on_reply)
        except (UsageError, IncompleteError, StoreError) as error:
            self._ended_by = error  # It takes a moment to reach the top, and nothing may be sent meanwhile.
            raise

    def stop(self) -> None:
        self.stopping = True
        if self._recovery:
            self._recovery.cancel()

    async def _retry(self, first: Failure, exchange: Exchange, on_reply: Callable[[Completion, float], T]) -> T:
        """Set up only after a failure, since that takes a fifth of the time that sending does."""
        async for attempt in AsyncRetrying(
            retry=retry_if_exception(lambda error: isinstance(error, Failure) and error.kind in PASSING),
            stop=lambda _: exchange.strikes >= MAX_ATTEMPTS,
            wait=_backoff,
            sleep=asyncio.sleep,
            reraise=True,
        ):
            with attempt:
                if attempt.retry_state.attempt_number == 1:
                    raise first
                reply = await self._attempt(exchange, on_reply)
        return reply

    async def _attempt(self, exchange: Exchange, on_reply: Callable[[Completion, float], T]) -> T:
        request = exchange.request
        guard = self.guard_cap(request)
        guess = request.prompt_tokens + (request.cap or guard or 0)
        reserved = await self.limiter.acquire(guess, bool(request.images))
        try:
            async with AsyncExitStack() as stack:
                if self._recovery:
                    await asyncio.shield(self._recovery)
                if self.budget.cap is not None and self.prices:
                    await stack.enter_async_context(self.budget.holding(self.most_cost(request)))
                if self._ended_by:
                    raise self._ended_by
                self.on_wire.add(exchange.task)
                sent_at = monotonic()
                try:
                    status, headers, body = await self.transport.chat(request.body(guard))
                    charged_at_most = self.limiter.learn(headers)
                    completion = read_response(status, headers, body, request.parameters)
                except Failure as failure:
                    exchange.on_failure(failure, (monotonic() - sent_at) * 1000)
                    self._note(failure, exchange, sent_at)
                    raise
                finally:
                    self.on_wire.discard(exchange.task)
                self.has_replied, self._troubled_since, self._gave_up_on_some = True, None, False
                self._failing.clear()
                if (prompt := completion.usage.prompt_tokens) is not None:
                    # A quota charges the reply cap, where there is one, whatever the reply's length.
                    charged = min(
                        charged_at_most, prompt + (request.cap or guard or completion.usage.completion_tokens or 0)
                    )
                    self.limiter.settle(guess, bool(request.images), reserved, charged)
                    self._largest_prompt = max(self._largest_prompt, prompt)
                return on_reply(completion, (monotonic() - sent_at) * 1000)
        finally:
            self.limiter.release()

    def _note(self, failure: Failure, exchange: Exchange, sent_at: float) -> None:
        """Decide whose fault a failure is: the request's, or the server's."""
        if self.stopping:
            raise asyncio.CancelledError
        if exchange.strikes >= MAX_ATTEMPTS:
            return
        others_got_through = exchange not in self._failing
        self._failing.add(exchange)
        widespread = len(self._failing) >= _WIDESPREAD
        if failure.kind in REMEDIES:
            enough = _WIDESPREAD if self.has_replied else min(_SUSPICIOUS, self.config.concurrency)
            if failure.ends_run or len(self._failing) >= enough:
                raise UsageError(f"{self} refused a request ({failure}). {REMEDIES[failure.kind]}")
        if failure.kind not in PASSING:
            if widespread and not self.has_replied:
                raise UsageError(f"{self} rejects every request ({failure}). Check that it takes such requests.")
            return
        away = widespread or failure.kind == "unreachable" or failure.http_status == 503
        if away and failure.kind not in ("unreachable", "rate_limited") and self._give_up_on_some(failure):
            return
        if failure.kind == "rate_limited" or failure.retry_after:
            self._check_patience(failure, failure.retry_after or 0)
            self.limiter.quota.refused(sent_at, failure.retry_after, monotonic())
        if failure.kind == "rate_limited":
            exchange.strikes += 0.25 * others_got_through
            return
        exchange.strikes += others_got_through or not away
        if away:
            self._check_patience(failure, 0)
        if (away or not others_got_through or failure.http_status in _GATEWAY_ERRORS) and not self._recovery:
            self._recovery = asyncio.create_task(self._recover(pause=widespread))
            self._recovery.add_done_callback(lambda task: task.cancelled() or task.exception())

    def _give_up_on_some(self, failure: Failure) -> bool:
        """The server is up and the patience is spent. Perhaps these requests are at fault, so others get one turn."""
        waited = self._waited()
        if self._gave_up_on_some or not waited or waited + (failure.retry_after or 0) <= self.config.patience:
            return False
        while self._failing:
            self._failing.pop().strikes = MAX_ATTEMPTS
        self._gave_up_on_some = True
        return True

    async def _recover(self, *, pause: bool) -> None:
        """Holds every request back until the server answers again, with the same weights."""
        while True:
            await asyncio.sleep(pause * min(5, 0.5 + self._waited() / 10))
            try:
                models = await list_models(self.transport, expected=self.served.listed)
                break
            except Failure as failure:
                self._check_patience(failure, 0)
                pause = True
        if self.served.listed and served_by(self.config, models) != self.served:
            raise UsageError(f"{self} came back with other weights. Restore them, or start a new run with `run`.")
        self._recovery = None

    def _waited(self) -> float:
        return monotonic() - self._troubled_since if self._troubled_since else 0

    def _check_patience(self, failure: Failure, further_wait: float) -> None:
        self._troubled_since = self._troubled_since or monotonic()
        waited = self._waited()
        if waited + further_wait > self.config.patience:
            asked = f" and asks for {further_wait:.0f} s more" if further_wait else ""
            raise IncompleteError(
                f"{self} has given no reply for {waited:.0f} s{asked} ({failure}). --patience sets how long to wait."
            )
        if waited + further_wait > 1.2 and monotonic() - self._said_at > 15:
            self._said_at = monotonic()
            notice(f"Waiting for {self} ({failure}); giving up in {self.config.patience - waited:.0f} s.")


def _backoff(state: RetryCallState) -> float:
    failure = state.outcome and state.outcome.exception()
    if isinstance(failure, Failure) and (failure.kind == "rate_limited" or failure.retry_after):
        return 0  # The whole endpoint is paused instead.
    return float(min(4, 0.25 * 2 ** min(state.attempt_number - 1, 4)) * random.uniform(0.5, 1))
