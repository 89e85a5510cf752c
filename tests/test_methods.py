"""`report --methods` and the captions."""

import re
import shlex
from pathlib import Path

import trihe_script
import vlm_orchestrator
from vlm_store import VERSION

ROOT = Path(__file__).parents[1]
DOTS = ROOT / "examples/count_dots.py"


def commands_in(printed):
    return [shlex.split(line)[1:] for line in printed.splitlines() if line.startswith("    orchestrator run")]


def test_someone_else_gets_the_same_run_from_the_printed_command(trihe, cli, sql):
    server, _ = trihe(
        lambda chat: trihe_script.respond(chat) if chat.images or chat.model == "critic" else "Answer 7.",
        models=["fake", "critic"],
    )
    Path("orchestrator.toml").write_text(
        f'[endpoints.mine]\nmodel = "fake"\nbase_url = "{server.url}"\nextra_body = {{top_p = 0.9}}\n'
    )
    options = ["--limit", 7, "--seed", 3, "--mitigation", "general", "--system", "Be 'brief'.", "--tag", "step=5"]
    judge = ["--judge-model", "critic", "--judge-base-url", server.url]
    cli("run", "--bench", "trihe", "--data", "data", "--model", "mine", "--temperature", 0.5, *options, *judge)
    printed = cli("report", "--methods").stdout
    for fact in (
        f"on Tri-HE (Wu et al., 2025) with orchestrator {VERSION}",
        "7 questions of our own data (hash ",
        "general self-alignment",
        "orchestrator's own prompts; temperature 0.5, at most ",
        "top_p=0.9; the system message “Be 'brief'.”",
        "The weights were fake",
        "extracted by critic and judged by the llm judge (critic)",
        "passed a check on 8 control claims (0% false alarms, 100% of planted errors caught)",
        "Of 7 answers, ",
        "arXiv:2410.23114",
    ):
        assert fact in printed
    Path("orchestrator.toml").unlink()
    (command,) = commands_in(printed)
    cli(*command, "--db", "theirs.duckdb")
    same = (
        "SELECT run_id, hallu_i, judge_id, value FROM trihe_scores JOIN trihe_judges USING (run_id) "
        "NATURAL JOIN run_tags"
    )
    assert sql(same) == sql(same, "--db", "theirs.duckdb") != []


def test_a_caption_names_the_subset_of_the_release(shared, trihe, cli, tmp_path):
    released = shared / "data/Tri-HE"
    _, run = trihe(data=released)
    run("--limit", 3)
    caption = re.search(r"\\caption\{(.*)\}", cli("report", "--format", "latex").stdout)[1]
    assert "Tri-HE on 3 questions of the 1,226 released (wujunjie1998/Tri-HE at commit c840790)" in caption
    assert "temperature 0" in caption and "llm judge (fake), which " in caption
    assert "--data" not in commands_in(cli("report", "--methods").stdout)[0]


def test_runs_that_differ_are_told_apart_and_a_function_gets_a_line_of_python(cli):
    def count(messages):
        return "2"

    for revision in ("a", "b"):
        vlm_orchestrator.run(DOTS, count, revision=revision, limit=4)
    printed = cli("report", "--methods").stdout
    assert "For count (revision a), the weights were count (revision a). For count (revision b)," in printed
    first, _ = (line.strip() for line in printed.splitlines() if line.startswith("    vlm_orchestrator.run("))
    again = eval(first, {"vlm_orchestrator": vlm_orchestrator, "count": count})
    assert len(again.results.sql("FROM runs")) == 2
