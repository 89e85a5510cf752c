"""`report --x TAG`: runs in a tag's order, as tables and as lines."""

import csv
import io
import json
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import vlm_orchestrator
from report_reading import SVG, figure, groups, sentences, site_of, words
from vlm_orchestrator.core.errors import UsageError
from vlm_orchestrator.report.curves import positions
from vlm_orchestrator.report.leaderboard import cohorts, named_board, print_leaderboard
from vlm_store.runs import find_run
from vlm_store.store import Store

QUIZ = """from vlm_orchestrator import user
def items(data):
    return [{"id": n} for n in range(10)]
async def evaluate(item, task):
    return int((await task.ask("model", [user("How many do you know?")])).text) > item["id"]
"""
KNOWN = {"ckpt-0050": 2, "ckpt-0200": 5, "ckpt-1000": 9}


@pytest.fixture
def checkpoints(servers):
    Path("quiz.py").write_text(QUIZ)
    server = servers(lambda chat: str(KNOWN[chat.model]), list(KNOWN))

    def run(model, **options):
        return vlm_orchestrator.run("quiz.py", model, server.url, **options).run_ids[0]

    run.ids = [run(model, tag={"step": int(model[-4:]), "loss": 1 / known}) for model, known in reversed(KNOWN.items())]
    return run


def copies(original, runs):
    """Of a run's row and scores, each with its own label, model and tags. Far quicker than running them."""
    store, ids = Store("results.duckdb"), [f"{n + 1:012x}" for n in range(len(runs))]
    with store.connection(write=True) as db:
        for table in "runs", "items", "scores":
            copy = f"SELECT * REPLACE (unnest($1) AS run_id) FROM record.{table} WHERE run_id = $2"
            db.execute(f"INSERT INTO record.{table} {copy}", [ids, original])
        rename = "UPDATE record.runs SET label = ?, model = ? WHERE run_id = ?"
        db.executemany(rename, [(label, model, run_id) for run_id, (label, model, _) in zip(ids, runs, strict=True)])
        tags = [(run_id, *tag) for run_id, (*_, own) in zip(ids, runs, strict=True) for tag in own.items()]
        db.executemany("INSERT INTO record.run_tags VALUES (?, ?, ?, now())", tags)
    return ids


def test_every_format_is_in_the_tags_numeric_order(checkpoints, cli, capsys):
    def printed(form):
        capsys.readouterr()
        print_leaderboard(Store("results.duckdb"), checkpoints.ids, form, paper=False, x="step")
        return capsys.readouterr().out

    for form in "table", "markdown", "latex":
        assert re.findall(r"^[| ]*(\d+)\b.*?(0\.\d) \S+ ", printed(form), re.MULTILINE) == [
            ("50", "0.2"),
            ("200", "0.5"),
            ("1000", "0.9"),
        ]
    for rows in json.loads(printed("json")), csv.DictReader(io.StringIO(printed("csv"))):
        assert [(row["step"], float(row["mean"])) for row in rows] == [("50", 0.2), ("200", 0.5), ("1000", 0.9)]

    checkpoints("ckpt-0050", seed=1, label="untagged")
    done = cli("report", "--x", "step")
    assert "Left out 1 run without the tag 'step': untagged." in done.stderr and "untagged" not in done.stdout
    assert done.stderr.endswith("For the chart: orchestrator report --x step --html report\n")
    assert (
        "'step' is missing from untagged"
        in cli("report", "untagged", checkpoints.ids[0], "--x", "step", status=2).stderr
    )
    assert "Their tags: loss, step." in cli("report", "--x", "stpe", status=2).stderr


def test_the_chart_has_a_line_and_a_band_for_each_series(checkpoints):
    for model in "ckpt-0050", "ckpt-1000":
        checkpoints(model, temperature=0.5, tag={"step": int(model[-4:])})
    index = site_of(x="step")
    drawn = figure("by-step")
    assert [words(key) for key in groups(drawn, "key")] == ["temperature 0.5", "the rest", "± one standard error"]

    def corners(shape):
        return [
            [tuple(map(float, p.split(","))) for p in each.get("points").split()] for each in drawn.iter(SVG + shape)
        ]

    (warm, plain), (_, band) = corners("polyline"), corners("polygon")
    (x0, y0), (x1, y1), (x2, y2) = plain
    assert warm == [plain[0], plain[2]]
    assert ((x1 - x0) / (x2 - x0), (y1 - y0) / (y2 - y0)) == pytest.approx((150 / 950, 3 / 7), abs=1e-3)
    assert (y1 - band[1][1]) / (y0 - y2) * 0.7 == pytest.approx((0.25 / 9) ** 0.5, abs=1e-3)
    assert re.match(r"ckpt-1000 .*is higher than ckpt-0050 .*by 0.7 \(95% interval", sentences(index)[0])


def test_what_differs_but_starts_no_line_is_still_said(checkpoints):
    run_ids = [
        checkpoints("ckpt-0050", temperature=heat, tag={"rate": rate})
        for heat, rate in ((0.1, 1e-5), (0.2, 1e-4), (0.3, 1e-3))
    ]
    (curve,) = cohorts(
        store := Store("results.duckdb"), named_board(store, run_ids, paper=False), paper=False, x="rate"
    )
    assert [(run["series"], run["differs"]) for run in curve.runs] == [(None, f"temperature 0.{n}") for n in (1, 2, 3)]
    site_of(run_ids, x="rate")
    left, middle, right = (float(point[0].get("cx")) for point in groups(figure("by-rate"), "point"))
    assert "rate (log scale)" in words(figure("by-rate")) and middle == pytest.approx((left + right) / 2, abs=0.1)


def test_which_runs_form_a_line(checkpoints):
    cases = {
        "names": [("alpha", "m", {}), ("beta", "m", {}), ("gamma", "m", {}), ("delta", "m", {})],
        "models": [(None, "7b-1", {}), (None, "13b-2", {}), (None, "7b-3", {}), (None, "13b-4", {})],
        "tagged": [(None, "m", {"lr": lr, "loss": str(n)}) for n, lr in enumerate("abab")],
    }
    runs = [(*run[:2], run[2] | {case: str(n + 1)}) for case, own in cases.items() for n, run in enumerate(own)]
    ids = copies(checkpoints.ids[0], [*runs, ("one", "m", {"rank": "5"}), ("two", "m", {"rank": "5.0"})])
    store = Store("results.duckdb")

    def series(tag, run_ids):
        (curve,) = cohorts(store, named_board(store, run_ids, paper=False), paper=False, x=tag)
        return [run["series"] for run in curve.runs]

    assert series("names", ids[:4]) == [None] * 4
    assert series("models", ids[4:8]) == ["7b-{models}", "13b-{models}"] * 2
    assert series("tagged", ids[8:12]) == ["lr=a", "lr=b"] * 2
    assert series("rank", ids[12:]) == ["one", "two"]
    assert (
        next(cohorts(store, named_board(store, ids[12:], paper=False), paper=False, x="rank")).table().columns[0]
        == "tag rank"
    )
    with store.journal() as journal:
        journal.append("run_tags", run_id=find_run(store, "beta").id, name="names", value="1.0")
    with pytest.raises(UsageError, match=r"\(alpha\) and \w+ \(beta\) both have names=1.0.*orchestrator tag"):
        series("names", ids[:4])


def test_a_hundred_runs_are_each_compared_once_and_charts_stay_short(checkpoints):
    ids = copies(checkpoints.ids[0], [(f"step-{n}", "m", {"step": str(n)}) for n in range(100)])
    with pytest.MonkeyPatch.context() as patch:  # Writing each run's items is not what is tested, and takes longest.
        patch.setattr("vlm_orchestrator.report.site.write_items", lambda *_, **__: None)
        index = site_of(ids, x="step")
    assert len(sentences(index)) == 1 + 99 and len(groups(figure("by-step"), "point")) == 100
    assert len(groups(figure("metrics"), "row")) == 20 and "The first 20 of 100 runs." in words(figure("metrics"))


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1))
def test_numbers_are_placed_at_their_value(numbers):
    assert positions([repr(number) for number in numbers]) == {repr(number): number for number in numbers}


def test_other_values_are_ordered_as_a_person_would():
    places = positions(["v10", "final", "v2", "1000", "nan", "200"])
    assert sorted(places, key=places.get) == ["200", "1000", "final", "nan", "v2", "v10"]
