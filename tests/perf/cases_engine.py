"""The engine and the store, on Tri-HE."""

import ast
import json
from functools import partial
from itertools import count

from harness import HERE, table
from server import N_CLAIMS

from vlm_judges.claims import reference_parts
from vlm_store.store import Store

N_QUESTIONS = 1226
PIPELINE_CALLS = 2 + N_CLAIMS


def entries(bench):
    return json.loads((bench.checkout("trihe") / "data" / "tri-he.json").read_text())


def questions(bench):
    """The first questions of the release, as many as the scale asks for."""
    return [
        {
            "image": str(bench.checkout("trihe") / "data" / "usage_figures" / f"{image_id}.jpg"),
            "text": instance["question"],
            "references": str([reference_parts(text) for text in entry["triplets"]]),
            "objects": str(entry["all_object"]),
            "gold": instance,
        }
        for image_id, entry in entries(bench).items()
        for instance in entry["instance"]
    ][: bench.scaled(N_QUESTIONS)]


def authors_prompts(bench):
    def constant(script, name):
        tree = ast.parse((bench.checkout("trihe") / script).read_text())
        return next(n.value.value for n in tree.body if isinstance(n, ast.Assign) and ast.unparse(n.targets[0]) == name)

    return {
        "extract": constant("bschecker/extractor/gpt4_extractor.py", "GPT4_TRIPLET_EXTRACTION_PROMPT"),
        "judge": constant("gpt4_judge.py", "evaluate_instruction"),
        "system": "You judge claims.",  # Theirs is one line too.
    }


def copied_data(bench, copies):
    """The release several times over. A JPEG comment makes each copy of an image a new image."""
    data, grown = bench.folder(), {}
    (data / "usage_figures").mkdir()
    chosen = list(entries(bench).items())[: bench.scaled(300)]
    for copy in range(copies):
        for image_id, entry in chosen:
            jpeg = (bench.checkout("trihe") / "data" / "usage_figures" / f"{image_id}.jpg").read_bytes()
            comment = b"\xff\xfe\x00\x06%04d" % copy
            (data / "usage_figures" / f"{copy}-{image_id}.jpg").write_bytes(jpeg[:2] + comment + jpeg[2:])
            grown[f"{copy}-{image_id}"] = entry
    (data / "tri-he.json").write_text(json.dumps(grown))
    return data, sum(len(entry["instance"]) for entry in grown.values())


def judge_flags(url):
    return ["--judge", "llm", "--judge-model", "judge", "--extractor-model", "extractor", "--judge-base-url", url]


def trihe(bench, *flags, judged=False, data=None, model="model", url=None, **how):
    """Our run with default settings, on the release or on `copied_data`."""
    folder, n = data or (bench.checkout("trihe"), bench.scaled(N_QUESTIONS))
    url = url or bench.url
    command = ["run", "--bench", "trihe", "--data", folder, "--limit", n, "--model", model, "--base-url", url]
    command += judge_flags(url) if judged else ["--judge", "none"]
    return bench.ours(*command, *flags, **{"calls": n * PIPELINE_CALLS if judged else n} | how)


def race(bench, title, peers, *, judged):
    chosen, job = questions(bench), bench.folder() / "job.json"
    work = {
        "questions": [question | {"gold": None} for question in chosen],
        "prompts": judged and authors_prompts(bench),
    }
    job.write_text(json.dumps({"url": bench.url, "concurrency": 32} | work))
    due = {"calls": len(chosen) * (PIPELINE_CALLS if judged else 1), "images": len(chosen)}

    def peer(name, *arguments):
        script = HERE / f"peer_{name.replace('-', '_')}.py"
        return partial(bench.run, bench.python(name), script, job, *arguments, **due)

    peers = {} if bench.options.no_peers else peers
    contenders = {"orchestrator": partial(trihe, bench, judged=judged, **due)}
    contenders |= {f"bare loop, {library}": peer("bare", library) for library in ("aiohttp", "httpx2")}
    ours, bare, _, *others = bench.compare(title, contenders | {name: peer(name) for name in peers})
    for (name, lead), other in zip(peers.items(), others, strict=True):
        bench.target(f"{title}: faster than {name}", other.wall / ours.wall, "x", least=lead)
    bench.target(f"{title}: time over the bare loop's", ours.wall / bare.wall, "x", most=2 if judged else 1.5)
    return ours


def answers(bench):
    ours = race(bench, "Tri-HE's answers", {"evalscope": 5, "inspect-ai": 15}, judged=False)
    bench.target("Tri-HE's answers: peak memory", ours.peak_mb, " MB", most=200)


def pipeline(bench):
    race(bench, "The full pipeline", {"inspect-ai": 15}, judged=True)


def fullness(bench):
    rows = []
    for latency, concurrency, copies in ((0.2, 32, 1), (2.0, 1024, 10)):
        data, concurrency = copied_data(bench, copies), bench.scaled(concurrency, least=8)
        name = f"{latency:g} s latency, concurrency {concurrency:,}"
        run = partial(trihe, bench, "--concurrency", concurrency, data=data, latency=latency)
        ours = bench.best({name: run})[name]
        rows.append([name, ours.calls, ours.wall, ours.cpu, round(ours.peak_mb), ours.in_flight])
        bench.target(f"Server kept full at {name}", 100 * ours.in_flight / concurrency, "%", least=95)
    columns = ["", "Calls", "Time, s", "CPU, s", "Peak, MB", "Mean in flight, from first reply to last request"]
    table("Keeping a slow server full", columns, rows)


def startup(bench):
    contenders = {"`--help`": partial(bench.ours, "--help")}
    for name, judged in (("answers", False), ("full pipeline", True)):
        finished = trihe(bench, judged=judged).cwd
        contenders[f"first run, {name}"] = partial(trihe, bench, judged=judged)
        contenders[f"rerun, {name}"] = partial(trihe, bench, judged=judged, cwd=finished, calls=0)
    shown, answered, answered_again, judged, judged_again = bench.compare("Starting and rerunning", contenders)
    bench.target("`--help`", shown.wall, " s", most=0.2)
    for name, first, again in (("answers", answered, answered_again), ("full pipeline", judged, judged_again)):
        bench.target(f"Launch to first request, {name}", first.first, " s", most=0.8)
        bench.target(f"Rerun over first run, {name}", again.wall / first.wall, "x", most=0.33)


def growth(bench):
    sizes = {"the items": copied_data(bench, 1), "ten times the items": copied_data(bench, 10)}
    for name, judged in (("answers", False), ("full pipeline", True)):
        contenders = {size: partial(trihe, bench, judged=judged, data=data) for size, data in sizes.items()}
        small, large = bench.compare(f"Growth, {name}", contenders)
        bench.target(f"Ten times the items, {name}: time (linear)", large.wall / small.wall, "x", most=10)
        bench.target(f"Ten times the items, {name}: memory (flat)", large.peak_mb / small.peak_mb, "x", most=1.25)


def crowded_store(bench, n_calls):
    """A real run, and copies of all its rows under new ids and keys but in the same scopes."""

    def renewed(name):
        return f"left(sha256({name} || $copy), length({name}))"

    ids = ("run_id", "recipe", "request_key", "call_id", "answer_call_id", "extraction_call_id")
    new = {name: renewed(name) for name in ids}
    new["call_ids"] = f"[{renewed('id')} FOR id IN call_ids]"
    new["claims"] = f"[struct_update(c, call_id := {renewed('c.call_id')}) FOR c IN claims]"
    real = trihe(bench, judged=True)
    with Store(real.cwd / "results.duckdb").connection(write=True) as db:
        listing = """SELECT table_name, list(column_name) AS columns FROM duckdb_columns()
            SEMI JOIN duckdb_tables() USING (table_oid) GROUP BY table_name HAVING 'run_id' IN columns"""
        for name, columns in db.execute(listing).fetchall():
            changes = ", ".join(f"{new[column]} AS {column}" for column in columns if column in new)
            db.execute(f"CREATE OR REPLACE TEMP TABLE original AS FROM record.{name}")
            for copy in range(n_calls // real.calls):
                db.execute(f"INSERT INTO record.{name} SELECT * REPLACE ({changes}) FROM original", {"copy": str(copy)})
    return real.cwd


def million(bench):
    crowded, seeds = crowded_store(bench, bench.scaled(1_000_000)), count(1)
    n_calls = bench.sql("SELECT count(DISTINCT request_key) AS n FROM calls", crowded)[0]["n"]
    name = f"{n_calls:,} calls stored ({(crowded / 'results.duckdb').stat().st_size / 1e9:.1f} GB)"

    def new_run(cwd):
        return trihe(bench, "--seed", next(seeds), judged=True, cwd=cwd)  # Under a new seed nothing is replayed.

    def race_stores(title, step, other, cwd):
        small, large = bench.compare(title, {other: partial(step, cwd=cwd), name: partial(step, cwd=crowded)})
        bench.target(f"{title}: slower with {name}", large.wall - small.wall, " s", most=2)
        return small.cwd

    one_run = race_stores("A new run", new_run, "a new store", None)
    commands = {
        "`sql`, one run's scores": ["sql", "FROM trihe_scores WHERE run_id = (SELECT max(run_id) FROM record.runs)"],
        "`sql`, every run's scores": ["sql", "FROM trihe_scores"],
        "`report`": ["report"],
    }
    for title, command in commands.items():
        race_stores(title, partial(bench.ours, *command), "one run stored", one_run)


CASES = {case.__name__: case for case in (answers, pipeline, fullness, startup, growth, million)}
