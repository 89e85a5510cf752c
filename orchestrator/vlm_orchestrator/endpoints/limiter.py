"""One endpoint's limits: requests in flight, and requests and tokens a minute."""

import asyncio
import math
from collections.abc import Mapping
from time import monotonic

from vlm_orchestrator.endpoints.quota import HEADROOM, UnstatedQuota
from vlm_orchestrator.endpoints.responses import number

_SLACK_S = 0.015  # Makes up for timers that fire late.
_SHORTEST_WAIT_S = 0.001
_WARM_UP_S = 0.2
_REPLIES_PER_RAISE = 4  # While it warms up, this many let one more request be in flight.
_GUESSES_REMEMBERED = 64
_REQUEST_LIMIT = "x-ratelimit-limit-requests"
_TOKEN_LIMIT, _PROJECT_LIMIT = "x-ratelimit-limit-tokens", "x-ratelimit-limit-project-tokens"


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


class Limiter:
    def __init__(self, concurrency: int, rpm: float | None, tpm: float | None) -> None:
        self.requests, self.tokens, self.quota = Pace(rpm), Pace(tpm), UnstatedQuota(concurrency)
        self._learnt = Pace(None)
        self._slots, self._turn = asyncio.Semaphore(concurrency), asyncio.Lock()
        self._released = asyncio.Event()
        self._first_sent = math.inf
        self._guess_errors = {False: (0.0, 0), True: (0.0, 0)}  # their mean and count, by whether there are images
        self.in_flight = self._n_released = self._n_waiting = 0

    async def acquire(self, guess: float, has_images: bool = False) -> float:
        """Returns the tokens reserved: the guess, plus the mean error of such guesses by the time its turn came."""
        await self._slots.acquire()
        if self._n_waiting or self._delay(monotonic()) > 0:
            await self._wait_for_turn()
        now = monotonic()
        self.requests.spend(1, now)
        self._learnt.spend(1, now)
        self.tokens.spend(reserved := max(1, guess + self._guess_errors[has_images][0]), now)
        self.quota.sent(now)
        self._first_sent = min(self._first_sent, now)
        self.in_flight += 1
        return reserved

    def settle(self, guess: float, has_images: bool, reserved: float, charged: float) -> None:
        self.tokens.correct(charged - reserved)
        mean, n = self._guess_errors[has_images]
        self._guess_errors[has_images] = mean + (charged - guess - mean) / min(n + 1, _GUESSES_REMEMBERED), n + 1

    def release(self) -> None:
        self.in_flight -= 1
        self._n_released += 1
        self._slots.release()
        self._released.set()

    def learn(self, headers: Mapping[str, str]) -> float:
        """Take the limits that a response states. Returns the most tokens that its request can have been charged."""
        if _REQUEST_LIMIT not in headers and _TOKEN_LIMIT not in headers and _PROJECT_LIMIT not in headers:
            return math.inf
        self.requests.learn(number(headers.get(_REQUEST_LIMIT)))
        limit = number(headers.get(_TOKEN_LIMIT))
        project = number(headers.get(_PROJECT_LIMIT))
        self.tokens.learn(min(filter(None, (limit, project)), default=None))
        remaining = number(headers.get("x-ratelimit-remaining-tokens"))
        return limit - remaining if limit and remaining is not None and remaining < limit else math.inf

    async def _wait_for_turn(self) -> None:
        self._n_waiting += 1
        try:
            async with self._turn:
                while (delay := self._delay(monotonic())) > 0:
                    self._released.clear()  # A reply may end the warm-up or change the limits.
                    timer = asyncio.get_running_loop().call_later(max(delay, _SHORTEST_WAIT_S), self._released.set)
                    await self._released.wait()
                    timer.cancel()
        except BaseException:
            self._slots.release()
            raise
        finally:
            self._n_waiting -= 1

    def _delay(self, now: float) -> float:
        self._learnt.per_minute = self.quota.per_minute(now)
        if now < self.quota.paused_until:
            return self.quota.paused_until - now
        # A quick server states its limits, or a fault in the request, before a whole wave has gone out.
        if now < self._first_sent + _WARM_UP_S and self.in_flight > self._n_released // _REPLIES_PER_RAISE:
            return self._first_sent + _WARM_UP_S - now
        return max(self.requests.delay(now), self.tokens.delay(now), self._learnt.delay(now))
