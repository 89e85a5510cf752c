"""Each page's shell and Python blocks, run in order in an empty folder. `make check-manual` runs this.

Scripted servers stand at the presets' ports and in OpenAI's place. The data is the authors'.
"""

import json
import re
import subprocess
import sys
import zlib
from pathlib import Path

import pytest

import kiva_script
import trihe_script
from conftest import COMMAND
from fake_openai import LUNA, USAGE, Batches
from fake_server import completion
from vlm_orchestrator.benchmarks.kiva.release import RELEASES
from vlm_orchestrator.benchmarks.trihe.release import LLAVA_TEMPLATE, RELEASE
from vlm_orchestrator.serving.presets import PRESETS

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```(sh|python|toml)\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if BLOCK.search(page.read_text())]
CHECKPOINTS = ROOT / "docs/checkpoints.md"
# These install something or need a GPU. test_serve.py, `make check-vllm` and `make check-trl` have them.
NOT_RUN = re.compile(r"^(make|ray) .*|.*orchestrator serve .*|^from datasets import (?s:.*)", re.MULTILINE)

SMALL_RUN = "orchestrator run --bench trihe --limit 8"
# What a page takes its reader to have already.
BEFORE = {
    "import-export": "mkdir judgements && cp authors.json judgements/xxx_triplets_results.json",
    "judges": "orchestrator run --bench trihe --limit 200",
    "moving": f"""
        {SMALL_RUN} --label baseline --db node1.duckdb
        {SMALL_RUN} --label first-try --model mantis --db node2.duckdb""",
    "python": f"ln -s '{ROOT}/examples' .",
    "reports": "for step in 1 2; do orchestrator run --bench kiva --limit 8 --tag step=$step; done",
    "schema": "orchestrator run --bench kiva --limit 8",
}
# What a page asks its reader to do or to have.
BY_THE_READER = {
    r"^# Fill in the last column.*": """sed -i 's/,""/,supported/' sheet.csv""",
    r"^orchestrator rm .*": r"\g<0> <<< y",
    r"http://gpu-box:8000/v1": "{cluster}",
}


def respond(chat):
    if trihe_script.truth_of_control(chat) is not None:
        text = trihe_script.judge_control(chat)
    elif kiva_script.stage_of(chat):
        text = kiva_script.first_option(chat)
    elif "'thing " in chat.text or chat.text.rstrip().endswith("Facts:"):
        text = trihe_script.respond(chat)
    else:  # An odd answer has claims, so that no run is too silent for a verdict.
        text = f"Answer {trihe_script.number_of(chat.text, b''.join(chat.images)) | 1}."
    return completion(text, model=chat.model, usage=USAGE)


@pytest.fixture
def cluster(servers, monkeypatch):
    """Starts every server that the pages name, and gives the address of the one in their orchestrator.toml."""
    ports = [servers(respond, [preset.model]).port for preset in PRESETS.values()]
    monkeypatch.setenv("ORCHESTRATOR_PORTS", ",".join(map(str, ports)))
    batches = Batches()
    batches.respond = lambda chat: {"status_code": 200, "body": respond(chat)}
    monkeypatch.setenv("OPENAI_BASE_URL", servers(respond, [LUNA], routes=batches.routes).url)
    monkeypatch.setenv("OPENAI_API_KEY", "sk-made-up-for-the-manual")
    monkeypatch.setenv("CLUSTER_KEY", "made-up-for-the-manual")
    return servers(respond, ["Qwen/Qwen3-VL-8B-Instruct"]).url


@pytest.fixture
def cached_data(shared, tmp_path):
    (data := tmp_path / "cache" / "data").mkdir()
    for release in [*RELEASES.values(), RELEASE]:
        (data / f"{release.name}-{release.commit[:12]}").symlink_to(shared / "data" / Path(release.repository).name)
    template = data / f"{LLAVA_TEMPLATE.name}-{LLAVA_TEMPLATE.commit[:12]}" / "llava" / "conversation.py"
    template.parent.mkdir(parents=True)
    template.write_text('conv_vicuna_v1 = Conversation(system="A made-up system text.")')

    results = dict(list(json.loads((shared / "data/Tri-HE/data/tri-he.json").read_text()).items())[:5])
    for question in (question for entry in results.values() for question in entry["instance"]):
        question |= {"xxx": "Answer 1.", "xxx_triplets": [["thing 1", "has", "part 0"]]}
    Path("authors.json").write_text(json.dumps(results))


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def run_page(page, cluster=""):
    """Gives what its shell commands printed."""
    scripts = {"sh": f"PATH='{Path(COMMAND).parent}':$PATH\n{BEFORE.get(page.stem, '')}\n", "python": "", "toml": ""}
    for language, block in BLOCK.findall(page.read_text()):
        for asked, done in BY_THE_READER.items():
            block = re.sub(asked, done.format(cluster=cluster), block, flags=re.MULTILINE)
        scripts[language] += NOT_RUN.sub("", block)
    if "[endpoints." in scripts["toml"]:
        Path("orchestrator.toml").write_text(scripts["toml"])
    run(sys.executable, "-c", scripts["python"])
    return run("bash", "-exc", scripts["sh"])


@pytest.mark.parametrize("page", [page for page in PAGES if page != CHECKPOINTS], ids=lambda page: page.stem)
def test_the_page_runs_as_written(page, cluster, cached_data):
    run_page(page, cluster)


def test_six_checkpoints_lead_to_a_curve_a_decision_and_methods(servers, tmp_path, monkeypatch):
    def learns(chat):
        is_right = zlib.crc32(chat.images[0]) % 2500 < int(chat.model.removeprefix("step-"))
        return kiva_script.solve(chat) if is_right else "(D) (5)"

    steps = range(0, 3000, 500)
    monkeypatch.setenv("SERVER", servers(learns, [f"step-{step}" for step in steps]).url)
    kiva_script.write_data(tmp_path / f"cache/data/kiva-{RELEASES['kiva'].commit[:12]}", "Reflect", trials=8)
    printed = run_page(CHECKPOINTS)
    assert re.search(r"step-2500 is better than step-0 .* after \d+ of 16 items", printed)
    assert "We evaluated step-0 and step-2500 on KiVA" in printed
    table = printed[printed.index(r"\midrule") :]
    assert re.findall(r"^(\d+) &", table, re.MULTILINE) == list(map(str, steps))
    assert any("step" in figure.name for figure in Path("report/figures").iterdir())
