"""How many tokens a reply may take, and whose miss it is when they run out.

A cap that we chose is never the model's miss: the request goes again with all the room there is, and so do the
requests after it. A reply that runs out of that room, or of the user's cap, stands and is never drawn again.
"""

import asyncio
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import replace

from vlm_judges.reasoning import reads_as_trace, shows_reasoning
from vlm_orchestrator.core.messages import Reply
from vlm_orchestrator.endpoints.endpoint import ALL_ROOM, Decoding, Endpoint
from vlm_orchestrator.endpoints.requests import Request
from vlm_orchestrator.engine.replay import StoredReply

HELPER_CAP = 4096  # Far more than any list of claims or any verdict, and still an end to a loop.
_OF_HELPERS = Decoding(room=HELPER_CAP)


class Room:
    """For one role of one run."""

    def __init__(self, endpoint: Endpoint, *, is_under_test: bool) -> None:
        self._endpoint, self._is_under_test = endpoint, is_under_test
        self._thinks_aloud = self._needs_all = endpoint.thinks_aloud
        self._wave = asyncio.Semaphore(endpoint.concurrency)

    def turn(self) -> AbstractAsyncContextManager[object]:
        """Held from choosing a request's cap until its reply, so that only one wave can go out with too little."""
        return self._wave if self._is_under_test and not self._needs_all else nullcontext()

    def granted(self, decoding: Decoding, *, has_run_out: bool) -> Decoding:
        """What to send for a request whose key was made with `decoding`."""
        if has_run_out or (self._needs_all and self._endpoint.may_get_more_room(decoding)):
            return decoding._replace(room=ALL_ROOM)
        return decoding if self._is_under_test else _OF_HELPERS

    def deserves_more(self, stored: StoredReply, decoding: Decoding, keyed: Request) -> bool:
        """Whether it was a cap of ours that cut the reply off."""
        reply = stored.reply
        if stored.had_all_room or not reply.is_cut_off:
            return False
        if reply.status != "capped":
            was_uncapped = stored.had_all_room is None and keyed.cap is None
            # With fewer characters than tokens, it was reasoning that took the room.
            is_all_text = len(self.without_trace(reply).text) >= (stored.n_tokens or HELPER_CAP)
            is_looping_helper = is_all_text and not self._is_under_test
            if was_uncapped or is_looping_helper or not self._endpoint.may_get_more_room(decoding):
                return False
        self._needs_all = True
        return True

    def without_trace(self, reply: Reply) -> Reply:
        """Where the chat template opens the reasoning, a reply that is cut off inside it has no tag at all."""
        if not reply.is_cut_off:
            if not self._thinks_aloud and reply.text != reply.raw_text and shows_reasoning(reply.raw_text):
                self._thinks_aloud = True
            return reply
        if not shows_reasoning(reply.raw_text) and (self._thinks_aloud or reads_as_trace(reply.raw_text)):
            return replace(reply, is_trace=True)
        return reply
