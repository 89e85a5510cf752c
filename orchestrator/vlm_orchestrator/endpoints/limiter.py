"""One endpoint's limits: requests in flight, and requests and tokens a minute."""

import asyncio
import math
from collections.abc import Mapping
from time import monotonic

from vlm_orchestrator.endpoints.responses import number

HEADROOM = 0.96  # Requests bunch up on the way, and refused ones count against a quota too.
_SLACK_S = 0.015  # Makes up for timers that fire late.
_WARM_UP_S = 0.2


class Pace:
    """Spaces spending evenly, because a minute's quota may be enforced second by second."""

    def __init__(self, per_minute: float | None) -> None:
        self._given = self.per_minute = per_minute or math.inf
        self._owed, self._since = 0.0, monotonic()

    def learn(self, per_minute: float | None) -> None:
        if per_minute:
            self.per_minute = min(self._given, per_minute)

    def delay(self, now: float) -> float:
        return self._since + self._owed * 60 / (self.per_minute * HEADROOM) - now

    def spend(self, amount: float, now: float) -> None:
        self._since, self._owed = now + max(self.delay(now), -_SLACK_S), amount

    def correct(self, amount: float) -> None:
        self._owed += amount


class UnstatedQuota:
    """Works out from refusals a rate that neither flags nor headers gave, and now and then tries a higher one."""

    def __init__(self) -> None:
        self.began = self.refused_at = self.paused_until = 0.0
        self._rate, self._pause, self._accepted, self._early_refusals = math.inf, 0.0, 0, 0
        self._pausing = False

    def per_minute(self, now: float) -> float:
        if self._pausing and self._accepted > 0:
            self._measure()
        elif self._pausing:  # Nothing got through, so the pause was too short, and tells nothing of the rate.
            self._pausing = False
        progress = min(self._accepted / 800, (now - self.began) / (80 * max(self._pause, 0.1)))
        return 60 * self._rate * (1 + max(0, progress) ** 2) / HEADROOM

    def sent(self, now: float) -> None:
        self.began = self.began or now
        self._accepted += 1

    def refused(self, sent_at: float, retry_after: float | None, now: float) -> None:
        if sent_at >= self.began:
            self._accepted -= 1
        if sent_at > self.refused_at and not self._pausing:  # Requests that were on their way are the same refusal.
            guess = 1 if self._accepted > 0 else min(2 * max(self._pause, 0.5), 8)
            self._pausing, self.refused_at = True, now
            self._pause = guess if retry_after is None else retry_after
        self.paused_until = max(self.paused_until, now + (self._pause if retry_after is None else retry_after))

    def _measure(self) -> None:
        """A short burst used up what the pause has to refill. A long stretch ran only a little too fast."""
        stretch, pause = max(self.refused_at - self.began, 1e-3), self.paused_until - self.refused_at
        rate = self._accepted / (stretch + pause) if stretch < 3 * pause else self._accepted / stretch * 0.97
        self._early_refusals = self._early_refusals + 1 if self._accepted < 40 and rate < 0.9 * self._rate else 0
        # Refusals that keep coming however much we slow down are no quota.
        self._rate = math.inf if self._early_refusals >= 4 else rate
        self._pausing, self._accepted, self.began = False, 0, self.paused_until


class Limiter:
    def __init__(self, concurrency: int, rpm: float | None, tpm: float | None) -> None:
        self.requests, self.tokens, self.quota = Pace(rpm), Pace(tpm), UnstatedQuota()
        self._learnt = Pace(None)
        self._slots, self._turn = asyncio.Semaphore(concurrency), asyncio.Lock()
        self._released = asyncio.Event()
        self._first_sent = math.inf
        self.in_flight = self._n_released = 0

    async def acquire(self, tokens: float) -> None:
        await self._slots.acquire()
        try:
            async with self._turn:
                while (delay := self._delay(now := monotonic())) > 0:
                    self._released.clear()  # A reply may end the warm-up or change the limits.
                    timer = asyncio.get_running_loop().call_later(max(delay, 0.001), self._released.set)
                    await self._released.wait()
                    timer.cancel()
        except BaseException:
            self._slots.release()
            raise
        self.requests.spend(1, now)
        self._learnt.spend(1, now)
        self.tokens.spend(tokens, now)
        self.quota.sent(now)
        self._first_sent = min(self._first_sent, now)
        self.in_flight += 1

    def release(self) -> None:
        self.in_flight -= 1
        self._n_released += 1
        self._slots.release()
        self._released.set()

    def learn(self, headers: Mapping[str, str]) -> float:
        """Take the limits that a response states. Returns the most tokens that its request can have been charged."""
        self.requests.learn(number(headers.get("x-ratelimit-limit-requests")))
        limit = number(headers.get("x-ratelimit-limit-tokens"))
        project = number(headers.get("x-ratelimit-limit-project-tokens"))
        self.tokens.learn(min(filter(None, (limit, project)), default=None))
        remaining = number(headers.get("x-ratelimit-remaining-tokens"))
        return limit - remaining if limit and remaining is not None and remaining < limit else math.inf

    def _delay(self, now: float) -> float:
        if now < self.quota.paused_until:
            return self.quota.paused_until - now
        # A quick server states its limits, or a fault in the request, before a whole wave has gone out.
        if now < self._first_sent + _WARM_UP_S and self.in_flight > self._n_released // 4:
            return self._first_sent + _WARM_UP_S - now
        self._learnt.per_minute = self.quota.per_minute(now)
        return max(self.requests.delay(now), self.tokens.delay(now), self._learnt.delay(now))
