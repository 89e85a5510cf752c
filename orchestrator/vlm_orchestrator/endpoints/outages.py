"""Telling a request's own failures from the server's, and holding all requests back while the server is away."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from time import monotonic

from vlm_orchestrator.core.errors import IncompleteError, UsageError
from vlm_orchestrator.core.terminal import notice
from vlm_orchestrator.endpoints.config import EndpointConfig
from vlm_orchestrator.endpoints.outcomes import REMEDIES, Failure

MAX_STRIKES = 8
# When this many different requests fail with no reply in between, the fault is the server's and not theirs.
_WIDESPREAD = 32
_SUSPICIOUS = 4  # The same, for a likely wrong key, model or parameter on an endpoint that has never replied.
_STRIKE_FOR_RATE_LIMIT = 0.25
_STRIKES_FOR_TIMEOUT = 4  # Each takes ten minutes by default, so a request gets one more try.
_GATEWAY_ERRORS = (502, 504)
_SILENT_WAIT_S, _NOTICE_EVERY_S = 1.2, 15
_SHORTEST_PAUSE_S, _LONGEST_PAUSE_S = 0.5, 5


@dataclass(eq=False)
class Strikes:
    """The failures that are held against one request. Those of an outage are not."""

    count: float = 0

    @property
    def are_spent(self) -> bool:
        return self.count >= MAX_STRIKES


class OutageWatch:
    def __init__(self, name: str, config: EndpointConfig, check_server: Callable[[], Awaitable[None]]) -> None:
        """`check_server` raises `Failure` while the server is away."""
        self._name, self._config, self._check_server = name, config, check_server
        self._has_replied = False
        self._failing: set[Strikes] = set()  # the requests that have failed since the last reply
        self._troubled_since: float | None = None
        self._gave_up_on_some = False
        self._recovery: asyncio.Task[None] | None = None
        self._said_at = -math.inf

    async def until_server_is_up(self) -> None:
        if self._recovery:
            await asyncio.shield(self._recovery)

    def replied(self) -> None:
        self._has_replied = True
        self._failing.clear()
        self._troubled_since = None
        self._gave_up_on_some = False

    def failed(self, failure: Failure, strikes: Strikes) -> None:
        """Counts it against the request or against the server. Raises what ends the run."""
        if strikes.are_spent:
            return
        others_got_through = strikes not in self._failing
        self._failing.add(strikes)
        if not failure.may_pass:
            self._stop_if_all_are_refused(failure)
        elif failure.kind == "rate_limited":
            self._check_patience(failure, failure.retry_after or 0)
            if others_got_through:
                strikes.count += _STRIKE_FOR_RATE_LIMIT
        else:
            self._wait_or_strike(failure, strikes, others_got_through)

    def stop(self) -> None:
        if self._recovery:
            self._recovery.cancel()

    @property
    def _is_widespread(self) -> bool:
        return len(self._failing) >= _WIDESPREAD

    def _stop_if_all_are_refused(self, failure: Failure) -> None:
        if failure.kind in REMEDIES:
            enough = _WIDESPREAD if self._has_replied else min(_SUSPICIOUS, self._config.concurrency)
            if failure.ends_run or len(self._failing) >= enough:
                raise UsageError(f"{self._name} refused a request ({failure}). {REMEDIES[failure.kind]}")
        if self._is_widespread and not self._has_replied:
            raise UsageError(f"{self._name} rejects every request ({failure}). Check that it takes such requests.")

    def _wait_or_strike(self, failure: Failure, strikes: Strikes, others_got_through: bool) -> None:
        is_unreachable = failure.kind == "unreachable"
        is_away = is_unreachable or self._is_widespread or failure.http_status == 503
        if is_away and not is_unreachable and self._give_up_on_some(failure):
            return
        if is_away or failure.retry_after:
            self._check_patience(failure, failure.retry_after or 0)
        if others_got_through or not is_away:
            strikes.count += _STRIKES_FOR_TIMEOUT if failure.kind == "timeout" else 1
        was_cut_off = failure.kind == "connection" or failure.http_status in _GATEWAY_ERRORS
        may_have_restarted = is_away or was_cut_off or not others_got_through
        if may_have_restarted and not self._recovery:
            self._recovery = asyncio.create_task(self._recover(pause_first=self._is_widespread))
            self._recovery.add_done_callback(lambda task: task.cancelled() or task.exception())

    def _give_up_on_some(self, failure: Failure) -> bool:
        """The server is up and the patience is spent. Perhaps these requests are at fault, so others get one turn."""
        waited = self._waited()
        if self._gave_up_on_some or not waited or waited + (failure.retry_after or 0) <= self._config.patience:
            return False
        while self._failing:
            self._failing.pop().count = MAX_STRIKES
        self._gave_up_on_some = True
        return True

    async def _recover(self, *, pause_first: bool) -> None:
        if pause_first:
            await self._pause()
        while True:
            try:
                await self._check_server()
                break
            except Failure as failure:
                self._check_patience(failure, 0)
            await self._pause()
        self._recovery = None

    async def _pause(self) -> None:
        """It grows by a tenth of the wait so far."""
        await asyncio.sleep(min(_LONGEST_PAUSE_S, _SHORTEST_PAUSE_S + self._waited() / 10))

    def _waited(self) -> float:
        return monotonic() - self._troubled_since if self._troubled_since else 0

    def _check_patience(self, failure: Failure, further_wait: float) -> None:
        self._troubled_since = self._troubled_since or monotonic()
        waited, patience = self._waited(), self._config.patience
        if waited + further_wait > patience:
            asked = f" and asks for {further_wait:.0f} s more" if further_wait else ""
            raise IncompleteError(
                f"{self._name} has given no reply for {waited:.0f} s{asked} ({failure}). "
                "--patience sets how long to wait."
            )
        if waited + further_wait > _SILENT_WAIT_S and monotonic() - self._said_at > _NOTICE_EVERY_S:
            self._said_at = monotonic()
            notice(f"Waiting for {self._name} ({failure}); giving up in {patience - waited:.0f} s.")
