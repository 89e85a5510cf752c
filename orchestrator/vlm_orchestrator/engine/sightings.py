"""Putting on record which weights a command met, and checking at its end that they stayed the same."""

from collections.abc import Sequence
from contextlib import suppress

from vlm_orchestrator.core.errors import UsageError
from vlm_orchestrator.endpoints.outcomes import Failure
from vlm_orchestrator.engine.identity import RunIdentity
from vlm_orchestrator.engine.ledger import Ledger


def record_weights(runs: Sequence[RunIdentity], ledger: Ledger) -> None:
    for run in runs:
        for role, endpoint in run.endpoints.items():
            if examination := endpoint.examination:
                row = {"identity": run.identities[role], "evidence": examination.evidence.stored()}
                ledger.journal.append("weights", run_id=run.id, role=role, **row)
    record_probes(runs, ledger)


def record_probes(runs: Sequence[RunIdentity], ledger: Ledger) -> None:
    for run in runs:
        for role, endpoint in run.endpoints.items():
            for call in endpoint.examination.take_calls() if endpoint.examination else ():
                ledger.probed(run.id, role, call)


async def check_for_swaps(runs: Sequence[RunIdentity], ledger: Ledger) -> UsageError | None:
    """A server can load other weights with no sign of it. Nothing then says which replies came after."""
    error = None
    for endpoint in {endpoint for run in runs for endpoint in run.endpoints.values()}:
        roles = ((run, role) for run in runs for role, its in run.endpoints.items() if its is endpoint)
        used = [(run, role) for run, role in roles if run.endpoint_keys[role] in ledger.endpoint_keys_heard]
        if not (used and endpoint.examination):
            continue
        with suppress(Failure):  # It may well have been stopped with the last reply.
            if await endpoint.examination.has_changed():
                for run, role in used:
                    key = run.endpoint_keys[role]
                    ledger.journal.append("swaps", run_id=run.id, role=role, scope=key, call_prefix=ledger.id_prefix)
                error = UsageError(
                    f"The weights of {endpoint} changed during this command, so the scores that rest on it are `mixed` "
                    "and not ranked. Give the command again: it reuses only that server's replies from before this one."
                )
    record_probes(runs, ledger)
    return error
