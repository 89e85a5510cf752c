"""All that the rest of the program asks of a benchmark, or of several that differ only in their data."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from vlm_orchestrator.benchmarks.releases import Release
from vlm_orchestrator.core.errors import UsageError
from vlm_orchestrator.core.flags import Flag, FlagRecord
from vlm_orchestrator.core.options import Options

if TYPE_CHECKING:
    from vlm_orchestrator.benchmarks.importing import Imported
    from vlm_orchestrator.benchmarks.methods import Methods
    from vlm_orchestrator.benchmarks.presentation import Presentation
    from vlm_orchestrator.engine.benchmark import Setup, Situation
    from vlm_store.runs import StoredRun
    from vlm_store.store import Store

JUDGE_FLAGS = ("judge_model", "judge_base_url", "judge_api_key_env", "extractor_model")


@dataclass(frozen=True, eq=False)
class ImportOptions(FlagRecord):
    bench: Annotated[str, Flag("NAME", "The benchmark that the results are of.", commands=("import",))]
    label: Annotated[str | None, Flag("TEXT", "A name for the run.", commands=("import",))] = None
    model: Annotated[
        str | None, Flag("NAME", "The model that answered. Default: as the files name it.", commands=("import",))
    ] = None


class Family(ABC):
    """Its methods import what they need, so that `--help` stays quick."""

    titles: Mapping[str, str]
    """By the name that `--bench` takes."""
    options: type[Options] = Options
    import_options: type[ImportOptions] = ImportOptions
    unused_flags: tuple[str, ...] = ()
    """Those of every run that mean nothing here."""
    releases: Mapping[str, Release] = {}

    def name_for(self, typed: str) -> str | None:
        """The name that `--bench` spells, if it is one of this family's."""
        spelt = typed.lower().replace("_", "-")
        return next((name for name, title in self.titles.items() if spelt in (name, title.lower())), None)

    def released_data(self, name: str) -> Path:
        """The folder of the release that has the items of one of its benchmarks."""
        if name not in self.releases:
            raise UsageError(f"{name} has no release to fetch.")
        return self.releases[name].folder()

    @abstractmethod
    def load(self, options: Any, situation: "Situation") -> "Setup": ...

    @abstractmethod
    def presentation(self) -> "Presentation": ...

    def methods(self) -> "Methods":
        from vlm_orchestrator.benchmarks.methods import Methods

        return Methods()

    def load_answered(self, options: Any, store: "Store", run: "StoredRun", default_judge: str | None) -> "Setup":
        raise UsageError(
            f"Run {run.id} is a {run.bench} run: it has nothing to judge, and cannot be resumed if it was imported. "
            "`report` shows its scores."
        )

    def defaults_when_begun(self, run: "StoredRun") -> dict[str, Any]:
        """Options that the run may not have stored, and whose default has moved since the first release."""
        return {}

    def forgotten_on_judging(self, stored: Mapping[str, Any], given: Mapping[str, Any]) -> list[str]:
        """The run's own options that a `judge` command with the flags `given` does not keep."""
        return []

    def import_results(self, store: "Store", path: Path | None, options: Any) -> "Imported":
        raise UsageError(f"{options.bench} has no authors' format to import.")

    def exported_files(self, store: "Store", run: "StoredRun", judge: str | None) -> dict[str, bytes]:
        raise UsageError(f"{run.bench} has no authors' format. `orchestrator sql --format csv` writes any view.")
