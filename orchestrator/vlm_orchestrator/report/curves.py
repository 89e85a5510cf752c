"""Runs along a tag, such as checkpoints by their step: their order, and which of them form one line."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

from vlm_orchestrator.core.errors import UsageError
from vlm_orchestrator.core.terminal import counted, notice
from vlm_orchestrator.report.names import run_names
from vlm_store.store import Row, Store

Traits = Mapping[str, str]
"""What may set a run apart, each in words such as `temperature 0.5`."""

_TAGS = "FROM run_tags WHERE list_contains(?, run_id) ORDER BY name"
_CONDITIONS = "FROM record.spelt_conditions WHERE list_contains(?, run_id) ORDER BY name"
_NAMES = ("label", "model")
_MOST_LISTED = 5


def number_in(value: str) -> float | None:
    try:
        number = float(value)
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def positions(values: Sequence[str]) -> dict[str, float]:
    """Each value's number, if all are numbers. Otherwise its place in an order that has `v2` before `v10`."""
    numbers = {value: number for value in values if (number := number_in(value)) is not None}
    if numbers.keys() == set(values):
        return numbers

    def naturally(value: str) -> list[tuple[float, str]]:
        if value in numbers:
            return [(numbers[value], "")]
        pieces = re.findall(r"\d+|\D+", value)
        return [(float(piece), "") if piece.isdecimal() else (math.inf, piece) for piece in pieces]

    return {value: place for place, value in enumerate(sorted(sorted(set(values)), key=naturally))}


def runs_with_tag(store: Store, run_ids: Sequence[str], tag: str, *, must_all_have_it: bool) -> list[str]:
    tags = store.rows(_TAGS, [list(run_ids)])
    tagged = {row["run_id"] for row in tags if row["name"] == tag}
    lacking = [run_id for run_id in run_ids if run_id not in tagged]
    how = f"Set it with `orchestrator tag RUN {tag or 'NAME'}=VALUE`"
    if not tagged:
        in_use = ", ".join(dict.fromkeys(row["name"] for row in tags)) or "none"
        raise UsageError(f"None of the runs has the tag {tag!r}. Their tags: {in_use}. {how}.")
    if lacking and must_all_have_it:
        raise UsageError(f"The tag {tag!r} is missing from {_listed(store, lacking)}. {how}, or name other runs.")
    if lacking:
        notice(f"Left out {counted(len(lacking), 'run')} without the tag {tag!r}: {_listed(store, lacking)}.")
    return [run_id for run_id in run_ids if run_id in tagged]


def in_order_of(store: Store, board: Sequence[Row], tag: str) -> list[Row]:
    """Rows of `record.standings`, each with its `x`, its `series`, and as its `curve` all that its chart shares.

    Scores on other data or from another judge do not compare, so those go on another chart.
    """
    run_ids = [run["run_id"] for run in board]
    traits: dict[str, dict[str, str]] = defaultdict(dict)
    values = {}
    for row in store.rows(_TAGS, [run_ids]):
        if row["name"] == tag:
            values[row["run_id"]] = row["value"]
        else:
            traits[row["run_id"]][f"tag {row['name']}"] = f"{row['name']}={row['value']}"
    for row in store.rows(_CONDITIONS, [run_ids]):
        traits[row["run_id"]][row["name"]] = row["said"]
    charts: dict[tuple[str, ...], list[Row]] = defaultdict(list)
    for run in board:
        chart = run["bench"], run["data"], run["parts"]["images"], run["parts"]["judging"]
        charts[chart].append(run | {"x": values[run["run_id"]]})
    return [run for runs in charts.values() for run in _curve(runs, tag, traits)]


def _curve(runs: list[Row], tag: str, traits: Mapping[str, Traits]) -> list[Row]:
    place_of = positions([run["x"] for run in runs])
    places = [place_of[run["x"]] for run in runs]
    series = _series([_names_without_x(run, tag) | dict(traits[run["run_id"]]) for run in runs], places)
    conditions = [run["parts"]["shared"] for run in runs]
    shared = [part for part in conditions[0] if all(part in others for others in conditions)]
    points: dict[tuple[float, str], Row] = {}
    for run, place, marks in zip(runs, places, series, strict=True):
        name = ", ".join(marks)
        if twin := points.get((place, name)):
            both = " and ".join(f"{each['run_id']} ({each['label'] or each['model']})" for each in (twin, run))
            raise UsageError(
                f"Runs {both} both have {tag}={run['x']}, and would be on one line. Name the runs to show, or put one "
                f"on a line of its own with another tag: `orchestrator tag {run['run_id']} series=b`."
            )
        own = dict.fromkeys([*run["parts"]["shared"], *run["parts"]["differences"]])
        differs = ", ".join(part for part in own if part not in (*shared, *marks))
        points[place, name] = run | {"series": name or None, "curve": shared, "differs": differs or None}
    return [points[key] for key in sorted(points)]


def _names_without_x(run: Row, tag: str) -> dict[str, str]:
    """`ckpt-0500` at step 500 and `ckpt-1000` at step 1000 are both `ckpt-{step}`."""
    value = rf"(?<!\d)0*{re.escape(run['x'])}(?!\d)"
    return {name: re.sub(value, lambda _: f"{{{tag}}}", run[name]) for name in _NAMES if run[name]}


def _series(traits: Sequence[Traits], places: Sequence[float]) -> list[list[str]]:
    """The marks of each run's line. What changes at every point, such as a checkpoint's loss, starts no new one."""

    def n_points(names: Sequence[str]) -> int:
        return len({(place, *map(own.get, names)) for own, place in zip(traits, places, strict=True)})

    def n_lines(names: Sequence[str]) -> int:
        return len({tuple(map(own.get, names)) for own in traits})

    def lasts(name: str) -> bool:
        holders = [(own[name], place) for own, place in zip(traits, places, strict=True) if name in own]
        return len(set(holders)) > len({value for value, _ in holders}) or len(set(places)) == 1

    every = list(dict.fromkeys(name for own in traits for name in own))
    if "prompts" in every:  # A setting or a variant has prompts of its own, and is the better name.
        every.append(every.pop(every.index("prompts")))
    dividing: list[str] = []
    for name in every:
        if lasts(name) and n_lines([*dividing, name]) > n_lines(dividing):
            dividing.append(name)
    for name in every:
        if name not in _NAMES and n_points([*dividing, name]) > n_points(dividing):
            dividing.append(name)
    if not dividing:
        return [[] for _ in traits]
    return [[own[name] for name in dividing if name in own] or ["the rest"] for own in traits]


def _listed(store: Store, run_ids: Sequence[str]) -> str:
    names = ", ".join(run_names(store, run_ids[:_MOST_LISTED]).values())
    return f"{names} and {len(run_ids) - _MOST_LISTED:,} more" if len(run_ids) > _MOST_LISTED else names
