"""What any run is asked to do. A benchmark adds its own flags in a subclass."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Self, cast

from vlm_orchestrator.core.flags import Flag, FlagRecord, Models, Pairs, as_pairs, flags_of, read_pairs

DEFAULT_DB = Path("results.duckdb")
DB = Flag("FILE", f"The results file. Default: {DEFAULT_DB}.", commands=("run", "resume", "judge"), is_stored=False)

_MODEL, _SPEED, _ITEMS, _COST, _JUDGE = "Model", "Speed", "Items and prompts", "Cost", "Judge models"
_ALL, _RESUME, _REJUDGE = ("run", "resume", "judge"), ("run", "resume"), ("run", "judge")
_DAY_S = 86_400


@dataclass(frozen=True, eq=False)
class Options(FlagRecord):
    bench: Annotated[str, Flag("NAME", "{benchmarks}.")]
    model: Annotated[
        Models, Flag("NAME", "llava, mantis, small or any name. Repeatable. Default: the local server.", _MODEL)
    ] = ()
    base_url: Annotated[
        str | None, Flag("URL", "An OpenAI-compatible server.", _MODEL, _RESUME, ("--base-url", "--base_url"))
    ] = None
    api_key_env: Annotated[str | None, Flag("VAR", "The variable that holds its key.", _MODEL, _RESUME)] = None
    api_key: Annotated[
        str | None,
        Flag("KEY", "The key itself. It is never stored.", _MODEL, _ALL, ("--api-key", "--api_key"), is_stored=False),
    ] = field(default=None, repr=False)
    concurrency: Annotated[
        int | None, Flag("N", "Requests in flight to each endpoint. Default: 32.", _SPEED, _ALL, least=1, most=16_384)
    ] = None
    rpm: Annotated[
        float | None, Flag("N", "Requests a minute. Default: learnt from the server.", _SPEED, _ALL, least=1)
    ] = None
    tpm: Annotated[
        float | None, Flag("N", "Tokens a minute. Default: learnt from the server.", _SPEED, _ALL, least=1)
    ] = None
    timeout: Annotated[
        float | None,
        Flag("S", "Retry when the server is silent this long. Default: 600.", _SPEED, _ALL, least=0.01, most=_DAY_S),
    ] = None
    patience: Annotated[
        float | None,
        Flag("S", "Wait this long for a server that is away. Default: 180.", _SPEED, _ALL, least=0, most=_DAY_S),
    ] = None
    temperature: Annotated[
        float | None, Flag("T", "Default: 0, and none for reasoning models.", _MODEL, least=0, most=2)
    ] = None
    max_tokens: Annotated[
        int | None, Flag("N", "The cap on each reply. Default: what it needs.", _MODEL, least=1, most=1_000_000)
    ] = None
    data: Annotated[
        Path | None,
        Flag("DIR", "The authors' repository, or a generated set. Default: the release, fetched.", _ITEMS, _ALL),
    ] = None
    db: Annotated[Path, DB] = DEFAULT_DB
    label: Annotated[str | None, Flag("TEXT", "A name for the run.")] = None
    limit: Annotated[
        int | None, Flag("N", "Only this many questions or trials, the same each time.", _ITEMS, least=1, most=1e9)
    ] = None
    seed: Annotated[int, Flag("N", "Seeds the shuffles. Default: 0.", _ITEMS, least=0, most=2**63 - 1)] = 0
    repeats: Annotated[
        int | None, Flag("N", "Times each item is asked. Default: the benchmark's.", _ITEMS, least=1, most=100)
    ] = None
    fresh: Annotated[bool, Flag(None, "Start a new run, and reuse nothing.", is_stored=False)] = False
    prompts: Annotated[
        str | None,
        Flag("WHICH", "paper, builtin or a TOML file. Default: paper where the data has it.", _ITEMS, _REJUDGE),
    ] = None
    dry_run: Annotated[
        bool, Flag(None, "Show calls, tokens and dollars, and send nothing.", _COST, _ALL, is_stored=False)
    ] = False
    max_cost: Annotated[
        float | None, Flag("USD", "Stop before the run's total passes this.", _COST, _ALL, least=0, most=1e9)
    ] = None
    batch: Annotated[
        bool, Flag(None, "Use OpenAI's Batch API, at half price.", _COST, _ALL, ("--batch/--no-batch",))
    ] = False
    blind: Annotated[bool, Flag(None, "Send no images, to see how much needs sight.", _ITEMS)] = False
    system: Annotated[
        str | None, Flag("TEXT", "The model's system message, in place of any other. Empty for none.", _ITEMS)
    ] = None
    judge_model: Annotated[
        str | None, Flag("NAME", "The model that judges. Default: the served judge, or gpt-6-luna.", _JUDGE, _REJUDGE)
    ] = None
    judge_base_url: Annotated[
        str | None, Flag("URL", "The server of the judge and the extractor. Default: OpenAI.", _JUDGE, _ALL)
    ] = None
    judge_api_key_env: Annotated[str | None, Flag("VAR", "The variable that holds its key.", _JUDGE, _ALL)] = None
    extractor_model: Annotated[
        str | None, Flag("NAME", "The model that extracts claims. Default: the judge's.", _JUDGE, _REJUDGE)
    ] = None
    param: Annotated[
        Pairs, Flag("NAME=JSON", "A field of the model's requests; null leaves it out. Repeatable.", _MODEL, _RESUME)
    ] = field(default=(), repr=False)
    header: Annotated[
        Pairs, Flag("NAME=VALUE", "A header for the model's server. Never stored. Repeatable.", _MODEL, _ALL)
    ] = field(default=(), repr=False)
    revision: Annotated[
        str | None, Flag("TEXT", "Your word for which weights these are. Change it when they change.", _MODEL)
    ] = None
    same_weights: Annotated[
        bool, Flag(None, "Your word that the weights are the run's own.", _MODEL, ("resume",), is_stored=False)
    ] = False
    tag: Annotated[Pairs, Flag("NAME=VALUE", "Marks the run, as in step=500. Repeatable.", is_stored=False)] = ()
    against: Annotated[str | None, Flag("RUN", "Stop as soon as the difference from this run is decided.", _COST)] = (
        None
    )
    margin: Annotated[
        float | None,
        Flag("POINTS", "With --against: a difference within this is decided too.", _COST, least=0, most=99),
    ] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, declared in flags_of(type(self)).items():
            if declared.is_path and (path := getattr(self, name)) is not None:
                self._set(name, Path(path).expanduser().resolve())
        self._set("bench", str(self.bench))  # From Python, a file may come as a Path.
        if self.prompts:
            choice = str(self.prompts)
            is_named = choice.lower() in ("paper", "builtin")
            self._set("prompts", choice.lower() if is_named else str(Path(choice).resolve()))
        if self.temperature is not None:  # 0 and 0.0 must hash alike.
            self._set("temperature", float(self.temperature))
        if self.revision is not None:
            self._set("revision", str(self.revision))
        read_tags(self.tag)

    @property
    def model_names(self) -> tuple[str, ...]:
        """Once the Python API has put each function's name in its place."""
        return tuple(cast(Sequence[str], self.model))

    @property
    def tags(self) -> dict[str, str]:
        return {name: value for name, value in read_tags(self.tag).items() if value}

    def combinations(self) -> Iterator[tuple[tuple[str, ...], Self]]:
        """The options for each combination of the flags that were repeated, with those flags' values."""
        sweeping = (name for name, declared in flags_of(type(self)).items() if declared.flag.sweeps)
        repeated = {name: values for name in sweeping if isinstance(values := getattr(self, name), tuple)}
        for values in itertools.product(*repeated.values()):
            yield tuple(value or "none" for value in values), replace(self, **dict(zip(repeated, values, strict=True)))

    @property
    def request_fields(self) -> dict[str, Any]:
        return read_pairs("param", self.param)

    @property
    def request_headers(self) -> dict[str, str]:
        return {name: str(value) for name, value in read_pairs("header", self.header, as_text=True).items()}

    def stored(self) -> dict[str, Any]:
        from vlm_orchestrator.core.secrets import MASK, masked_fields, masked_url  # `--help` does without hashing.

        values = {name: getattr(self, name) for name, each in flags_of(type(self)).items() if each.flag.is_stored}
        values |= {name: masked_url(values[name]) for name in ("base_url", "judge_base_url") if values[name]}
        values["param"] = as_pairs("param", masked_fields(self.request_fields))
        values["header"] = as_pairs("header", dict.fromkeys(self.request_headers, MASK))
        return {name: str(value) if isinstance(value, Path) else value for name, value in values.items()}

    @classmethod
    def restored(cls, values: dict[str, Any]) -> Self:
        return cls(**{name: value for name, value in values.items() if name in flags_of(cls)})


def read_tags(pairs: Pairs) -> dict[str, str]:
    return {name: str(value) for name, value in read_pairs("tag", pairs, as_text=True).items()}
