"""What docs/architecture.md says can be added, added to a copy of the source; and the migration that this brings."""

import asyncio
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import duckdb
import pytest

import golden
from fake_openai import Batches
from test_golden import GOLDEN, unpack_old_store
from vlm_orchestrator.benchmarks.registry import RunOptions, family_for
from vlm_orchestrator.endpoints.connector import Connector
from vlm_orchestrator.endpoints.endpoint import Endpoint
from vlm_orchestrator.endpoints.outcomes import Completion, Usage
from vlm_orchestrator.endpoints.requests import Dialect, Request
from vlm_orchestrator.engine.session import Session
from vlm_orchestrator.report.narration import Narrator
from vlm_store.schema import FORMAT

ROOT, THIRD = Path(__file__).parents[1], Path(__file__).with_name("third_benchmark")


def replace_once(file, old, new):
    text = file.read_text()
    assert text.count(old) == 1, old
    file.write_text(text.replace(old, new))


@pytest.fixture(scope="module")
def with_sums(tmp_path_factory):
    """The environment of a release that has a third benchmark, and so a later format."""
    source = tmp_path_factory.mktemp("source")
    for package in ("orchestrator/vlm_orchestrator", "store/vlm_store"):
        shutil.copytree(ROOT / package, source / Path(package).name)
    benchmarks, store = source / "vlm_orchestrator/benchmarks", source / "vlm_store"
    (benchmarks / "sums").mkdir()
    shutil.copy(THIRD / "family.py", benchmarks / "sums")
    shutil.copy(THIRD / "format.sql", store / f"formats/{FORMAT + 1}_sums.sql")
    shutil.copy(THIRD / "views.sql", store / "views/2_sums.sql")

    registry, joins = benchmarks / "registry.py", store / "views/3_benchmarks.sql"
    imported = "from vlm_orchestrator.benchmarks.sums.family import SumsFamily, SumsOptions\nFAMILIES: "
    replace_once(registry, "\nFAMILIES: ", f"\n{imported}")
    replace_once(registry, "CustomFamily())", "CustomFamily(), SumsFamily())")
    replace_once(registry, "class RunOptions(", "class RunOptions(SumsOptions, ")
    values = "SELECT run_id, '', NULL, 'right', item, item, is_right::INTEGER FROM record.sums_answers"
    replace_once(joins, "FROM main.custom_values;", f"FROM main.custom_values UNION ALL {values};")
    losses = "SELECT run_id, -accuracy, NULL, NULL, NULL FROM main.sums_scores"
    joins.write_text(f"{joins.read_text().rstrip().removesuffix(';')} UNION ALL {losses};")
    return {"PYTHONPATH": str(source)}


def test_a_third_benchmark_touches_two_existing_files(with_sums, servers, cli):
    def respond(chat):
        return "3" if chat.model == "guesses" else str(sum(map(int, chat.text.split("+"))))

    server = servers(respond, ["adds", "guesses"])
    run = ("run", "--base-url", server.url, "--model", "adds", "--model", "guesses", "--label", "x", "--addend", 2)
    assert re.findall(r" (\d+\.0) ", cli(*run, "--bench", "sums", env=with_sums).stdout) == ["100.0", "25.0"]
    assert "--addend does not apply" in cli(*run, "--bench", "kiva", env=with_sums, status=2).stderr
    board = json.loads(cli("report", "--format", "json", env=with_sums).stdout)
    assert [(row["rank"], row["model"]) for row in board] == [(1, "adds"), (2, "guesses")]
    assert "-75.0" in cli("compare", "x/adds", "x/guesses", env=with_sums).stdout
    assert "1 + 2" in cli("show", "x/adds", "1", env=with_sums).stdout
    cli("report", "--html", "site", env=with_sums)
    assert "Sums" in Path("site/index.html").read_text()
    assert "Upgrade" in cli("runs", status=2).stderr


COUNTS = "SELECT (FROM record.meta SELECT format), (SELECT count(*) FROM calls)"
DIES = """
import os, signal
from vlm_store import database, schema, store

class Dying:
    "A connection that is killed just before or after its first commit, which is the migration's."
    def __init__(self, db): self.db = db
    def __getattr__(self, name): return getattr(self.db, name)
    def commit(self):
        if {after}: self.db.commit()
        os.kill(os.getpid(), signal.SIGKILL)

migrate = schema.migrate
schema.migrate = lambda db: migrate(Dying(db))
store.Store("results.duckdb").fold()
"""


def counts(cli, env):
    (row,) = json.loads(cli("sql", COUNTS, "--format", "json", env=env).stdout)
    return list(row.values())


def n_calls_in_old_store():
    return next(n for query, (n, _) in GOLDEN["old_store"].items() if query.endswith("FROM calls"))


@pytest.mark.parametrize("after", [False, True])
def test_a_kill_during_a_migration_loses_and_doubles_nothing(with_sums, cli, after):
    unpack_old_store()
    killed = subprocess.run([sys.executable, "-c", DIES.format(after=after)], env=os.environ | with_sums)
    assert killed.returncode == -9
    with duckdb.connect("results.duckdb", read_only=True) as db:
        assert db.sql("SELECT format FROM record.meta").fetchall() == [(FORMAT + 1 if after else 1,)]
    assert counts(cli, with_sums) == [FORMAT + 1, n_calls_in_old_store()]
    assert not list(Path("results.duckdb.files/journal").glob("*.jsonl"))


def test_an_old_store_that_cannot_be_written_reads_as_the_new_format(with_sums, cli):
    unpack_old_store()
    with duckdb.connect("results.duckdb", read_only=True):
        assert counts(cli, with_sums) == [1, n_calls_in_old_store()]
        assert json.loads(cli("sql", "FROM sums_scores", "--format", "json", env=with_sums).stdout) == []


def test_a_migrated_store_takes_up_its_open_batch_job(with_sums, servers, cli):
    unpack_old_store()
    golden.write_inputs()
    batches = Batches()
    vars(batches).update(json.loads(Path("batches.json").read_text()))
    server = servers(golden.respond, golden.MODELS, routes=batches.routes)
    cli("resume", "batched", "--data", "photos", env=with_sums | golden.environment(server))
    assert (server.chats, len(batches.jobs), len(batches.answered)) == ([], 1, 12)


class Function(Endpoint):
    model, concurrency = "a function", 4

    def identity(self, origin=None):
        return {"url": None, "model": self.model}

    def request(self, messages, decoding):
        return Request(self.model, {}, messages, Dialect(False, False, False))

    async def send(self, request, listener):
        listener.replied(Completion("ok", "I count 2.", None, None, Usage(), ""), 0)


def test_something_other_than_a_server_can_answer_the_engine(sql):
    class ToFunction(Connector):
        async def models(self):
            return {"function": Function()}

    options = RunOptions(ROOT / "examples/count_dots.py")
    asyncio.run(Session(options, family_for(options), Narrator(), connector=ToFunction).execute())
    assert sql("SELECT model, mean FROM custom_scores WHERE metric = 'correct'") == [
        {"model": "a function", "mean": pytest.approx(1 / 6)}
    ]


def test_the_lower_layers_and_the_report_name_no_benchmark():
    for layer in ("core", "endpoints", "engine", "report"):
        for file in (ROOT / "orchestrator/vlm_orchestrator" / layer).rglob("*.*"):
            assert file.suffix == ".pyc" or not re.search(r"kiva|tri-?he", file.read_text(), re.IGNORECASE), file
