"""Working out from refusals a rate that neither flags nor headers gave, while always trying a little higher.

Sending goes in stretches, each ended by a refusal and its pause. Refusals that name no wait count only once they are
common: a quota refuses all that is over it, while a busy server refuses a few however slowly we send. The numbers were
chosen in the simulations of tests/test_wire.py.
"""

import math
from collections import deque
from typing import NamedTuple

HEADROOM = 0.96  # Requests bunch up on the way, and refused ones count against a quota too.

_STRAY_SHARE = 0.2  # Up to this share of requests may be refused by a server that is only busy.
_LEAST_EXCESS = 8  # This many refusals beyond that share show a quota.
_UNSTATED_PAUSE_S, _LEAST_EXTRA_PAUSE_S, _MOST_EXTRA_PAUSE_S = 0.25, 0.05, 1

_STRETCHES_KEPT = 64
_LONG_STRETCH = 30  # This many requests between two refusals show that slowing down has helped.
_STEADY_S, _STEADY_REQUESTS = 0.8, 8  # A shorter stretch is a burst.
_BURST_WINDOW_S = 1
_MOST_FUTILE_CUTS, _FUTILE_RAISE = 4, 1.5
_CUT, _FIRST_ALLOWANCE = 0.95, 1.15

# The rate doubles after this time and this many requests. Near a limit, the time goes by what a refusal costs.
_DOUBLING_S, _DOUBLING_REQUESTS = 20, 300
_NEAR_DOUBLING_PAUSES, _NEAR_DOUBLING_REQUESTS, _LEAST_PAUSE_S = 120, 800, 0.1


class _Start(NamedTuple):
    """Of a stretch."""

    at: float
    n_accepted: int


class UnstatedQuota:
    def __init__(self, concurrency: int) -> None:
        self.paused_until = 0.0
        self._excess, self._telling_excess = 0.0, max(_LEAST_EXCESS, concurrency * _STRAY_SHARE)
        self._starts: deque[_Start] = deque(maxlen=_STRETCHES_KEPT)
        self._n_accepted = self._n_futile_cuts = 0
        self._is_pausing, self._refused_at, self._extra_pause = False, 0.0, 0.0
        self._rate = math.inf
        self._is_near_limit, self._near_doubling_s = False, 1.0

    def per_minute(self, now: float) -> float:
        if self._is_pausing and now >= self.paused_until:
            self._is_pausing = False
            if self._n_accepted > self._starts[-1].n_accepted:
                self._measure(now)
            else:  # The last pause was too short, which tells nothing of the rate.
                self._extra_pause = min(2 * self._extra_pause + _LEAST_EXTRA_PAUSE_S, _MOST_EXTRA_PAUSE_S)
                self.paused_until += self._extra_pause
        return math.inf if self._rate == math.inf else 60 * self._pace(now) / HEADROOM

    def sent(self, now: float) -> None:
        if not self._starts:
            self._starts.append(_Start(now, 0))
        self._n_accepted += 1
        self._excess = max(0, self._excess - _STRAY_SHARE)

    def refused(self, sent_at: float, retry_after: float | None, now: float) -> None:
        self._n_accepted -= 1
        self._excess = min(self._excess + 1, self._telling_excess)
        if not retry_after and self._excess < self._telling_excess:
            return
        if sent_at > self._refused_at and not self._is_pausing:  # Those that were on their way are the same refusal.
            self._is_pausing, self._refused_at, self._excess = True, now, 0
            retry_after = retry_after or _UNSTATED_PAUSE_S
        self.paused_until = max(self.paused_until, now + (retry_after or 0))

    def _pace(self, now: float) -> float:
        """Just under a limit that we have felt it rises slowly, since each refusal costs a pause."""
        start = self._starts[-1]
        seconds, n_accepted = now - start.at, self._n_accepted - start.n_accepted
        if self._is_near_limit:
            return self._rate * (1 + min(seconds / self._near_doubling_s, n_accepted / _NEAR_DOUBLING_REQUESTS) ** 2)
        return self._rate * (1 + min(seconds / _DOUBLING_S, n_accepted / _DOUBLING_REQUESTS))

    def _measure(self, now: float) -> None:
        start = self._starts[-1]
        stretch, pause = self._refused_at - start.at, now - self._refused_at
        n_accepted = self._n_accepted - start.n_accepted
        if n_accepted >= _LONG_STRETCH:
            self._n_futile_cuts = 0
        elif stretch > pause:
            self._n_futile_cuts += 1
        is_no_quota = self._n_futile_cuts > _MOST_FUTILE_CUTS and stretch > pause / 2  # Slowing down never helps.
        was_a_little_too_fast = stretch > max(_STEADY_S, pause / 2) and n_accepted >= _STEADY_REQUESTS
        if is_no_quota:
            self._rate *= _FUTILE_RAISE
        elif was_a_little_too_fast:
            allowance = 1 if self._is_near_limit else _FIRST_ALLOWANCE
            self._rate = min(_CUT * self._pace(self._refused_at), allowance * n_accepted / stretch)
            self._is_near_limit, self._near_doubling_s = True, _NEAR_DOUBLING_PAUSES * max(pause, _LEAST_PAUSE_S)
        else:  # A burst. What got through, pauses included, is a rate that the server can bear.
            since = next((each for each in reversed(self._starts) if now - each.at > _BURST_WINDOW_S), self._starts[0])
            self._rate, self._is_near_limit = max(1, self._n_accepted - since.n_accepted) / (now - since.at), False
        self._starts.append(_Start(now, self._n_accepted))
        self._extra_pause = 0
