"""The judges that run in this process. Importing this module loads neither PyTorch nor a model."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache as once
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from vlm_judges.cases import Embed, Infer, JudgeCases
from vlm_judges.claims import sentences
from vlm_judges.errors import JudgeError
from vlm_judges.similarity import judge_by_similarity

ENCODER = "sentence-transformers/all-mpnet-base-v2@e8c3b32edf5434bc2275fc9bab85f82640a19130"
NLI_MODEL = "MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli@6f5cf0a2b59cabb106aca4c287eed12e357e90eb"


@dataclass(frozen=True)
class LocalJudge:
    identity: str
    """Its models and the number of its rules. Raise that when a change could move a verdict."""
    load: Callable[[Path], JudgeCases]
    """Given the cache folder."""
    split: Callable[[str, str], list[str]] | None = None
    """Gives the claims of an answer to a question. A judge without it is given the triplets of an extractor."""
    names_parts: bool = False
    """Whether it says if an error lies in an object or in the relation."""
    reads_gold_answers: bool = False

    @property
    def model_name(self) -> str:
        return self.identity.partition("@")[0].rpartition("/")[2]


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


@once
def load_inference() -> Infer:
    """A function from (premise, hypothesis) pairs to their probabilities. It is loaded once."""
    require_local()
    from vlm_judges.inference import InferenceModel

    return InferenceModel(NLI_MODEL)


def _load_builtin(cache: Path) -> JudgeCases:
    embed, infer = load_encoder(cache), load_inference()
    from vlm_judges.builtin import BuiltinJudge

    return BuiltinJudge(embed, infer)


def _load_similarity(cache: Path) -> JudgeCases:
    return partial(judge_by_similarity, load_encoder(cache))


def _load_entailment(cache: Path) -> JudgeCases:
    from vlm_judges.entailment import EntailmentJudge

    return EntailmentJudge(load_encoder(cache), _load_builtin(cache))


def _statements(answer: str, question: str) -> list[str]:
    from vlm_judges.statements import statements  # Its patterns take a while to compile.

    return statements(answer, question)


def _sentences(answer: str, question: str) -> list[str]:
    """The paper's sentence mode never sees the question."""
    return sentences(answer)


LOCAL_JUDGES = {
    "builtin": LocalJudge(
        f"{NLI_MODEL} with {ENCODER}, builtin rules 1", _load_builtin, split=_statements, reads_gold_answers=True
    ),
    "nli": LocalJudge(f"{ENCODER}, rules 1", _load_similarity),
    "nli-sentence": LocalJudge(f"{ENCODER}, rules 1", _load_similarity, split=_sentences),
    "entailment": LocalJudge(
        f"{NLI_MODEL} with {ENCODER}, rules 2", _load_entailment, names_parts=True, reads_gold_answers=True
    ),
}
