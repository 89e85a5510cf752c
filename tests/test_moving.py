"""`merge` and `rm`, and the version that is stored with a run."""

import subprocess
import sys
import tarfile
import tomllib
from pathlib import Path

import duckdb
import pytest

import golden
import trihe_script as script
import vlm_orchestrator
from vlm_store import VERSION, merging, removing, schema
from vlm_store.errors import StoreError
from vlm_store.runs import find_run
from vlm_store.store import Store

SAMPLED = """
from vlm_orchestrator import user

def items(data):
    return [{"id": "only"}]

async def evaluate(item, task):
    return {"number": int((await task.ask("model", [user("Any number?")])).text)}
"""


@pytest.fixture
def server(servers, tmp_path):
    script.write_data(tmp_path / "data")
    return servers(script.respond, ["fake", "second"])


@pytest.fixture
def run(server):
    """Runs Tri-HE, and gives the run's id."""

    def run(db="results.duckdb", **options):
        judge = {"judge": "llm", "judge_model": "fake", "judge_base_url": server.url}
        options = {"model": "fake", "base_url": server.url, "data": "data", **judge, **options}
        return vlm_orchestrator.run("trihe", db=db, **options).run_ids[0]

    return run


def rows(path, query):
    return Store(path).query(query).rows


def contents(path):
    with Store(path).connection() as db:
        tables = {name: db.execute(f"FROM record.{name}").fetchall() for name in schema.journalled_tables()}
    return {name: sorted(map(repr, found)) for name, found in tables.items()}, images(path)


def images(path):
    return {image.name: image.read_bytes() for image in Store(path).images.glob("*")}


def files(name):
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*") if path.parts[0].startswith(name)}


def merge(source, into):
    return merging.merge(Store(into), Store(source), [run["run_id"] for run in merging.runs_in(Store(source))])


def test_stores_merge_once_and_their_runs_go_on_without_paying_again(run, server, cli):
    run("one.duckdb", limit=5)
    run("two.duckdb", model="second")
    before = files("one") | files("two")
    assert "1 run, of which 1 new" in cli("merge", "one.duckdb", "two.duckdb").stderr
    merged = contents("results.duckdb")
    assert cli("merge", "two.duckdb", "one.duckdb").stderr.count("Added 0 calls and 0 images") == 2
    assert (contents("results.duckdb"), files("one") | files("two")) == (merged, before)
    assert rows("results.duckdb", "SELECT count(*) FROM calls") == [
        (len(server.chats + server.controls + server.probes),)
    ]
    assert merged[1] == images("two.duckdb")

    n_before = len(server.chats)
    run(model="second")
    assert len(server.chats) == n_before
    run("one.duckdb")
    merge("one.duckdb", "results.duckdb")
    assert Store("results.duckdb").rows(script.SIX_SCORES) == [pytest.approx(script.expected_scores(Path("data")))] * 2


def test_one_run_goes_to_a_co_author_with_the_replies_that_another_paid_for(run, server, cli):
    run(label="Zanzibar")
    shared = run(model="second", label="shared", limit=3)  # Its judge's replies are the first run's.
    cli("merge", "results.duckdb", "--run", "shared", "--db", "ada/one.duckdb")
    for query in ("FROM trihe_scores", "FROM trihe_claims"):
        expected = rows("results.duckdb", f"{query} WHERE run_id = '{shared}' ORDER BY ALL")
        assert rows("ada/one.duckdb", f"{query} ORDER BY ALL") == expected
    used = "SELECT call_id, request, response FROM calls WHERE call_id IN (SELECT unnest(call_ids) FROM items WHERE {})"
    assert sorted(rows("ada/one.duckdb", f"SELECT call_id, request, response {script.ITEM_CALLS}")) == sorted(
        rows("results.duckdb", used.format(f"run_id = '{shared}'"))
    )
    assert rows("ada/one.duckdb", "SELECT count(DISTINCT run_id) FROM calls") == [(2,)]
    assert 0 < len(images("ada/one.duckdb")) < len(images("results.duckdb"))
    assert b"Zanzibar" not in Path("ada/one.duckdb").read_bytes()

    assert "No run in" in cli("merge", "results.duckdb", "--run", "typo", "--db", "new.duckdb", status=2).stderr
    assert not files("new")


def test_the_same_run_from_two_machines_is_not_mixed(run, cli):
    run_id = run("one.duckdb", limit=2)
    assert run(limit=2) == run_id
    before = contents("results.duckdb")
    refused = cli("merge", "one.duckdb", status=2).stderr
    assert ("different replies" in refused, run_id in refused, contents("results.duckdb")) == (True, True, before)
    with pytest.raises(StoreError, match="is the store that --db names"):
        merge("results.duckdb", "results.duckdb")


def test_a_run_may_get_another_judge_in_each_store(run):
    run("one.duckdb", judge="none", limit=4)
    merge("one.duckdb", "results.duckdb")
    run("one.duckdb", limit=4)
    run(judge_model="second", limit=4)
    merge("one.duckdb", "results.duckdb")
    assert rows("results.duckdb", "SELECT judge_model FROM trihe_scores ORDER BY 1") == [("fake",), ("second",)]


def test_a_store_of_the_first_release_is_merged_with_its_journals_and_left_as_it_is(cli):
    with tarfile.open(golden.FIXTURES / "format-1-store.tar.gz") as archive:
        archive.extractall("old", filter="data")
    for manifest in Path("old/results.duckdb.files/batches").iterdir():
        manifest.unlink()  # Gives its open job up.
    before = files("old")
    cli("merge", "old/results.duckdb")
    assert files("old") == before
    assert contents("results.duckdb")[0] == contents("old/results.duckdb")[0]
    assert rows("results.duckdb", "SELECT DISTINCT version FROM runs") == [("0.1.0",)]


def test_rm_asks_keeps_what_others_use_and_leaves_no_trace(run, server, cli, monkeypatch):
    def with_a_secret(chat):
        is_secret = script.stage_of(chat) == "answer" and chat.model == "fake"
        return script.respond(chat) + (" Zanzibar." if is_secret else "")

    server.respond = with_a_secret
    run(label="gone")
    kept = run(model="second", label="kept", limit=3)
    Store("results.duckdb").query("CREATE TABLE mine AS SELECT 42 AS n; CREATE VIEW my_view AS FROM mine")
    Path("results.duckdb").chmod(0o640)
    before = contents("results.duckdb")
    scores = rows("results.duckdb", f"FROM trihe_scores WHERE run_id = '{kept}'")
    used = rows("results.duckdb", f"SELECT DISTINCT unnest(call_ids) FROM items WHERE run_id = '{kept}' ORDER BY 1")
    assert b"Zanzibar" in Path("results.duckdb").read_bytes()

    assert "--yes" in cli("rm", "gone", status=2).stderr
    asked = cli("rm", "gone", stdin="n\n", status=1).stderr
    n_before = len(rows("results.duckdb", "FROM calls"))
    assert ("that other runs use" in asked, contents("results.duckdb")) == (True, before)
    cli("rm", "gone", stdin="y\n")
    assert f"deletes {n_before - len(rows('results.duckdb', 'FROM calls'))} calls" in asked
    assert rows("results.duckdb", "FROM trihe_scores") == scores
    assert rows("results.duckdb", f"SELECT call_id {script.ITEM_CALLS} AND request IS NOT NULL ORDER BY 1") == used
    assert not any(data and b"Zanzibar" in data for data in files("results").values())
    assert set(images("results.duckdb").values()) == {
        image for chat in server.chats + server.probes if chat.model == "second" for image in chat.images
    }
    assert (rows("results.duckdb", "FROM my_view"), Path("results.duckdb").stat().st_mode & 0o777) == ([(42,)], 0o640)
    with duckdb.connect("results.duckdb", read_only=True) as stock_client:
        assert stock_client.sql("FROM trihe_scores").fetchall() == scores

    removing.remove(Store("results.duckdb"), [kept])
    assert contents("results.duckdb") == ({table: [] for table in schema.journalled_tables()}, {})


def test_a_label_names_its_newest_run_but_rm_wants_an_id(cli):
    store = Store("results.duckdb")
    with store.journal() as journal:
        for run_id in ("older", "newer", "older"):
            journal.append("runs", run_id=run_id, label="twice", settings={}, options={}, prompts={})
        journal.append("calls", call_id="paid", run_id="older", cost_usd=1.25)
        for run_id in ("older", "newer"):
            journal.append("calls", call_id=f"{run_id}-answer", run_id=run_id, scope="weights", cost_usd=0.5)
        journal.append("calls", call_id="probe", run_id="older", stage="probe")
    assert find_run(store, "twice").id == "newer"
    refused = cli("rm", "twice", "--yes", status=2).stderr
    assert ("older" in refused, "newer" in refused) == (True, True)
    assert "3 calls, which cost $1.75" in cli("rm", "old", "--yes").stderr
    assert rows("results.duckdb", "SELECT call_id FROM calls ORDER BY 1") == [("newer-answer",)]


def test_a_table_that_is_added_later_moves_with_its_run_and_its_replies(monkeypatch):
    Path("later.sql").write_text(
        """CREATE TABLE record.later (run_id VARCHAR, deep STRUCT(call_id VARCHAR)[], recorded_at TIMESTAMP);
        CREATE TABLE record.doubts (run_id VARCHAR, call_prefix VARCHAR, recorded_at TIMESTAMP);"""
    )
    monkeypatch.setattr(schema, "_SCRIPTS", [*schema._SCRIPTS, (schema.FORMAT, Path("later.sql"))])
    store = Store("results.duckdb")
    with store.journal() as journal:
        for run_id in ("payer", "user"):
            journal.append("runs", run_id=run_id)
            journal.append("later", run_id=run_id, deep=[{"call_id": "a1"}])
        for prefix in "ab":
            journal.append("calls", run_id="payer", call_id=f"{prefix}1")
            journal.append("doubts", run_id="payer", call_prefix=prefix)
    merging.merge(Store("copy.duckdb"), store, ["user"])
    removing.remove(store, ["payer"])
    assert contents("copy.duckdb") == contents("results.duckdb")
    left = "SELECT later.run_id, call_id, call_prefix FROM record.later, record.calls, record.doubts"
    assert rows("results.duckdb", left) == [("user", "a1", "a")]


KILLED = """
import os, sys
from vlm_orchestrator.cli import main
from vlm_store import merging, removing

def dying(*args):
    step(*args)
    os.kill(os.getpid(), 9)

step, {step} = {step}, dying
main()
"""


@pytest.mark.parametrize(
    ("step", "command"), [("merging._copy_rows", "merge one.duckdb"), ("removing._copy", "rm last --yes")]
)
def test_a_kill_in_the_middle_changes_no_row_and_the_command_can_be_repeated(run, cli, step, command):
    run("one.duckdb", model="second", limit=1)
    run(limit=1)
    before = contents("results.duckdb")
    assert subprocess.run([sys.executable, "-c", KILLED.format(step=step), *command.split()]).returncode == -9
    assert contents("results.duckdb") == before
    cli(*command.split())
    assert len(rows("results.duckdb", "FROM runs")) == (2 if "merge" in command else 0)
    assert not list(Path().glob(".results*"))


def test_a_run_keeps_the_version_that_began_it(run, cli):
    run(limit=1)
    declared = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]["version"]
    assert rows("results.duckdb", "SELECT version FROM runs") == [(declared,)]
    assert cli("--version").stdout.strip() == VERSION == declared
    Store("results.duckdb").query("UPDATE record.runs SET version = NULL")
    run(limit=2)
    assert rows("results.duckdb", "SELECT version FROM runs") == [("0.1.0",)]


def test_a_merged_run_keeps_to_its_own_replies_where_another_asked_the_same(servers):
    server = servers(lambda chat: str(len(server.chats)))
    for name in ("first", "second"):
        Path(f"{name}.py").write_text(SAMPLED)

    def score(name, db):
        (run_id,) = vlm_orchestrator.run(f"{name}.py", base_url=server.url, temperature=1, db=db).run_ids
        return rows(db, f"SELECT mean FROM custom_scores WHERE run_id = '{run_id}'")

    score("first", "results.duckdb")
    its_own = score("second", "two.duckdb")
    merge("two.duckdb", "results.duckdb")
    assert score("second", "results.duckdb") == its_own != score("first", "results.duckdb")
