"""What a command says about its runs before the first request and after the last."""

from datetime import datetime

from vlm_orchestrator.endpoints.prices import GUARD_CAP, dollars
from vlm_orchestrator.engine.ledger import Ledger
from vlm_orchestrator.engine.run import Run
from vlm_orchestrator.terminal import notice
from vlm_store.store import Store

_MORE_TOKENS = "Raise max_tokens in its extra_body in orchestrator.toml."
_ADVICE = {
    "truncated": "were cut off at the token cap, perhaps by reasoning; those with no answer are left out",
    "capped": f"ran past the {GUARD_CAP:,} tokens that --max-cost allows. Set --max-tokens, or drop the cap",
    "empty": "were empty and are left out. Check the server's chat template and stop tokens; a rerun asks again",
    "refused": "were refusals. Other wording (--prompts) may help",
    "filtered": "were withheld by a content filter and are left out. Check the provider's filter settings",
}


def plan(runs: list[Run], store: Store) -> None:
    for run in runs:
        lines = {role.capitalize(): str(endpoint) for role, endpoint in run.endpoints.items()}
        lines |= run.benchmark.describe()
        lines["Prompts"] = run.benchmark.prompts.source + (", with no images (--blind)" if run.options.blind else "")
        if run.n_done_before:
            lines["Reused"] = f"{run.n_done_before:,} finished items, as of {_when(run.done_at)}"
        else:
            lines["Reused"] = "nothing (--fresh)" if run.options.fresh else "any stored reply to an identical request"
        if (held := (run.earlier_row or {}).get("n_items", 0)) > len(run.benchmark.items):
            lines["Note"] = f"the run was begun with {held:,} items, and its scores cover all that are finished"
        if run.options.label and (earlier := (run.earlier_row or {}).get("label")) not in (None, run.options.label):
            lines["Renamed"] = f"from {earlier}, which is this same run (--fresh starts another)"
        label = f" ({run.options.label})" if run.options.label else ""
        notice(f"Run {run.id}{label}: {run.benchmark.name}, stored in {store.path}")
        notice("\n".join(f"  {name:<10} {text}" for name, text in lines.items()))


def summary(runs: list[Run], ledger: Ledger) -> None:
    n_calls = ledger.statuses.total()
    unpriced = f" and {ledger.n_unpriced:,} calls of unknown price" if ledger.n_unpriced else ""
    cost = f", {dollars(ledger.cost)}{unpriced}" if ledger.n_unpriced < n_calls else ""
    failed = f"; {ledger.retries.total():,} failed attempts (view `attempts`)" if ledger.retries else ""
    notice(f"Received {n_calls:,} replies: {ledger.n_tokens:,} tokens{cost}{failed}.")
    for (role, status), count in ledger.statuses.items():
        if status in _ADVICE:
            remedy = (
                f" {'Raise --max-tokens, which starts a new run.' if role == 'model' else _MORE_TOKENS}"
                if status == "truncated"
                else ""
            )
            notice(f"{count:,} of the {role}'s replies {_ADVICE[status]}.{remedy}")
    for run in runs:
        if run.n_reused:
            notice(f"Run {run.id} reused {run.n_reused:,} stored replies, the oldest from {_when(run.oldest_reused)}.")
        if run.problems:
            notice(f"Run {run.id}: {run.problems.total():,} items failed (view `items`). The commonest causes:")
            notice("\n".join(f"  {count:,} x {problem}" for problem, count in run.problems.most_common(3)))


def _when(moment: datetime | None) -> str:
    return f"{moment:%Y-%m-%d %H:%M} UTC"
