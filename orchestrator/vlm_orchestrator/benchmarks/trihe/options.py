from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from vlm_orchestrator.benchmarks.family import ImportOptions
from vlm_orchestrator.core.flags import Flag
from vlm_orchestrator.core.options import Options

_PANEL = "Tri-HE"
_JUDGING, _IMPORT = ("run", "judge"), ("import",)
_JUDGES = (
    "llm, builtin, nli, nli-sentence, entailment or none. Repeatable. "
    "Default: llm if a judge model is named, served or has a key; else builtin."
)


@dataclass(frozen=True, eq=False, kw_only=True)
class TriHEOptions(Options):
    judge: Annotated[Sequence[str], Flag("KIND", _JUDGES, _PANEL, _JUDGING)] = ()
    ignore_imported: Annotated[
        bool, Flag(None, "Judge every claim, not only the gaps in imported verdicts.", _PANEL, ("judge",))
    ] = False
    mitigation: Annotated[
        str | None, Flag("KIND", "Self-alignment: triplet, general or none. Repeatable.", _PANEL, sweeps=True)
    ] = None
    first_words: Annotated[
        Sequence[int], Flag("N", "Also score each answer's first N words. Repeatable.", _PANEL, _JUDGING)
    ] = ()


@dataclass(frozen=True, eq=False, kw_only=True)
class TriHEImportOptions(ImportOptions):
    answer_key: Annotated[
        str | None,
        Flag("KEY", "The answers' key. Default: the only one.", _PANEL, _IMPORT, ("--answer-key", "--answer_key")),
    ] = None
    claims_key: Annotated[
        str | None, Flag("KEY", "The key of the claims. Default: <answer key>_triplets.", _PANEL, _IMPORT)
    ] = None
    replies: Annotated[
        Path | None,
        Flag("FILE", "The judge's replies. Default: in responses/.", _PANEL, _IMPORT, ("--replies", "--responses")),
    ] = None
