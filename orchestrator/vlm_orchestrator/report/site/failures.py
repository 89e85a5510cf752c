"""Which step of an item failed, and how. A server's words may hold a key or a path, so only ours are given."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from vlm_store.store import Row

# The requests that an item's latest try lost. Identical requests are sent once and recorded under the first item that
# asked, so the others are matched by their error. Then come the replies that arrived and were of no use.
CAUSES = """
    WITH failed AS (
        SELECT item, error, call_ids, lag(recorded_at) OVER (PARTITION BY item ORDER BY recorded_at) AS tried_before_at
        FROM record.items SEMI JOIN (FROM items WHERE run_id = $1 AND status = 'failed') USING (item) WHERE run_id = $1
        QUALIFY row_number() OVER (PARTITION BY item ORDER BY recorded_at DESC) = 1
    ), lost AS (
        FROM attempts ANTI JOIN record.calls
            ON calls.request_key = attempts.request_key AND calls.recorded_at > attempts.recorded_at
        WHERE run_id = $1
        QUALIFY row_number() OVER (PARTITION BY request_key ORDER BY recorded_at DESC) = 1
    ), own AS (
        SELECT item, stage, kind, http_status FROM failed JOIN lost USING (item)
        WHERE tried_before_at IS NULL OR lost.recorded_at > tried_before_at
    )
    FROM own
    UNION SELECT failed.item, stage, kind, http_status FROM (FROM failed ANTI JOIN own USING (item)) failed
        JOIN (SELECT DISTINCT stage, kind, http_status, message FROM lost)
        ON starts_with(error, stage || ': ' || message)
    UNION SELECT used.item, stage, status, NULL
        FROM (SELECT item, error, unnest(call_ids) AS call_id FROM failed) used JOIN record.calls USING (call_id)
        WHERE status IN ('empty', 'filtered')
            OR (status IN ('truncated', 'capped') AND role <> 'model' AND starts_with(error, stage || ': '))
    ORDER BY ALL"""
_HOW = {
    "unreachable": "the server could not be reached",
    "timeout": "no reply came in time",
    "connection": "the connection broke",
    "server_error": "the server reported an error",
    "bad_reply": "the server's response was not a chat reply",
    "rate_limited": "the server's rate limit turned the request away",
    "rejected": "the request was rejected",
    "filtered": "a content filter withheld the reply",
    "too_large": "the request or its reply was too large",
    "wrong_key": "the server did not accept the key",
    "no_credit": "the account had no credit",
    "unknown_model": "the server did not know the model",
    "bad_parameter": "the server refused a parameter",
    "empty": "the reply was empty",
    "truncated": "the reply was cut off",
    "capped": "the reply was cut off",
}


class Cause(NamedTuple):
    step: str
    how: str


_BY_THE_BENCHMARK = Cause("scoring", "the benchmark gave the item up, for the reason in the store's view `items`")


def causes_by_item(rows: Iterable[Row]) -> Mapping[str, list[Cause]]:
    """From the rows of `CAUSES`."""
    causes = defaultdict(list)
    for row in rows:
        http_status = f" (HTTP {row['http_status']})" if row["http_status"] else ""
        causes[row["item"]].append(Cause(row["stage"], _HOW[row["kind"]] + http_status))
    return causes


def failures_of(entry: Row, causes: list[Cause], shared_steps: Collection[str]) -> list[str]:
    """For one that failed. `causes` are those of its whole item. `shared_steps` come before each repetition."""
    step = entry.get("failed_step")
    if step and entry["repetition"] is not None:
        causes = [cause for cause in causes if cause.step == step or cause.step in shared_steps]
    causes = causes or [Cause(step, entry["failed_how"]) if step else _BY_THE_BENCHMARK]
    return [f"The step “{cause.step}” failed: {cause.how}." for cause in dict.fromkeys(causes)]
