"""The benchmarks that there are. Importing this loads none of their data, prompts or pixels."""

from dataclasses import dataclass
from pathlib import Path

from vlm_orchestrator.benchmarks.custom.family import CustomFamily
from vlm_orchestrator.benchmarks.family import Family
from vlm_orchestrator.benchmarks.kiva.family import KivaFamily
from vlm_orchestrator.benchmarks.kiva.options import KivaOptions
from vlm_orchestrator.benchmarks.trihe.family import TriHEFamily
from vlm_orchestrator.benchmarks.trihe.options import TriHEImportOptions, TriHEOptions
from vlm_orchestrator.core.errors import UsageError
from vlm_orchestrator.core.options import Options

FAMILIES: tuple[Family, ...] = (TriHEFamily(), KivaFamily(), CustomFamily())
NAMES = [name for family in FAMILIES for name in family.titles]
RELEASES = {name: release for family in FAMILIES for name, release in family.releases.items()}


@dataclass(frozen=True, eq=False)
class RunOptions(KivaOptions, TriHEOptions):
    """Every flag of `run`."""


@dataclass(frozen=True, eq=False)
class AllImportOptions(TriHEImportOptions):
    """Every flag of `import`."""


def family_of(bench: str) -> Family:
    """`bench` is as the user typed it, or as a run stores it."""
    for family in FAMILIES:
        if family.name_for(bench):
            return family
    raise UsageError(f"--bench is {bench!r}. Choose from: {', '.join(NAMES)}.")


def title_of(bench: str) -> str:
    return family_of(bench).titles.get(bench, bench)


def release_folder(name: str) -> Path:
    if name in RELEASES:
        return RELEASES[name].folder()
    if name in NAMES:
        return family_of(name).released_data(name)
    raise UsageError(f"There is no release called {name!r}. Choose one of {', '.join(RELEASES)}.")


def family_for(options: Options) -> Family:
    """Checks what can be checked with no data and no server."""
    family = family_of(options.bench)
    options.require_only(family.options, f"--bench {family.name_for(options.bench)}", family.unused_flags)
    return family
