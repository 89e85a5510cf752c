"""A model behind an OpenAI-compatible server: sending within its limits and the budget, and retrying."""

import asyncio
import random
from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from functools import cache
from time import monotonic
from typing import TYPE_CHECKING, Any

import aiohttp

from vlm_orchestrator.core.errors import EXPECTED, UsageError
from vlm_orchestrator.core.hashing import digest
from vlm_orchestrator.core.messages import Message
from vlm_orchestrator.core.secrets import is_secret_header, masked_fields
from vlm_orchestrator.endpoints.adaptations import Adaptations, Trial
from vlm_orchestrator.endpoints.bounds import CostBounds
from vlm_orchestrator.endpoints.budget import Budget
from vlm_orchestrator.endpoints.config import EndpointConfig
from vlm_orchestrator.endpoints.discovery import Served, list_models, served_by
from vlm_orchestrator.endpoints.endpoint import BatchJobs, Decoding, Endpoint, Identity, Listener
from vlm_orchestrator.endpoints.examination import Examination
from vlm_orchestrator.endpoints.limiter import Limiter
from vlm_orchestrator.endpoints.outages import OutageWatch, Strikes
from vlm_orchestrator.endpoints.outcomes import Completion, Failure
from vlm_orchestrator.endpoints.prices import GUARD_CAP, Prices
from vlm_orchestrator.endpoints.probes import PROBE_TOKENS, Prober
from vlm_orchestrator.endpoints.requests import CACHE_FIELD, CAP_FIELDS, DETAIL_FIELD, Dialect, Request
from vlm_orchestrator.endpoints.responses import read_response
from vlm_orchestrator.endpoints.transport import Transport
from vlm_orchestrator.serving.presets import extra_body_for, preset_for

if TYPE_CHECKING:
    from tenacity import RetryCallState

_BACKOFFS_S = (0.25, 0.5, 1, 2, 4)


class ChatEndpoint(Endpoint):
    def __init__(
        self,
        session: aiohttp.ClientSession,
        config: EndpointConfig,
        served: Served,
        budget: Budget,
        limiter: Limiter,
        *,
        may_probe: bool,
    ) -> None:
        self.config, self.model, self.concurrency = config, served.model, config.concurrency
        self.prices = Prices.of(config, self.model, self_hosted=served.self_hosted)
        self.sends_no_bill = served.self_hosted and config.is_loopback
        self.takes_batch_jobs = config.is_openai
        self.thinks_aloud = "thinking" in self.model.lower()
        self._served, self._budget = served, budget
        at_openai = config.serves_as_openai(self.model)
        self.bounds = CostBounds(self.prices, cap_covers_reasoning=at_openai) if self.prices else None
        self._dialect = Dialect.of(self.model, at_openai=at_openai, self_hosted=served.self_hosted)
        self._extra_body: dict[str, Any] = extra_body_for(self.model) | masked_fields(config.extra_body)
        self._keys = {name: value for name, value in config.extra_body.items() if value != self._extra_body[name]}
        self._left_out = {name for name, value in self._extra_body.items() if value is None}
        self._standing_defaults = self._defaults_of_every_request()
        self._parameters_and_defaults = cache(self._work_out_parameters)
        self._adaptations, self._trial = Adaptations(str(self), needs_cap=self._is_capped), Trial()
        if self._is_capped:  # Only a bill shows what this server charges for.
            self._trial.call_for()
        self._transport, self._limiter = Transport(session, config), limiter
        self._outages = OutageWatch(str(self), config, self._check_server)
        self._on_wire: set[asyncio.Task[Any] | None] = set()
        self._is_stopping = False
        self._ended_by: Exception | None = None
        is_providers = at_openai or (self.prices is not None and not config.is_loopback)
        self._is_examinable = served.self_hosted or not is_providers
        self._may_probe = may_probe and self.prices is None

    def __str__(self) -> str:
        return f"{self.model} at {self.config.shown_url}"

    def identity(self, origin: str | None = None) -> Identity:
        pinned = {"revision": self.config.revision} if self.config.revision else {}
        url, weights = origin or self.config.shown_url, self._served.weights | pinned
        identity: Identity = {"url": url, "model": self.model, "weights": weights, "body": self._extra_body}
        routing = {name.lower(): text for name, text in self.config.headers.items() if not is_secret_header(name, text)}
        if routing:  # A gateway may choose the model by a header.
            identity["headers"] = digest(routing, 12)
        if self.config.is_openai and not (self._served.self_hosted or self.config.serves_as_openai(self.model)):
            identity["decoding"] = "greedy"  # Stores hold runs of such models whose replies were sampled.
        return identity

    async def examine(self) -> None:
        if self._is_examinable and not self.examination:
            prober = Prober(self._probe_request, self._send_probe) if self._may_probe else None
            config, sources = self.config, dict(self._served.sources)
            self.examination = await Examination.of(
                config.revision, sources, prober, is_on_this_machine=config.is_loopback
            )
            self.thinks_aloud = self.thinks_aloud or self.examination.thinks_aloud

    def request(self, messages: Sequence[Message], decoding: Decoding) -> Request:
        parameters, defaults = self._parameters_and_defaults(decoding)
        return Request(self.model, parameters, tuple(messages), self._dialect, defaults, self._keys)

    def redecoded(self, request: Request, decoding: Decoding) -> Request:
        return request.with_parameters(*self._parameters_and_defaults(decoding))

    def _work_out_parameters(self, decoding: Decoding) -> tuple[dict[str, Any], dict[str, Any]]:
        """And the defaults among them. Flags win over the configured extra fields, and those over our defaults."""
        extra = {name: value for name, value in self._extra_body.items() if value is not None}
        configured_caps = [extra.pop(name) for name in CAP_FIELDS if name in extra]
        users_cap = max_tokens = decoding.max_tokens or next(iter(configured_caps), None)
        temperature = extra.pop("temperature", None) if decoding.temperature is None else decoding.temperature
        wants_no_cap = not self._left_out.isdisjoint(CAP_FIELDS)
        usual_cap = None if wants_no_cap else decoding.usual_cap
        if decoding.room and not users_cap and (self._is_capped or not wants_no_cap):
            max_tokens, usual_cap = self._cap_for(decoding.room), None
        chosen = self._dialect.parameters(temperature, max_tokens, usual_cap)
        if temperature is None and "temperature" in self._left_out:
            chosen.pop("temperature", None)
        defaults = self._standing_defaults | chosen
        if temperature is not None:
            del defaults["temperature"]
        if users_cap:
            defaults[self._dialect.cap_field] = None
        return extra | chosen, defaults

    def may_get_more_room(self, decoding: Decoding) -> bool:
        """The presets do not think, and the usual caps are sized to their contexts."""
        has_users_cap = decoding.max_tokens or any(name in self._extra_body for name in CAP_FIELDS)
        return not has_users_cap and not preset_for(self.model)

    def guard_cap(self, request: Request) -> int | None:
        return GUARD_CAP if self._is_capped and not request.cap else None

    def as_sent(self, request: Request) -> Request:
        guard = self.guard_cap(request)
        return self._adaptations.applied_to(request.capped_at(guard) if guard else request)

    def adapt(self, failure: Failure, defaults: Mapping[str, Any]) -> bool:
        n_before = self._adaptations.n_made
        is_mended = self._adaptations.learn(failure, defaults)
        if self._adaptations.n_made > n_before:  # A server names one fault at a time, and each could cost a wave.
            self._trial.call_for()
        return is_mended

    def batch_jobs(self) -> BatchJobs:
        from vlm_orchestrator.endpoints.openai_batches import OpenAIBatches  # Its SDK takes most of a second to import.

        return OpenAIBatches(str(self), self.config, self._transport)

    async def send(self, request: Request, listener: Listener) -> None:
        strikes = Strikes()
        try:
            try:
                await self._attempt(request, listener, strikes)
            except Failure as failure:
                await self._retry(failure, request, listener, strikes)
        except EXPECTED as error:
            self._ended_by = error  # It takes a moment to reach the top, and nothing may be sent meanwhile.
            raise

    def note_earlier_replies(self) -> None:
        self._outages.replied()

    def stop(self) -> None:
        self._is_stopping = True
        self._outages.stop()

    def is_answering(self, sending: asyncio.Task[None]) -> bool:
        return sending in self._on_wire

    @property
    def _is_capped(self) -> bool:
        return self._budget.cap is not None and self.prices is not None

    def _defaults_of_every_request(self) -> dict[str, Any]:
        defaults = dict(extra_body_for(self.model))
        if self._dialect.explicit_cache:
            defaults[CACHE_FIELD] = "explicit"
        if self._dialect.openai:
            defaults[DETAIL_FIELD] = "high"
        return {name: value for name, value in defaults.items() if name not in self.config.extra_body}

    def _cap_for(self, room: int) -> int | None:
        """None where the server's own limit serves better."""
        if self._dialect.reasoning:
            return room if self._is_capped and room > GUARD_CAP else None
        context = int(self._served.weights.get("max_model_len", 0))
        may_overflow = 0 < context < 2 * room  # Some servers refuse a cap that does not fit beside the prompt.
        return None if may_overflow and not self._is_capped else room

    async def _retry(self, first: Failure, request: Request, listener: Listener, strikes: Strikes) -> None:
        """Set up only after a failure, since that takes a fifth of the time that sending does."""
        from tenacity import AsyncRetrying, retry_if_exception

        async for attempt in AsyncRetrying(
            retry=retry_if_exception(lambda error: isinstance(error, Failure) and error.may_pass),
            stop=lambda _: strikes.are_spent,
            wait=_backoff,
            sleep=asyncio.sleep,
            reraise=True,
        ):
            with attempt:
                if attempt.retry_state.attempt_number == 1:
                    raise first
                await self._attempt(request, listener, strikes)

    async def _attempt(self, request: Request, listener: Listener, strikes: Strikes) -> None:
        """A request that a default of ours spoilt goes again at once, and that is not held against it."""
        while not await self._take_turn(request, listener, strikes):
            pass

    async def _take_turn(self, asked: Request, listener: Listener, strikes: Strikes) -> bool:
        """Whether a reply came. If not, the request needs another turn, through no fault of its own."""
        guess, has_images = asked.prompt_tokens + (asked.cap or self.guard_cap(asked) or 0), bool(asked.images)
        reserved = await self._limiter.acquire(guess, has_images)
        is_trial = False
        try:
            if self._trial.is_due and not (is_trial := await self._trial.begin()):
                return False  # All that waited for the trial would leave at once, so each takes a new turn.
            await self._outages.until_server_is_up()
            request = self.as_sent(asked)
            async with self._holding_cost_of(request) as most_cost:
                if self._ended_by:
                    raise self._ended_by
                listener.sending(request, most_cost)
                sending, sent_at = asyncio.current_task(), monotonic()
                self._on_wire.add(sending)
                try:
                    status, headers, body = await self._transport.chat(request.body())
                    charged_at_most = self._limiter.learn(headers)
                    completion = read_response(status, headers, body, request.parameters)
                except Failure as failure:
                    listener.failed(failure, _ms_since(sent_at))
                    if not self._is_stopping and self.adapt(failure, request.defaults):
                        return False
                    self._after_failure(failure, strikes, sent_at)
                    raise
                finally:
                    self._on_wire.discard(sending)
                self._outages.replied()
                if (prompt := completion.usage.prompt_tokens) is not None:
                    # A quota charges the reply cap, where there is one, whatever the reply's length.
                    charged = prompt + (request.cap or completion.usage.completion_tokens or 0)
                    self._limiter.settle(guess, has_images, reserved, min(charged, charged_at_most))
                listener.replied(completion, _ms_since(sent_at))
                return True
        finally:
            if is_trial:
                if self._is_capped and self.bounds and not self.bounds.has_seen_a_bill:
                    self._trial.call_for()
                self._trial.end()
            self._limiter.release()

    def _holding_cost_of(self, request: Request) -> AbstractAsyncContextManager[float | None]:
        return self._budget.holding(lambda: self.most_cost(request)) if self._is_capped else nullcontext()

    def _after_failure(self, failure: Failure, strikes: Strikes, sent_at: float) -> None:
        if self._is_stopping:
            raise asyncio.CancelledError
        self._outages.failed(failure, strikes)
        if failure.may_pass and failure.asks_to_wait and not strikes.are_spent:
            self._limiter.quota.refused(sent_at, failure.retry_after, monotonic())

    async def _check_server(self) -> None:
        models = await list_models(self._transport, expected=self._served.listed)
        has_other_sources = self._served.listed and served_by(self.config, models).sources != self._served.sources
        if has_other_sources or (self.examination and await self.examination.has_changed()):
            raise UsageError(f"{self} came back with other weights. Restore them, or start a new run with `run`.")

    def _probe_request(self, messages: list[Message], extras: dict[str, Any]) -> Request:
        request = self.as_sent(self.request(messages, Decoding(0.0, PROBE_TOKENS)))
        return request.with_parameters(request.parameters | extras, request.defaults)

    async def _send_probe(self, request: Request) -> Completion:
        try:
            return read_response(*await self._transport.chat(request.body()), request.parameters)
        except Failure as failure:
            self.adapt(failure, request.defaults)
            raise


def _ms_since(moment: float) -> float:
    return (monotonic() - moment) * 1000


def _backoff(state: "RetryCallState") -> float:
    failure = state.outcome and state.outcome.exception()
    if isinstance(failure, Failure) and failure.retry_after:
        return 0  # The whole endpoint is paused instead.
    return _BACKOFFS_S[min(state.attempt_number, len(_BACKOFFS_S)) - 1] * random.uniform(0.5, 1)
