"""What a command says about its runs before the first request and after the last."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from datetime import datetime

from vlm_orchestrator.core.terminal import counted, notice
from vlm_orchestrator.endpoints.prices import dollars
from vlm_orchestrator.engine.ledger import Totals
from vlm_orchestrator.engine.run import Run
from vlm_orchestrator.report.progress import showing_progress
from vlm_store.store import Store

_ADVICE = {
    "empty": "were empty and are left out. Check the server's chat template and stop tokens; a rerun asks again",
    "refused": "were refusals. Other wording (--prompts) may help",
    "filtered": "were withheld by a content filter and are left out. Check the provider's filter settings",
}


class Narrator:
    def beginning(self, runs: Sequence[Run], store: Store) -> None:
        shown: dict[str, str] = {}
        for run in runs:
            label = f" ({run.options.label})" if run.options.label else ""
            notice(f"Run {run.id}{label}: {run.benchmark.name}, stored in {store.path}")
            for name, text in _described(run).items():
                if shown.get(name) != text:  # Of a later run, only what differs.
                    notice(f"  {name:<10} {text}")
                shown[name] = text

    def working(self, runs: Sequence[Run], totals: Totals) -> AbstractAsyncContextManager[None]:
        return showing_progress(runs, totals)


def _described(run: Run) -> dict[str, str]:
    options, earlier = run.options, run.history.run
    lines = {role.capitalize(): str(endpoint) for role, endpoint in run.identity.endpoints.items()}
    lines |= run.benchmark.describe()
    lines["Prompts"] = run.benchmark.prompts.source + (", with no images (--blind)" if options.blind else "")
    if run.n_done_before:
        lines["Reused"] = f"{counted(run.n_done_before, 'finished item')}, as of {_when(run.history.last_item_at)}"
    else:
        lines["Reused"] = "nothing (--fresh)" if options.fresh else "any stored reply to an identical request"
    if earlier and earlier.n_items > len(run.benchmark.items):
        lines["Note"] = f"the run was begun with {earlier.n_items:,} items, and its scores cover all that are finished"
    if run.history.checks:
        lines["Checks"] = f"{len(run.history.checks):,} claims with known answers, to examine the judging"
    if run.referee:
        lines["Against"] = f"run {run.referee.against}, in random order until the difference is decided"
    return lines


def summary(runs: list[Run], totals: Totals) -> None:
    n_calls = totals.statuses.total()
    unpriced = f" and {counted(totals.n_unpriced, 'call')} of unknown price" if totals.n_unpriced else ""
    cost = f", {dollars(totals.cost)}{unpriced}" if totals.n_unpriced < n_calls else ""
    failed = f"; {counted(totals.retries.total(), 'failed attempt')} (view `attempts`)" if totals.retries else ""
    notice(f"Received {counted(n_calls, 'reply', 'replies')}: {totals.n_tokens:,} tokens{cost}{failed}.")
    for (role, status), count in totals.statuses.items():
        if status in _ADVICE:
            notice(f"{count:,} of the {role}'s replies {_ADVICE[status]}.")
    for run in runs:
        if n_again := run.caller.n_given_more_room:
            notice(f"Run {run.id}: {n_again:,} replies ran past our cap, and were asked for again with more room.")
        if n_cut_off := run.caller.n_cut_off:
            notice(
                f"Run {run.id}: {n_cut_off:,} of the model's replies ran out of room, and those with no answer count "
                "as its misses. Raise --max-tokens to give it more; that makes a new run."
            )
        if run.caller.n_reused:
            oldest = _when(run.caller.oldest_reused)
            notice(f"Run {run.id} reused {run.caller.n_reused:,} stored replies, the oldest from {oldest}.")
        if run.check_problems:
            ((commonest, _),) = run.check_problems.most_common(1)
            notice(f"Run {run.id}: {run.check_problems.total():,} checks of the judge failed, such as: {commonest}")
        if run.problems:
            notice(
                f"Run {run.id}: {counted(run.problems.total(), 'item')} failed (view `items`). The commonest causes:"
            )
            notice("\n".join(f"  {count:,} x {problem}" for problem, count in run.problems.most_common(3)))


def _when(moment: datetime | None) -> str:
    return f"{moment:%Y-%m-%d %H:%M} UTC"
