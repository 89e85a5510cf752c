"""The wheel, installed outside the checkout with no extras. `make check-wheel` runs this; it needs a package index."""

import subprocess
import sys
from pathlib import Path

import pytest

import trihe_script as script

ROOT = Path(__file__).parents[1]


@pytest.mark.timeout(1800)
def test_the_wheel_runs_both_benchmarks_and_writes_a_report(servers, tmp_path):
    def call(*words, status=0):
        done = subprocess.run(list(map(str, words)), capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        return done

    call(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", "dist", ROOT)
    call(sys.executable, "-m", "venv", "env")
    call("env/bin/pip", "install", "--constraint", ROOT / "constraints.txt", *Path("dist").glob("*.whl"))
    assert not list(Path("env").glob("lib/*/site-packages/torch"))
    assert sum(path.lstat().st_blocks * 512 for path in Path("env").rglob("*")) < 250e6

    command, data = "env/bin/orchestrator", script.write_data(tmp_path / "data")
    judge, solver = servers(script.respond), servers(lambda chat: "(A)" if len(chat.messages) > 3 else "(5)")
    trihe = (command, "run", "--bench", "trihe", "--data", data, "--base-url", judge.url)
    assert '".[local]"' in call(*trihe, status=2).stderr
    assert "Hallu-I" in call(*trihe, "--judge-base-url", judge.url).stdout
    call(command, "generate", "--level", "kiva-adults", "--transformation", "Colour")
    assert "33.3" in call(command, "run", "--bench", "kiva-adults", "--data", "trials", "--base-url", solver.url).stdout
    call(command, "report", "--html", "site")
    assert "Hallu-I" in Path("site/index.html").read_text()
