from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from vlm_orchestrator.core.flags import Flag
from vlm_orchestrator.core.options import Options

_PANEL = "KiVA"
_VARIANTS = (
    "standard, extrapolation-only, ground-truth-cross, ground-truth-within, no-change, instructions, reflection, "
    "code or in-context. Repeatable."
)


@dataclass(frozen=True, eq=False, kw_only=True)
class KivaOptions(Options):
    concept: Annotated[
        Sequence[str],
        Flag("DOMAIN", "2DRotation, Colour, Counting, Reflect or Resize. Repeatable. Default: all.", _PANEL),
    ] = ()
    setting: Annotated[
        str | None,
        Flag("KIND", "single or multi image. Repeatable. Default: single; multi for MANTIS.", _PANEL, sweeps=True),
    ] = None
    variant: Annotated[str | None, Flag("NAME", _VARIANTS, _PANEL, sweeps=True)] = None
    pad: Annotated[
        bool | None,
        Flag(None, "Pad pictures to a square. Default: for LLaVA-1.5.", _PANEL, spellings=("--pad/--no-pad",)),
    ] = None
