"""The report's page of scores and its figures, as files and in a real browser."""

import re
import shutil
from pathlib import Path
from random import Random
from urllib.parse import parse_qsl
from xml.etree import ElementTree

import pytest
from playwright.sync_api import sync_playwright

import kiva_script
import trihe_script
import vlm_orchestrator
from report_reading import SVG, figure, groups, sentences, site_of, words
from vlm_orchestrator.benchmarks.presentation import Bar, Figure
from vlm_orchestrator.benchmarks.registry import family_of
from vlm_orchestrator.core.errors import UsageError
from vlm_orchestrator.report.site import write_site
from vlm_orchestrator.report.site.bar_chart import BarChart
from vlm_orchestrator.report.site.canvas import Heading
from vlm_orchestrator.report.verdict import Contest, verdict
from vlm_store.store import Store

MARKUP = "</svg></script><script>window.ran = 1</script><img src=x onerror='window.ran = 1'> \"quoted\" \\ \uffff"
EXAMPLE = Path(__file__).parents[1] / "examples" / "count_dots.py"
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
QUIZ = """from vlm_orchestrator import user
def items(data):
    return [{"id": n} for n in range(120)]
async def evaluate(item, task):
    return (await task.ask("model", [user(str(item["id"]))])).text == "right"
"""


@pytest.fixture
def page():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("there is no chromium on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET)
        page, faults = browser.new_page(offline=True), []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: faults.append(message.text))
        yield page
        browser.close()
    assert faults == []


@pytest.fixture
def trihe_run(servers, tmp_path):
    def claims_always(chat):
        return f"Answer {trihe_script.number_of(chat.model + chat.text, b''.join(chat.images)) | 1}."

    data = trihe_script.write_data(tmp_path / "data", 5)
    model, judge = servers(claims_always, ["a", "b"]), servers(trihe_script.respond, ["sound", "stern"])

    def run(name, **options):
        options = {"judge_model": "sound", "judge_base_url": judge.url, "data": data} | options
        return vlm_orchestrator.run("trihe", name, model.url, **options).run_ids[0]

    run.judge = judge
    return run


def texts_of(folder):
    return "".join(file.read_text() for file in folder.rglob("*.*") if file.parent.name != "images")


def test_the_page_words_a_gap_as_compare_does_with_answered_and_the_judges_check(trihe_run):
    ids = {name: trihe_run(name) for name in "ab"}
    blind = trihe_run("a", label="blind", blind=True)
    store, index = Store("results.duckdb"), site_of()
    leader, other = (row["run_id"] for row in store.rows("FROM leaderboard(?)", [list(ids.values())]))
    for pair, said in zip(((ids["a"], blind), (leader, other)), sentences(index), strict=True):
        assert said.startswith(verdict(Contest.of(store, pair), "trihe", store.rows("FROM compare(?, ?)", pair)))
        assert re.search(r"95% interval .* Answered: \w+ 100.0%, \w+ 100.0%.$", said)
    assert "passed its check: 0% false alarms" in index.read_text() and "FAILED" not in texts_of(index.parent)


def test_every_rate_has_its_error_bar_and_answered(trihe_run):
    run_id = trihe_run("a")
    site_of()
    drawn = figure("hallu-i")
    assert all(part in words(drawn) for part in ("Hallu-I", "Tri-HE", "Hallucinated claims, %", "one standard error"))
    (scores,) = Store("results.duckdb").rows("FROM trihe_scores WHERE run_id = ?", [run_id])
    rates = [scores[name] for name in ("hallu_i", "object_hallu_i", "relation_hallu_i")]
    assert [words(bar) for bar in groups(drawn, "bar")] == [f"{100 * rate:.1f} (100.0)" for rate in rates]
    reaches = []
    for bar, rate in zip(groups(drawn, "bar"), rates, strict=True):
        left, right = re.search(r"M([\d.]+) [\d.]+H([\d.]+)", bar.find(f"{SVG}path").get("d")).groups()
        reaches.append((float(right) - float(left)) / 2 * rate / float(bar.find(f"{SVG}rect").get("width")))
    by_image = """SELECT stddev_samp(x) / sqrt(count(*)) FROM (
        SELECT avg({}) AS x FROM trihe_questions GROUP BY image_id)"""
    parts = ("rate", "object_rate", "relation_rate")
    errors = [Store("results.duckdb").query(by_image.format(part)).rows[0][0] for part in parts]
    assert reaches == pytest.approx(errors, abs=1e-3)
    assert not list(drawn.iter(f"{SVG}title")) and not list(drawn.iter(f"{SVG}a"))


def test_a_failed_judge_is_named_on_the_page_and_in_each_of_its_figures(trihe_run):
    trihe_run("a")
    trihe_run.judge.answer_control = lambda chat: trihe_script.VERDICTS[3]
    for name in "ab":
        trihe_run(name, judge_model="stern")
    index = site_of()
    assert index.read_text().count('class="warning">The judge FAILED its check') == 1
    assert ["cannot be ranked (failed judge" in said for said in sentences(index)] == [True]
    for file in index.parent.glob("figures/*"):
        assert ("FAILED" in file.read_text()) == ("sound" not in file.name), file.name
    assert [words(row) for row in groups(figure("judges"), "row")] == ["a", "b"]


def test_an_unfinished_run_that_is_too_silent_gets_no_verdict_either(trihe_run, servers, cli):
    def mostly_silent(chat):
        number = trihe_script.number_of(chat.text, chat.images[0])
        return f"Answer {number - number % 4 if number % 3 else 1}."

    trihe_run("a", label="talks")
    quiet = servers(lambda chat: "" if chat is quiet.chats[0] else mostly_silent(chat), ["quiet"])
    options = {"judge_model": "sound", "judge_base_url": trihe_run.judge.url, "data": "data", "label": "quiet"}
    outcome = vlm_orchestrator.run("trihe", "quiet", quiet.url, **options)
    assert not outcome.complete and 0 < outcome.scores["answered"] < 0.75
    (on_page,) = sentences(site_of())
    for said in on_page, cli("compare", "talks", "quiet").stdout.splitlines()[-1]:
        assert said.startswith("No verdict") and "quiet cannot be ranked (too silent" in said


def test_a_few_equal_differences_get_no_interval_in_words_table_or_chart(servers, cli):
    Path("quiz.py").write_text(QUIZ)
    server = servers(lambda chat: "right" if chat.model == "b" else "wrong", ["a", "b"])
    for n_items, has_interval in (5, False), (6, True):
        for model in "ab":
            vlm_orchestrator.run("quiz.py", model, server.url, label=model, limit=n_items)
        index = site_of()
        assert ("too few" not in sentences(index)[0]) == has_interval
        assert any(index.parent.glob("figures/*paired*")) == has_interval
        assert cli("compare", "a", "b").stdout.count("too few") == (0 if has_interval else 2)


def test_a_stopped_run_gets_the_interval_that_allows_for_stopping(servers):
    Path("quiz.py").write_text(QUIZ)
    skill = {"a": 0.1, "b": 0.9, "c": 0.5}
    server = servers(lambda chat: "right" if Random(chat.text).random() < skill[chat.model] else "wrong", list(skill))
    for model, options in ("a", {}), ("c", {}), ("b", {"against": "c"}):
        vlm_orchestrator.run("quiz.py", model, server.url, label=model, **options)
    (row,) = Store("results.duckdb").rows("FROM compare('c', 'b')")
    assert row["stopped_early"] and row["ci_high"] - row["ci_low"] > 4.5 * row["se"]
    (said,) = (said for said in sentences(site_of()) if said.startswith("b is higher than c"))
    assert f"(95% interval {row['ci_low']:.4g} to {row['ci_high']:.4g}), on the {row['n_items']} items before" in said


def test_names_stay_text_and_apart_and_lead_to_their_items_also_on_a_phone(servers, page, tmp_path):
    models = [f"/{folder}/{'long-' * 8}{size}-{'name-' * 8}" for folder, size in ("a7", "a9", "b9")]
    server, data = servers(kiva_script.first_option, models), tmp_path / "data"
    kiva_script.write_data(data, "Reflect")
    run_ids = vlm_orchestrator.run("kiva", models, server.url, data=data, repeats=1).run_ids
    vlm_orchestrator.run("kiva", models[0], server.url, data=data, repeats=1, seed=1, label=MARKUP)
    page.goto(site_of().as_uri())
    assert len({words(row) for row in groups(figure("accuracy-cross"), "row")}) == 4
    assert page.evaluate("[window.ran, document.images.length, document.scripts.length]") == [None, 0, 0]

    def outside(selector):
        """Of the figure that it is in, or else of the window."""
        return page.locator(selector).evaluate_all("""all => all.filter(each => {
            const own = each.getBoundingClientRect()
            const frame = (each.closest('svg') ?? document.body).getBoundingClientRect()
            return own.width && (own.left < frame.left - 1 || own.right > frame.right + 1)
        }).map(each => each.textContent)""")

    for width in 1100, 375:
        page.set_viewport_size({"width": width, "height": 700})
        assert outside("td, svg text") == [] and page.evaluate("document.documentElement.scrollWidth") <= width
    links = page.locator("svg a, td a").evaluate_all("all => all.map(link => link.getAttribute('href'))")
    selections = [dict(parse_qsl(link.removeprefix("items.html#"))) for link in links]
    assert all(
        {"run": run_id} in selections and {"run": run_id, "domain": "Reflect"} in selections for run_id in run_ids
    )
    page.locator("svg a:visible").last.click()
    assert re.search(r"items\.html#run=\w+&domain=Reflect", page.url)


def test_a_report_names_nothing_private_and_replaces_only_itself(servers, cli, tmp_path):
    server = servers(lambda chat: "3", ["/home/someone/my weights/llava"], key="sk-secret")
    (run_id,) = vlm_orchestrator.run(str(EXAMPLE), base_url=server.url, api_key="sk-secret").run_ids
    (site := tmp_path / "site").mkdir()
    (site / "index.html").write_text("mine")
    assert "left alone" in cli("report", "--html", site, status=2).stderr
    assert [file.read_text() for file in site.iterdir()] == ["mine"]
    (site / "index.html").unlink()

    assert cli("report", "--html", "site").stdout == "site/index.html\n"
    text = texts_of(site)
    assert ">llava</a></td>" in text and "0.1667 ± " in text and "How many dots" in text
    for private in ("someone", "my weights", "sk-secret", "127.0.0.1", str(tmp_path), str(EXAMPLE.parent)):
        assert private not in text
    assert set(re.findall(r"https?://[\w./]+", text)) == {SVG.strip("{}")}

    (notes := site / "figures" / "notes.txt").write_text("mine")
    (old_link,) = re.findall(r'href="(figures/count-dots-py-.*?-metrics.svg\?v=\w+)"', text)
    site_of(vlm_orchestrator.run(str(EXAMPLE), base_url=server.url, api_key="sk-secret", limit=2, seed=1).run_ids)
    text = texts_of(site)
    assert notes.read_text() == "mine" and run_id not in text and len(list(site.glob("images/*"))) == 2
    assert old_link not in text and old_link.partition("?")[0] in text
    with pytest.raises(UsageError, match="not a report"):
        write_site(Store("results.duckdb"), [run_id], notes)


def test_the_papers_figures_stand_beside_released_results(cli, shared):
    cli("import", "--bench", "kiva", shared / "data/KiVA/model_data/KiVA/gpt4_single_image/output_2DRotation")
    site_of()
    drawn = figure("kiva-released-data-accuracy-extrapolation")
    values = dict(zip(map(words, groups(drawn, "row")), map(words, groups(drawn, "bar")), strict=True))
    assert [values[name] for name in ("gpt4_single_image", "Children (paper)", "Adults (paper)")] == [
        "36.0",
        "63.4",
        "92.4",
    ]
    assert all(part in words(drawn) for part in ("2DRotation", "Accuracy, %", "chance (33%)", "arXiv 2407.17773"))
    assert len(figure("position-bias-within").findall(f".//{SVG}g[@class='panel']/{SVG}path[@class='mark']")) == 2


def test_runs_with_no_scores_still_get_a_report(servers, tmp_path):
    server = servers(lambda chat: "", ["m"])
    for bench, options in (
        ("kiva", {"data": kiva_script.write_data(tmp_path / "trials", "Reflect")}),
        ("trihe", {"data": trihe_script.write_data(tmp_path / "scenes"), "judge": ["none"]}),
        (str(EXAMPLE), {}),
    ):
        for seed in 1, 2:
            vlm_orchestrator.run(bench, base_url=server.url, limit=1, seed=seed, tag={"step": seed}, **options)
    assert site_of(x="step").read_text().count("incomplete: 0 of 1 items") == 12
    assert not list(Path("site").glob("figures/*"))


def test_bars_error_bars_and_chance_share_one_scale():
    bars = [Bar("full", "panel", 1.0), Bar("half", "panel", 0.5, (0.4, 0.6))]
    wanted = Figure("name", "Title", "Accuracy, %", bars, marks={"panel": 0.25}, mark_name="chance")
    chart = BarChart(wanted, Heading("Title", "KiVA"), family_of("kiva").presentation(), width=1000)
    (panel,) = groups(ElementTree.fromstring(chart.svg()), "panel")
    full, half = (bar.find(f"{SVG}rect").attrib for bar in groups(panel, "bar"))
    zero, unit = float(full["x"]), float(full["width"])
    paths = [panel.find(f".//{SVG}path[@class='{kind}']").get("d") for kind in ("error", "mark")]
    ends = [float(x) for path in paths for x in dict.fromkeys(re.findall(r"M([\d.]+)", path))]
    shares = [(place - zero) / unit for place in (zero + float(half["width"]), *ends)]
    assert shares == pytest.approx([0.5, 0.4, 0.6, 0.25], abs=1e-3)
