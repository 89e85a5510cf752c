"""Every other command, on a small and a large input. They change their store, so each is run once."""

import sys

from cases_engine import PIPELINE_CALLS, copied_data, judge_flags, trihe
from cases_upstream import ACHIRAL, job
from harness import table


def on_trihe(bench, data):
    store, n = bench.folder(), data[1]

    def ours(*arguments, **how):
        return bench.ours(*arguments, cwd=store, **how)

    trihe(bench, "--label", "first", data=data, cwd=store)
    results = {"judge": ours("judge", "first", *judge_flags(bench.url), calls=n * (PIPELINE_CALLS - 1))}
    trihe(bench, "--label", "second", judged=True, data=data, model="second", cwd=store)
    commands = ("runs", "show first 0-2374892/0", "report first", "report first second --html pages")
    commands += ("compare first second", "export first exported")
    results |= {command: ours(*command.split()) for command in commands}
    (exported,) = store.glob("exported/judgements/*.json")
    results["import"] = bench.ours("import", "--bench", "trihe", exported)
    results["sql 'FROM trihe_scores'"] = ours("sql", "FROM trihe_scores")
    results["sql 'FROM trihe_claims' --format csv"] = ours("sql", "FROM trihe_claims", "--format", "csv")
    return f"Tri-HE, two runs of {n:,} questions", results


def on_kiva(bench, released):
    store = bench.folder()
    results = {"import": bench.ours("import", "--bench", "kiva", released, cwd=store)}
    runs = bench.sql("SELECT run_id FROM runs WHERE label LIKE 'gpt4_%_image' AND bench = 'kiva'", store)
    one, other = runs[0]["run_id"], runs[-1]["run_id"]
    commands = {
        "report": ["report", one],
        "report --html": ["report", one, "--html", "pages"],
        "export": ["export", one, "exported"],
        "sql 'FROM kiva_scores'": ["sql", "FROM kiva_scores"],
    } | ({"compare": ["compare", one, other]} if one != other else {})
    results |= {name: bench.ours(*command, cwd=store) for name, command in commands.items()}
    return f"KiVA, {bench.sql('SELECT count(*) AS n FROM kiva_answers', store)[0]['n']:,} released answers", results


def on_the_fly(bench, length):
    sources = {
        "drawn objects": [],
        "the authors' objects": [bench.checkout("kiva") / "untransformed objects" / ACHIRAL],
    }
    results = {name: job(bench, sys.executable, "dataset", length, *objects) for name, objects in sources.items()}
    return f"The on-the-fly dataset, {length:,} trials, start-up left out", results


def commands(bench):
    (data, n), released = copied_data(bench, 10), bench.checkout("kiva") / "model_data"
    sizes = {
        on_trihe: [(data, 20), (data, n)],
        on_kiva: [released / "KiVA" / "gpt4_single_image", released],
        on_the_fly: [10, bench.scaled(1450)],
    }
    for measure, inputs in sizes.items():
        for size in inputs:
            title, results = measure(bench, size)
            rows = [[f"`{name}`", result.wall, result.cpu, round(result.peak_mb)] for name, result in results.items()]
            table(title, ["", "Time, s", "CPU, s", "Peak, MB"], rows)


CASES = {"commands": commands}
