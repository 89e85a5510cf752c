"""What a run is asked to do. The command line and the Python API fill in the same record."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

from vlm_orchestrator.errors import UsageError

# name: (least, most). The upper limits are far above real use, and catch slips.
_RANGES: dict[str, tuple[float, float]] = {
    "concurrency": (1, 16_384),
    "rpm": (1, math.inf),
    "tpm": (1, math.inf),
    "timeout": (0.01, 86_400),
    "patience": (0, 86_400),
    "temperature": (0, 2),
    "max_tokens": (1, 1_000_000),
    "limit": (1, 1e9),
    "repeats": (1, 100),
    "seed": (0, 2**63 - 1),
    "max_cost": (0, 1e9),
}
_NOT_STORED = ("api_key", "db", "fresh", "dry_run")


@dataclass(frozen=True)
class Options:
    """Each field is the `orchestrator run` flag of the same name."""

    bench: str
    model: Sequence[str] = ()
    base_url: str | None = None
    api_key_env: str | None = None
    api_key: str | None = field(default=None, repr=False)
    concurrency: int | None = None
    rpm: float | None = None
    tpm: float | None = None
    timeout: float | None = None
    patience: float | None = None
    temperature: float | None = None
    max_tokens: int | None = None
    data: Path | None = None
    db: Path = Path("results.duckdb")
    label: str | None = None
    limit: int | None = None
    seed: int = 0
    repeats: int | None = None
    fresh: bool = False
    prompts: str | None = None
    dry_run: bool = False
    max_cost: float | None = None
    batch: bool = False
    blind: bool = False
    judge: Sequence[str] = ()
    judge_model: str | None = None
    judge_base_url: str | None = None
    judge_api_key_env: str | None = None
    extractor_model: str | None = None
    ignore_imported: bool = False
    mitigation: str | None = None
    first_words: Sequence[int] = ()
    concept: Sequence[str] = ()
    setting: str | None = None
    variant: str | None = None

    def __post_init__(self) -> None:
        for name in ("model", "judge", "concept", "first_words"):
            value = getattr(self, name) or ()
            object.__setattr__(self, name, tuple(dict.fromkeys([value] if isinstance(value, str | int) else value)))
        for name in ("data", "db"):
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, Path(value).expanduser().resolve())
        for name in ("bench", "prompts"):  # From Python, a file may come as a Path.
            object.__setattr__(self, name, getattr(self, name) and str(getattr(self, name)))
        if self.prompts:
            named = self.prompts.lower() in ("paper", "builtin")
            object.__setattr__(self, "prompts", self.prompts.lower() if named else str(Path(self.prompts).resolve()))
        if self.temperature is not None:  # 0 and 0.0 must hash alike.
            object.__setattr__(self, "temperature", float(self.temperature))
        for name in _RANGES:
            check_range(name, getattr(self, name), flag(name))

    def given(self, *names: str) -> list[str]:
        """The flags among `names` that were set."""
        return [flag(name) for name in names if getattr(self, name)]

    def stored(self) -> dict[str, Any]:
        values = {name: value for name, value in asdict(self).items() if name not in _NOT_STORED}
        return values | {"data": self.data and str(self.data)}

    @classmethod
    def restored(cls, stored: dict[str, Any], **changes: Any) -> "Options":
        known = {option.name for option in fields(cls)}
        given = {name: value for name, value in changes.items() if value is not None and value != []}
        return cls(**{name: value for name, value in stored.items() if name in known} | given)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def check_range(name: str, value: float | None, shown_as: str) -> None:
    least, most = _RANGES[name]
    if value is not None and not least <= value <= most:
        allowed = f"at least {least:g}" if most >= 1e9 else f"from {least:g} to {most:,g}"
        raise UsageError(f"{shown_as} is {value:g}. Give a number that is {allowed}.")


def choose(name: str, value: str, choices: Sequence[str]) -> str:
    """The choice that `value` spells, in any letter case."""
    for choice in choices:
        if choice.lower() == value.lower().replace("_", "-"):
            return choice
    raise UsageError(f"{flag(name)} is {value!r}. Choose from: {', '.join(choices)}.")
