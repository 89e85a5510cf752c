"""What a dry run found."""

import json
from typing import Any

from vlm_orchestrator.endpoints.prices import BATCH_SHARE, dollars
from vlm_orchestrator.engine.senders import DrySender
from vlm_orchestrator.report.tables import Format, write
from vlm_orchestrator.terminal import safe
from vlm_store.store import Table


def print_estimate(dry: DrySender, *, batch: bool) -> None:
    rows: list[tuple[Any, ...]] = []
    costs = []
    for (role, endpoint), estimate in dry.estimates.items():
        share = BATCH_SHARE if batch and endpoint.config.is_openai else 1
        costs.append(cost := estimate.cost_usd and estimate.cost_usd * share)
        rows.append(
            (role, endpoint.model, estimate.calls, estimate.prompt_tokens, estimate.completion_tokens, dollars(cost))
        )
    known = [cost for cost in costs if cost is not None]
    total = dollars(sum(known) if known or not costs else None) + (" + unknown" if 0 < len(known) < len(costs) else "")
    rows.append(("total", "", *(sum(row[column] for row in rows) for column in (2, 3, 4)), total))
    columns = ["role", "model", "calls", "prompt tokens", "reply tokens", "cost"]
    write(Table(columns, rows), Format.TABLE, "Dry run: nothing was sent. Still to do, as an estimate:")
    print(
        "\nIt assumes replies of typical length, five claims an answer and every stage.\n"
        "Hidden reasoning is billed on top: a small --limit measures it, and --max-cost\ncaps it."
    )
    if dry.sample:
        print("\nThe first request, with each image given by its hash:")
        print(safe(json.dumps(json.loads(dry.sample), indent=1)))
