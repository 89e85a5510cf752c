"""The journal, the views' arithmetic, and the oldest released format."""

import gzip
import json
import signal
import tempfile
import threading
from pathlib import Path

import duckdb
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vlm_store import database, journal
from vlm_store.errors import StoreError
from vlm_store.store import Store

ANY_TEXT = st.text(st.characters(exclude_categories=()), max_size=30)


def messages(store):
    return [row["message"] for row in store.rows("SELECT message FROM attempts ORDER BY http_status")]


@settings(max_examples=8)
@given(st.lists(ANY_TEXT, min_size=1, max_size=12), st.lists(st.floats(0, 1), max_size=3))
def test_a_journal_read_at_any_byte_gives_each_whole_record_once(texts, shares):
    with tempfile.TemporaryDirectory() as folder:
        store = Store(Path(folder, "it's results.duckdb"))
        with store.journal() as writer:
            for n, text in enumerate(texts):
                writer.append("attempts", http_status=n, message=text)
            whole, expected = writer.path.read_bytes(), [text.encode(errors="replace").decode() for text in texts]
            for end in [*sorted(int(share * len(whole)) for share in shares), len(whole)]:
                writer.path.write_bytes(whole[:end])
                assert messages(store) == expected[: whole[:end].count(b"\n")]
        assert messages(store) == expected
        assert not list((store.folder / "journal").iterdir())


def test_a_death_in_the_middle_of_a_fold_doubles_and_loses_nothing(tmp_path, monkeypatch):
    store = Store(tmp_path / "results.duckdb")
    with store.journal() as writer:
        for n in range(6):
            writer.append("attempts", http_status=n, message=str(n))
    monkeypatch.setattr(journal, "CHUNK_BYTES", 150)
    insert = database._insert

    def die_after_the_second(*args):
        inserts.append(insert(*args))
        if len(inserts) == 2:
            raise SystemExit
        return inserts[-1]

    def die(*args, **kwargs):
        raise SystemExit

    inserts = []
    for module, name, dying in ((database, "_insert", die_after_the_second), (journal, "discard", die)):
        with monkeypatch.context() as patch, pytest.raises(SystemExit):
            patch.setattr(module, name, dying)
            store.fold()
    assert messages(store) == list("012345")


def test_damaged_lines_are_reported_and_the_rest_is_kept(tmp_path, cli):
    with Store("results.duckdb").journal() as writer:
        for n in range(4):
            writer.append("attempts", http_status=n)
    lines = writer.path.read_bytes().splitlines(keepends=True)
    writer.path.write_bytes(lines[0] + b"\0" * 40 + lines[1][20:] + lines[2] + lines[3][:25])
    done = cli("sql", "SELECT http_status FROM attempts ORDER BY 1", "--format", "csv")
    assert (done.stdout.split(), "1 damaged lines" in done.stderr) == (["http_status", "0", "2"], True)
    assert writer.path.with_suffix(".damaged").exists()


def test_the_shell_runs_a_script_and_errors_are_plain(cli):
    assert "no results" in cli("sql", "SELECT 1", status=2).stderr
    Store("results.duckdb").journal().close()
    script = "CREATE TABLE mine AS SELECT 'a;b' AS é;\n-- a remark\nSELECT é, é, 'nan'::DOUBLE AS x FROM mine"
    assert json.loads(cli("sql", "--format", "json", stdin=script).stdout.splitlines()[-1]) == [
        {"é": "a;b", "é_1": "a;b", "x": None}
    ]
    assert "nothing_here" in cli("sql", "FROM nothing_here", status=2).stderr
    with duckdb.connect("results.duckdb") as db:
        ((tags,),) = db.sql("SELECT tags FROM duckdb_databases() WHERE path IS NOT NULL").fetchall()
    assert tags["storage_version"].startswith("v1.0.0")


def test_a_users_table_under_one_of_our_names_can_still_be_read_and_moved(tmp_path):
    store = Store(tmp_path / "results.duckdb")
    with store.journal() as writer:
        store.query("DROP VIEW attempts; CREATE TABLE attempts (n INT); UPDATE record.meta SET views = 'older'")
        writer.append("attempts", message="kept")
    with pytest.raises(StoreError, match="attempts"):
        store.fold()
    assert messages(store) == ["kept"]
    store.query("ALTER TABLE attempts RENAME TO mine")
    assert (store.fold(), messages(store)) == (True, ["kept"])


def test_ctrl_c_during_a_query_is_an_ordinary_ctrl_c(tmp_path):
    store = Store(tmp_path / "results.duckdb")
    store.journal().close()
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt), store.connection() as db:
        threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
        db.execute("SET threads = 1; SELECT sum(hash(range)) FROM range(3_000_000_000)").fetchall()
    signal.signal(signal.SIGINT, previous)


def test_a_store_of_format_1_opens_whole(tmp_path, sql):
    """The fixture holds a Tri-HE run and a KiVA run of the scripted test models. It must never be written again."""
    fixture = Path(__file__).with_name("fixtures")
    (tmp_path / "results.duckdb").write_bytes(gzip.decompress((fixture / "format-1.duckdb.gz").read_bytes()))
    for query, rows in json.loads((fixture / "format-1.json").read_text()).items():
        assert sql(query) == [pytest.approx(row) for row in rows]
