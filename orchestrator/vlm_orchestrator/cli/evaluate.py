"""Commands that send requests. Their parameters are the fields of `Options`."""

from pathlib import Path
from typing import Annotated

import typer

from vlm_orchestrator.cli import flags
from vlm_orchestrator.cli.flags import DEFAULT_DB, ITEMS, KIVA, MODEL, TRIHE, option

app = typer.Typer()
PANEL = "Evaluate"


@app.command(rich_help_panel=PANEL)
def run(
    bench: Annotated[str, option(None, "NAME", "trihe, kiva, kiva-adults, kiva-compositional or FILE.py.")],
    db: flags.Db = DEFAULT_DB,
    label: Annotated[str | None, option(None, "TEXT", "A name for the run.")] = None,
    fresh: Annotated[bool, option(None, None, "Start a new run, and reuse nothing.", "--fresh")] = False,
    model: Annotated[
        list[str] | None,
        option(MODEL, "NAME", "llava, mantis, small or any name. Repeatable. Default: the local server."),
    ] = None,
    base_url: flags.BaseUrl = None,
    api_key_env: flags.ApiKeyEnv = None,
    api_key: flags.ApiKey = None,
    temperature: Annotated[float | None, option(MODEL, "T", "Default: 0, and none for reasoning models.")] = None,
    max_tokens: Annotated[int | None, option(MODEL, "N", "The cap on each reply. Default: the benchmark's.")] = None,
    concurrency: flags.Concurrency = None,
    rpm: flags.Rpm = None,
    tpm: flags.Tpm = None,
    timeout: flags.Timeout = None,
    patience: flags.Patience = None,
    data: flags.Data = None,
    limit: Annotated[int | None, option(ITEMS, "N", "Only this many questions or trials, the same each time.")] = None,
    seed: Annotated[int, option(ITEMS, "N", "Seeds the shuffles. Default: 0.")] = 0,
    repeats: Annotated[int | None, option(ITEMS, "N", "Times each item is asked. Default: KiVA 3, others 1.")] = None,
    prompts: flags.PromptChoice = None,
    blind: Annotated[bool, option(ITEMS, None, "Send no images, to see how much needs sight.", "--blind")] = False,
    dry_run: flags.DryRun = False,
    max_cost: flags.MaxCost = None,
    batch: flags.Batch = False,
    judge: flags.Judges = None,
    judge_model: flags.JudgeModel = None,
    judge_base_url: flags.JudgeBaseUrl = None,
    judge_api_key_env: flags.JudgeApiKeyEnv = None,
    extractor_model: flags.ExtractorModel = None,
    mitigation: Annotated[str | None, option(TRIHE, "KIND", "Self-alignment: triplet or general.")] = None,
    first_words: flags.FirstWords = None,
    concept: Annotated[
        list[str] | None,
        option(KIVA, "DOMAIN", "2DRotation, Colour, Counting, Reflect or Resize. Repeatable. Default: all."),
    ] = None,
    setting: Annotated[
        str | None, option(KIVA, "KIND", "single or multi image. Default: single; multi for MANTIS.")
    ] = None,
    variant: Annotated[
        str | None,
        option(
            KIVA,
            "NAME",
            "standard, extrapolation-only, ground-truth-cross, ground-truth-within, no-change, instructions, "
            "reflection, code or in-context.",
        ),
    ] = None,
) -> None:
    """Evaluate models on a benchmark. The same command continues the same run.

    Example: orchestrator run --bench trihe --concurrency 32

    Example: orchestrator run --bench kiva --model gpt-6-luna --limit 28 --max-cost 1
    """
    given = dict(locals())
    from vlm_orchestrator.driving import drive
    from vlm_orchestrator.engine.session import Session
    from vlm_orchestrator.options import Options

    raise typer.Exit(drive(Session(Options(**given))))


@app.command(rich_help_panel=PANEL)
def resume(
    run: flags.RunName,
    db: flags.Db = DEFAULT_DB,
    base_url: flags.BaseUrl = None,
    api_key_env: flags.ApiKeyEnv = None,
    api_key: flags.ApiKey = None,
    concurrency: flags.Concurrency = None,
    rpm: flags.Rpm = None,
    tpm: flags.Tpm = None,
    timeout: flags.Timeout = None,
    patience: flags.Patience = None,
    data: flags.Data = None,
    dry_run: flags.DryRun = False,
    max_cost: flags.MaxCost = None,
    batch: flags.Batch = None,
    judge_base_url: flags.JudgeBaseUrl = None,
    judge_api_key_env: flags.JudgeApiKeyEnv = None,
) -> None:
    """Finish a run with the options it had, also when its server has moved.

    Example: orchestrator resume last --base-url http://127.0.0.1:9000/v1
    """
    given = dict(locals())
    from vlm_orchestrator.driving import drive
    from vlm_orchestrator.engine.continuing import resuming

    raise typer.Exit(drive(resuming(given.pop("run"), **given)))


@app.command(rich_help_panel=PANEL)
def judge(
    run: flags.RunName,
    db: flags.Db = DEFAULT_DB,
    judge: flags.Judges = None,
    judge_model: flags.JudgeModel = None,
    judge_base_url: flags.JudgeBaseUrl = None,
    judge_api_key_env: flags.JudgeApiKeyEnv = None,
    extractor_model: flags.ExtractorModel = None,
    first_words: flags.FirstWords = None,
    ignore_imported: Annotated[
        bool, option(TRIHE, None, "Judge every claim, not only the gaps in imported verdicts.", "--ignore-imported")
    ] = False,
    api_key: flags.ApiKey = None,
    concurrency: flags.Concurrency = None,
    rpm: flags.Rpm = None,
    tpm: flags.Tpm = None,
    timeout: flags.Timeout = None,
    patience: flags.Patience = None,
    data: flags.Data = None,
    prompts: flags.PromptChoice = None,
    dry_run: flags.DryRun = False,
    max_cost: flags.MaxCost = None,
    batch: flags.Batch = False,
) -> None:
    """Judge a Tri-HE run's stored answers. The model is never asked again.

    Example: orchestrator judge last --judge llm --judge nli
    """
    given = dict(locals())
    from vlm_orchestrator.driving import drive
    from vlm_orchestrator.engine.continuing import judging

    raise typer.Exit(drive(judging(given.pop("run"), **given)))


@app.command(rich_help_panel=PANEL)
def demo(
    output: Annotated[Path, typer.Option(metavar="DIR", help="For the samples, results and report.")] = Path("demo"),
    db: Annotated[Path | None, option(None, "FILE", "The results file. Default: DIR/results.duckdb.")] = None,
) -> None:
    """Run both benchmarks on drawn samples with a small real model. Needs no key, GPU or data.

    Example: orchestrator demo
    """
    from vlm_orchestrator.demo import run_demo

    raise typer.Exit(run_demo(output, db or output / DEFAULT_DB))
