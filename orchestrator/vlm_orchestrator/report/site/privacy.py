"""Keeping the folders of the machine that wrote a report out of it."""

import re
from collections import Counter
from collections.abc import Iterable

from vlm_orchestrator.report.leaderboard import Cohort

# A local server names its model by the path of its weights. Only the last part of that, or of a URL, is shown.
_FOLDERS = re.compile(r"(?<![^\s(/=])(?:~|\w+:)?[/\\]\S.*[/\\](?=[^/\\])")
_SHOWN_OF_ID = 6


def without_folders(cohorts: Iterable[Cohort]) -> list[Cohort]:
    """Names that were told apart only by their folders or their spaces are then told apart by a run's id."""
    cohorts = list(cohorts)
    runs = [run for cohort in cohorts for run in cohort.runs]
    names: dict[str, str] = {}
    for bench in {run["bench"] for run in runs}:
        names |= _distinct({run["run_id"]: run["name"] for run in runs if run["bench"] == bench})
    for run in runs:
        run |= {"model": _FOLDERS.sub("", run["model"]), "name": names[run["run_id"]]}
    for curve in (cohort for cohort in cohorts if cohort.x):
        first_runs = {run["series"]: run["run_id"] for run in reversed(curve.runs) if run["series"]}
        series = _distinct({run_id: name for name, run_id in first_runs.items()})
        for run in curve.runs:
            run["series"] = run["series"] and series[first_runs[run["series"]]]
    return [
        cohort._replace(
            shared=[_FOLDERS.sub("", part) for part in cohort.shared],
            judging=cohort.judging and _FOLDERS.sub("", cohort.judging),
        )
        for cohort in cohorts
    ]


def _distinct(names: dict[str, str]) -> dict[str, str]:
    short = {run_id: " ".join(_FOLDERS.sub("", name).split()) for run_id, name in names.items()}
    uses = Counter(short.values())
    return {run_id: name if uses[name] == 1 else f"{name} ({run_id[:_SHOWN_OF_ID]})" for run_id, name in short.items()}
