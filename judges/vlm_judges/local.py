"""The judges that run in this process. Importing this module loads neither PyTorch nor a model."""

from collections.abc import Callable, Sequence
from functools import cache as once
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias

from vlm_judges.claims import Claim
from vlm_judges.errors import JudgeError
from vlm_judges.verdicts import Verdict

if TYPE_CHECKING:
    import numpy as np

Vectors: TypeAlias = dict[str, "np.typing.NDArray[np.float32]"]
Embed: TypeAlias = Callable[[Sequence[str]], Vectors]
Kind = Literal["nli", "nli-sentence", "entailment"]

ENCODER = "sentence-transformers/all-mpnet-base-v2@e8c3b32edf5434bc2275fc9bab85f82640a19130"
NLI_MODEL = "MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli@6f5cf0a2b59cabb106aca4c287eed12e357e90eb"
# Part of a judge's identity: raise the number when a change of rules could change a verdict.
MODELS: dict[Kind, str] = {
    "nli": f"{ENCODER}, rules 1",
    "nli-sentence": f"{ENCODER}, rules 1",
    "entailment": f"{NLI_MODEL} with {ENCODER}, rules 1",
}


class Case(NamedTuple):
    """A claim, or a sentence, with the references and object names of its image."""

    claim: Claim | str
    references: tuple[str, ...]
    objects: tuple[str, ...]

    @property
    def text(self) -> str:
        return self.claim if isinstance(self.claim, str) else " ".join(self.claim)


def require_local() -> None:
    """Fail unless the packages of the `local` extra are installed."""
    if missing := [name for name in ("torch", "transformers", "nltk") if find_spec(name) is None]:
        raise JudgeError(
            f"The local judges need {', '.join(missing)}. In a clone of the project, run `make install-local` or "
            '`pip install ".[local]"`. `--judge llm` and `--judge none` do without them.'
        )


@once
def load_encoder(cache: Path) -> Embed:
    """A function from texts to the unit vector of each. It is loaded once, and keeps its vectors under `cache`."""
    require_local()
    from vlm_judges.encoder import Encoder

    return Encoder(ENCODER, cache)


def load_judge(kind: Kind, cache: Path) -> Callable[[Sequence[Case]], list[Verdict]]:
    """A blocking function from cases to verdicts. Larger batches are faster; call it from one thread at a time."""
    embed = load_encoder(cache)
    if kind == "entailment":
        from vlm_judges.entailment import EntailmentJudge

        return EntailmentJudge(NLI_MODEL, embed)
    from vlm_judges.similarity import judge_by_similarity

    return partial(judge_by_similarity, embed)
