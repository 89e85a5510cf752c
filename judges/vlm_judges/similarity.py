"""Tri-HE's embedding judge (Wu et al., arXiv 2410.23114), which the paper calls its NLI judge."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from vlm_judges.local import Case
from vlm_judges.verdicts import Verdict

if TYPE_CHECKING:
    from vlm_judges.encoder import Embed

RELATED = 0.5
SUPPORTED = 0.6
_PUNCTUATION = str.maketrans("", "", "(),")


def reference_text(reference: str) -> str:
    return f"{reference.translate(_PUNCTUATION)}."


def embed_all(embed: "Embed", texts: Sequence[str]) -> dict[str, NDArray[np.float32]]:
    distinct = list(dict.fromkeys(texts))
    return dict(zip(distinct, embed(distinct), strict=True))


def judge_by_similarity(embed: "Embed", cases: Sequence[Case]) -> list[Verdict]:
    """Compare each claim with its three nearest references joined, and with all its related references joined."""
    texts = {references: list(map(reference_text, references)) for references in {case.references for case in cases}}
    vectors = embed_all(embed, [case.text for case in cases] + [text for group in texts.values() for text in group])
    evidence = []
    for case in cases:
        references = texts[case.references]
        nearness = np.array([vectors[text] @ vectors[case.text] for text in references])
        nearest = [references[index] for index in np.argsort(-nearness, kind="stable")[:3]]
        related = [references[index] for index in np.flatnonzero(nearness > RELATED)]
        evidence.append([" ".join(group) for group in (nearest, related) if group])
    vectors |= embed_all(embed, [text for group in evidence for text in group])
    scores = [
        max((float(vectors[text] @ vectors[case.text]) for text in group), default=0.0)
        for case, group in zip(cases, evidence, strict=True)
    ]
    return [Verdict("supported" if score > SUPPORTED else "hallucinated", score=score) for score in scores]
