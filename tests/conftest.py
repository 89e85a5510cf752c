import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings
from typer.testing import CliRunner

import trihe_script
from fake_server import FakeServer
from vlm_orchestrator.cli import app

os.environ["OMP_NUM_THREADS"] = "1"  # Two test workers share two cores, and PyTorch's threads would fight them.
# A background job ignores SIGINT, and the commands that tests start would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=100)
settings.load_profile("seeded")

COMMAND = str(Path(sys.executable).with_name("orchestrator"))
ONCE = ("--data", "--base-url", "--judge-model", "--judge-base-url")  # A test's own value replaces the fixture's.
NOWHERE = "http://127.0.0.1:9"


@pytest.fixture(scope="session")
def blanks(tmp_path_factory):
    """The one part of the cache that tests share, since making an empty store would be a tenth of their time."""
    return tmp_path_factory.mktemp("blanks")


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path, blanks):
    """No test can reach OpenAI or GitHub, or touch the user's cache, keys or results."""
    for name in list(os.environ):
        if name.startswith("OPENAI_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("OPENAI_BASE_URL", f"{NOWHERE}/v1")
    monkeypatch.setenv("ORCHESTRATOR_DATA_SOURCE", str(tmp_path / "no-mirror"))
    monkeypatch.setenv("ORCHESTRATOR_CACHE", str(tmp_path / "cache"))
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache" / "blanks").symlink_to(blanks)
    monkeypatch.setenv("ORCHESTRATOR_PORTS", "1,7,9")
    monkeypatch.setenv("COLUMNS", "200")
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def shared():
    """The folder of reference data and expected values."""
    if not (folder := os.environ.get("ORCHESTRATOR_SHARED")):
        pytest.skip("ORCHESTRATOR_SHARED does not name the folder of reference data")
    return Path(folder)


@pytest.fixture
def cli():
    """Run the installed command in the test's folder, and check its exit status."""

    def run(*args, status=0, env=None, stdin="", timeout=240):
        done = subprocess.run(
            [COMMAND, *map(str, args)],
            capture_output=True,
            text=True,
            input=stdin,
            timeout=timeout,
            env={**os.environ, **(env or {})},
        )
        assert "Traceback" not in done.stderr, done.stderr
        assert done.returncode == status, done.stderr + done.stdout
        return done

    return run


@pytest.fixture
def sql():
    """Rows of a query through `orchestrator sql`, in this process, since starting one takes longer than the query."""

    def rows(query, *args):
        done = CliRunner().invoke(app, ["sql", query, "--format", "json", *map(str, args)], catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return json.loads(done.stdout)

    return rows


@pytest.fixture
def servers():
    """Makes OpenAI-compatible servers on loopback, and stops them after the test."""
    made = []

    def make(*args, **kwargs):
        made.append(FakeServer(*args, **kwargs).start())
        return made[-1]

    yield make
    for server in made:
        server.stop()


@pytest.fixture
def trihe(servers, cli, tmp_path):
    """Makes a server that is both model and judge, and a function that runs Tri-HE against it."""

    def make(respond=trihe_script.respond, *, judge="llm", data=None, n_images=4, **server_settings):
        server = servers(respond, **server_settings)
        data = data or trihe_script.write_data(tmp_path / "data", n_images)
        command = ["run", "--bench", "trihe", "--data", data, "--model", "fake", "--base-url", server.url]
        command += ["--judge", judge, "--judge-model", "fake", "--judge-base-url", server.url]

        def run(*flags, **settings):
            replaced = [n for n, word in enumerate(command) if word in flags and word in ONCE]
            kept = [word for n, word in enumerate(command) if n not in replaced and n - 1 not in replaced]
            return cli(*kept, *flags, **settings)

        run.command = command
        return server, run

    return make


@pytest.fixture
def background():
    """Starts the command without waiting for it, and kills what is left after the test."""
    started = []

    def start(*args, **settings):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        started.append(subprocess.Popen([COMMAND, *map(str, args)], **pipes, **settings))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()
