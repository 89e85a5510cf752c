"""What the demo prints and writes."""

import shlex
from contextlib import nullcontext

import kiva_script
from trihe_script import judge_builtin_with
from vlm_judges.verdicts import Verdict
from vlm_orchestrator.cli import demo
from vlm_store.store import Store


def test_the_demo_ends_with_scores_a_report_and_queries_that_run(servers, monkeypatch, capsys, tmp_path):
    """With a scripted model and judge, since the real ones take a minute."""
    server = servers(
        lambda chat: kiva_script.first_option(chat) if kiva_script.stage_of(chat) else "The sky is blue.", ["small"]
    )
    monkeypatch.setattr(demo, "serving", lambda name, port: nullcontext(server.url))
    judge_builtin_with(lambda cases: [Verdict("supported") for _ in cases], monkeypatch)
    db = tmp_path / "my results.duckdb"
    assert demo.run_demo(tmp_path / "demo", db) == 0
    printed = capsys.readouterr().out
    assert "Hallu-I" in printed and "extrapolation" in printed
    assert not server.probes
    report = tmp_path / "demo/report"
    figures = list(report.glob("figures/*"))
    assert figures and all(file.name.startswith("trihe") for file in figures)  # KiVA has one trial a domain.
    assert all("do not quote" in file.read_text() for file in (report / "index.html", report / "items.html", *figures))
    commands = [shlex.split(line) for line in printed.splitlines() if line.startswith("  orchestrator sql")]
    assert len(commands) == 3 and all(Store(path).rows(query) for *_, path, query in commands)
