"""Flags that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer

DEFAULT_DB = Path("results.duckdb")
MODEL, LIMITS, ITEMS, COST, TRIHE, KIVA = "Model", "Speed", "Items and prompts", "Cost", "Tri-HE", "KiVA"


def option(panel: str | None, metavar: str | None, text: str, *names: str) -> Any:
    """With no `metavar`, a switch."""
    return typer.Option(*names, help=text, metavar=metavar or "", rich_help_panel=panel, show_default=False)


RunName = Annotated[str, typer.Argument(metavar="RUN", help="A label, the start of a run's id, or `last`.")]
Db = Annotated[Path, typer.Option(metavar="FILE", help="The results file.")]
BaseUrl = Annotated[str | None, option(MODEL, "URL", "An OpenAI-compatible server.", "--base-url", "--base_url")]
ApiKeyEnv = Annotated[str | None, option(MODEL, "VAR", "The variable that holds that server's key.")]
ApiKey = Annotated[str | None, option(MODEL, "KEY", "The key itself. It is never stored.", "--api-key", "--api_key")]
Concurrency = Annotated[int | None, option(LIMITS, "N", "Requests in flight to each endpoint. Default: 32.")]
Rpm = Annotated[float | None, option(LIMITS, "N", "Requests a minute. Default: learnt from the server.")]
Tpm = Annotated[float | None, option(LIMITS, "N", "Tokens a minute. Default: learnt from the server.")]
Timeout = Annotated[float | None, option(LIMITS, "S", "Retry when the server is silent this long. Default: 600.")]
Patience = Annotated[float | None, option(LIMITS, "S", "Wait this long for a server that is away. Default: 180.")]
Data = Annotated[
    Path | None, option(ITEMS, "DIR", "The authors' repository, or a generated set. Default: the release, fetched.")
]
PromptChoice = Annotated[
    str | None, option(ITEMS, "WHICH", "paper, builtin or a TOML file. Default: paper where the data has it.")
]
DryRun = Annotated[bool, option(COST, None, "Show calls, tokens and dollars, and send nothing.", "--dry-run")]
MaxCost = Annotated[float | None, option(COST, "USD", "Stop before the run's total passes this.")]
Batch = Annotated[bool | None, option(COST, None, "Use OpenAI's Batch API, at half price.", "--batch/--no-batch")]
Judges = Annotated[
    list[str] | None,
    option(
        TRIHE,
        "KIND",
        "llm, nli, nli-sentence, entailment or none. Repeatable. "
        "Default: llm if there is a key or a judge model, else nli-sentence.",
    ),
]
JudgeModel = Annotated[str | None, option(TRIHE, "NAME", "The llm judge's model. Default: gpt-6-luna.")]
JudgeBaseUrl = Annotated[
    str | None, option(TRIHE, "URL", "The server of the judge and the extractor. Default: OpenAI.")
]
JudgeApiKeyEnv = Annotated[str | None, option(TRIHE, "VAR", "The variable that holds that server's key.")]
ExtractorModel = Annotated[str | None, option(TRIHE, "NAME", "The model that extracts claims. Default: the judge's.")]
FirstWords = Annotated[list[int] | None, option(TRIHE, "N", "Also score each answer's first N words. Repeatable.")]
