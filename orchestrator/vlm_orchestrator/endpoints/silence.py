"""Timing requests out. Waiting in a busy server's queue is no timeout."""

import asyncio
import math
from time import monotonic

_MOST_WAVES_AHEAD = 10


class SilenceWatch:
    """A request that has waited `limit` seconds times out once the server is as long silent, or it is far overtaken.

    One timer serves all requests, since one for each would add a twentieth to the cost of sending.
    """

    def __init__(self, limit: float, concurrency: int) -> None:
        self._limit, self._most_ahead = limit, _MOST_WAVES_AHEAD * concurrency
        self._n_replies, self._replied_at = 0, -math.inf
        self._waiting: dict[asyncio.Timeout, tuple[float, int]] = {}
        """When each began and how many replies had come by then, the oldest first."""
        self._timer: asyncio.TimerHandle | None = None

    def begin(self) -> asyncio.Timeout:
        """Enter it at once, and `end` it afterwards."""
        deadline = asyncio.timeout(None)
        self._waiting[deadline] = monotonic(), self._n_replies
        self._timer = self._timer or asyncio.get_running_loop().call_later(self._limit, self._look)
        return deadline

    def end(self, deadline: asyncio.Timeout) -> None:
        self._waiting.pop(deadline, None)
        if self._timer and not self._waiting:
            self._timer.cancel()
            self._timer = None

    def replied(self) -> None:
        self._n_replies, self._replied_at = self._n_replies + 1, monotonic()

    def _look(self) -> None:
        now, silent_at = monotonic(), self._replied_at + self._limit
        next_look = math.inf
        for deadline, (began, n_replies_before) in list(self._waiting.items()):
            if began + self._limit > now:
                next_look = min(next_look, began + self._limit)
                break
            if silent_at <= now or self._n_replies - n_replies_before > self._most_ahead:
                del self._waiting[deadline]
                deadline.reschedule(0)
            else:
                next_look = silent_at
        self._timer = asyncio.get_running_loop().call_later(next_look - now, self._look) if self._waiting else None
