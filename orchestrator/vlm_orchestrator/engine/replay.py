"""Finding the replies that were already paid for, without holding them all in memory."""

import asyncio
from bisect import bisect_left
from collections import OrderedDict, defaultdict
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from vlm_orchestrator.core.batcher import Batcher
from vlm_orchestrator.core.messages import Reply
from vlm_store.store import Store, fetch

_PREFIX = 12
_RECENT = 10_000
_RECENT_CHARACTERS = 30_000_000
_BY_KEYS = """
    SELECT request_key, call_id, status, text, served_model, had_all_room, completion_tokens, recorded_at, run_id,
        regexp_matches(request_rest, '"temperature":0([.]0)?[,}]') AS was_greedy
    FROM record.calls WHERE request_key IN (SELECT unnest(string_split(?, ' ')))
        AND NOT EXISTS (FROM record.swaps s WHERE s.scope = calls.scope AND starts_with(call_id, call_prefix))
    ORDER BY recorded_at"""


class StoredReply(NamedTuple):
    reply: Reply
    served_model: str | None
    had_all_room: bool | None
    n_tokens: int | None
    received_at: datetime | None = None
    paid_by: str | None = None
    was_greedy: bool = False
    """As it was sent, since a server may have made us drop the temperature. Known only for earlier commands."""


class Replies:
    """Keeps the start of every stored key, and fetches a reply from the store when its key comes up."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._sorted_prefixes = ""
        self._added: set[str] = set()
        self._recent: OrderedDict[str, list[StoredReply]] = OrderedDict()
        self._n_characters = 0
        self._fetcher: Batcher[str, list[StoredReply]] = Batcher(
            lambda keys: asyncio.to_thread(self._fetch, keys), most=5000
        )
        self.latest_served: dict[str, str | None] = {}

    def load(self, endpoint_keys: Sequence[str]) -> None:
        rows = self._store.rows(
            f"""SELECT
                (SELECT string_agg(prefix, '' ORDER BY prefix) FROM (
                    SELECT left(request_key, {_PREFIX}) AS prefix FROM record.calls WHERE scope IN (SELECT unnest($1))
                )) AS prefixes,
                (SELECT list((scope, served)) FROM (
                    SELECT scope, arg_max(served_model, recorded_at) AS served
                    FROM record.calls WHERE scope IN (SELECT unnest($1)) GROUP BY scope
                )) AS served""",
            [list(endpoint_keys)],
        )
        self._sorted_prefixes, self.latest_served = rows[0]["prefixes"] or "", dict(rows[0]["served"] or ())

    async def get(self, key: str) -> list[StoredReply]:
        """Oldest first."""
        if key not in self._recent and self._may_be_stored(key):
            self._remember(key, await self._fetcher.submit(key))
        return self._recent.get(key, [])

    def add(self, key: str, stored: StoredReply) -> None:
        if key not in self._recent and self._may_be_stored(key):
            return  # Its older replies are not at hand; `get` reads them all.
        self._added.add(key[:_PREFIX])
        self._remember(key, [stored])

    def _remember(self, key: str, more: list[StoredReply]) -> None:
        held = self._recent.setdefault(key, [])
        self._recent.move_to_end(key)
        for stored in more:
            if not held or all(stored.reply.call_id != other.reply.call_id for other in held):
                held.append(stored)
                self._n_characters += len(stored.reply.raw_text)
        while len(self._recent) > _RECENT or (self._n_characters > _RECENT_CHARACTERS and len(self._recent) > 1):
            self._n_characters -= sum(len(stored.reply.raw_text) for stored in self._recent.popitem(last=False)[1])

    def _may_be_stored(self, key: str) -> bool:
        prefix, text = key[:_PREFIX], self._sorted_prefixes
        if prefix in self._added:
            return True
        if not text:
            return False
        starts = range(0, len(text), _PREFIX)
        place = bisect_left(starts, prefix, key=lambda start: text[start : start + _PREFIX])
        return text.startswith(prefix, place * _PREFIX)

    def _fetch(self, keys: Sequence[str]) -> list[list[StoredReply]]:
        if not self._store.exists():  # A dry run has forgotten one of its own.
            return [[] for _ in keys]
        found = defaultdict(list)
        with self._store.glance() as db:
            rows = fetch(db, _BY_KEYS, [" ".join(keys)]).dicts()
        for row in rows:
            reply = Reply(row["call_id"], row["status"], row["text"])
            stored = StoredReply(
                reply,
                served_model=row["served_model"],
                had_all_room=row["had_all_room"],
                n_tokens=row["completion_tokens"],
                received_at=row["recorded_at"],
                paid_by=row["run_id"],
                was_greedy=row["was_greedy"],
            )
            found[row["request_key"]].append(stored)
        return [found[key] for key in keys]
