"""Kills, signals, other processes and a failing disk."""

import asyncio
import json
import os
import random
import resource
import signal
import subprocess
import sys
import threading
import time

import duckdb
import pytest

import trihe_script as script
from trihe_script import SIX_SCORES

N_KILLS = int(os.environ.get("ORCHESTRATOR_KILLS", "4"))


async def slowly(chat):
    await asyncio.sleep(0.02)
    return script.respond(chat)


def wait_for_line(process, text):
    assert any(text in line for line in process.stderr), f"it never said {text!r}"


def test_kills_at_random_moments_cost_only_the_requests_in_flight(trihe, background, sql, tmp_path):
    server, run = trihe(slowly, n_images=6 * N_KILLS)
    rng, n_calls, n_in_flight = random.Random(0), script.n_calls(tmp_path / "data"), 0
    for _ in range(N_KILLS):
        process = background(*run.command, "--concurrency", 4)
        if rng.random() < 0.7:
            server.wait_for(min(n_calls, len(server.chats) + rng.randint(1, 60)))
            time.sleep(rng.random() * 0.02)
        else:  # While it starts, creates the store or folds what the last one left.
            time.sleep(rng.random() * 1.2)
        process.kill()
        process.communicate()
        n_in_flight += 4
    run()
    assert sql(SIX_SCORES) == [pytest.approx(script.expected_scores(tmp_path / "data"))]
    assert sql(f"SELECT count(*) AS n, count(DISTINCT request_key) AS keys {script.ITEM_CALLS}") == [
        {"n": n_calls, "keys": n_calls}
    ]
    assert len(server.chats) <= n_calls + n_in_flight
    print(f"{N_KILLS} kills, {n_calls} calls, {len(server.chats) - n_calls} paid twice")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_keeps_what_is_on_its_way(trihe, background, cli, sql, tmp_path, number):
    async def held(chat):
        await asyncio.to_thread(released.wait, 60)
        return script.respond(chat)

    released = threading.Event()
    server, run = trihe(held)
    process = background(*run.command, "--concurrency", 3)
    server.wait_for(3)
    process.send_signal(number)
    wait_for_line(process, "Waiting for 3 replies")
    released.set()
    command = process.stderr.read().splitlines()[-1].split()
    assert (process.wait(), len(server.chats), len(sql(script.ITEM_CALLS))) == (128 + number, 3, 3)
    cli(*command[1:])
    assert len(server.chats) == script.n_calls(tmp_path / "data")


def test_a_second_ctrl_c_ends_it_at_once_and_sql_answers_meanwhile(trihe, background, sql):
    async def only_the_first(chat):
        return "An answer." if chat is server.chats[0] else await asyncio.Future()

    server, run = trihe(only_the_first, judge="none")
    process = background(*run.command, "--concurrency", 1)
    server.wait_for(2)
    assert sql("SELECT status, n_calls FROM runs") == [{"status": "incomplete", "n_calls": 1}]
    process.send_signal(signal.SIGINT)
    wait_for_line(process, "Waiting for 1 reply")
    process.send_signal(signal.SIGINT)
    assert process.wait(20) == 130
    assert "orchestrator resume" in process.stderr.read()


def test_the_same_run_twice_and_another_beside_it(trihe, background, sql, tmp_path):
    server, run = trihe(slowly, judge="none", n_images=10)
    commands = ([], [], ["--temperature", 1])
    processes = [background(*run.command, "--concurrency", 1, *flags) for flags in commands]
    assert [process.wait(120) for process in processes] == [0, 0, 0]
    assert len(server.chats) == 60
    assert sql("SELECT n_calls, n_done FROM runs") == [{"n_calls": 30, "n_done": 30}] * 2


def test_a_reading_notebook_blocks_nothing(trihe, cli, sql, tmp_path):
    server, run = trihe()
    run("--limit", 2)
    with duckdb.connect("results.duckdb", read_only=True):
        assert "Hallu-I" in run().stdout
        assert "12 finished items" in run().stderr
        scores = json.loads(cli("sql", SIX_SCORES, "--format", "json").stdout)
        assert scores == [pytest.approx(script.expected_scores(tmp_path / "data"))]
    assert len(sql(script.ITEM_CALLS)) == len(server.chats) == script.n_calls(tmp_path / "data")
    with duckdb.connect("results.duckdb", read_only=True) as stock_client:
        assert stock_client.sql(f"SELECT count(*) {script.ITEM_CALLS}").fetchall() == [(len(server.chats),)]


def test_a_writing_client_is_named_and_waited_for(trihe, background, sql):
    server, run = trihe(judge="none")
    run("--limit", 2)
    with duckdb.connect("results.duckdb") as client:
        client.execute("CREATE TABLE mine AS SELECT 42 AS n")
        process = background(*run.command)
        wait_for_line(process, f"PID {os.getpid()}")
    assert (process.wait(60), len(server.chats)) == (0, 12)
    assert sql("FROM mine") == [{"n": 42}]


def test_a_full_disk_stops_the_spending_and_harms_nothing(trihe, background, sql, tmp_path):
    server, run = trihe(n_images=30)
    run("--limit", 3)
    n_before = len(server.chats)

    def little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (60_000, 60_000))

    process = background(*run.command, "--concurrency", 2, preexec_fn=little_room)
    stderr = process.communicate()[1]
    assert (process.returncode, "Cannot write" in stderr, "Traceback" in stderr) == (1, True, False), stderr
    assert len(server.chats) - len(sql("FROM calls")) <= 2
    assert n_before < len(server.chats) < n_before + 60
    run()
    assert sql(SIX_SCORES) == [pytest.approx(script.expected_scores(tmp_path / "data"))]


def test_a_read_only_folder_can_be_read_and_spends_nothing(trihe, tmp_path):
    server, run = trihe(judge="none")
    run("--limit", 2, "--db", "kept/results.duckdb")
    # Root may write anywhere, unless it gives that right up.
    as_user = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []

    def command(*args):
        words = [*as_user, sys.executable, "-m", "vlm_orchestrator", *map(str, args), "--db", "kept/results.duckdb"]
        return subprocess.run(words, capture_output=True, text=True)

    subprocess.run(["chmod", "-R", "a-w", "kept"], check=True)
    refused, listed = command(*run.command), command("runs")
    subprocess.run(["chmod", "-R", "u+w", "kept"], check=True)
    assert (refused.returncode, "Cannot write" in refused.stderr, len(server.chats)) == (2, True, 2)
    assert "complete" in listed.stdout


def test_files_that_are_not_our_store_are_left_alone(trihe, cli, tmp_path):
    server, run = trihe(judge="none")
    (tmp_path / "notes.csv").write_text("a,b\n1,2\n")
    with duckdb.connect("theirs.duckdb") as db:
        db.execute("CREATE TABLE runs (x INT)")
    run("--limit", 1, "--db", "newer.duckdb")
    cli("sql", "UPDATE record.meta SET format = 99", "--db", "newer.duckdb")
    cases = {
        "notes.csv": "not an orchestrator store",
        "theirs.duckdb": "not an orchestrator",
        "newer.duckdb": "Upgrade",
    }
    for name, message in cases.items():
        before = (tmp_path / name).read_bytes()
        assert message in run("--db", name, status=2).stderr
        assert (tmp_path / name).read_bytes() == before
    assert len(server.chats) == 1
