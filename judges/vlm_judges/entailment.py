"""The built-in judge for extracted claims, which also names the faulty part of each hallucination."""

from collections.abc import Iterator, Sequence

from vlm_judges.cases import Case, Embed, JudgeCases
from vlm_judges.claims import reference_parts
from vlm_judges.verdicts import ErrorPart, Verdict

SAME_THING = 0.6


class EntailmentJudge:
    """Call it with cases to get their verdicts, and the faulty part of each hallucination."""

    def __init__(self, embed: Embed, judge: JudgeCases) -> None:
        self._embed, self._judge = embed, judge

    def __call__(self, cases: Sequence[Case]) -> list[Verdict]:
        verdicts = self._judge(cases)
        rejected = [case for case, one in zip(cases, verdicts, strict=True) if one.verdict == "hallucinated"]
        parts = dict(zip(rejected, self._error_parts(rejected), strict=True))
        return [one._replace(error_part=parts.get(case)) for case, one in zip(cases, verdicts, strict=True)]

    def _error_parts(self, cases: Sequence[Case]) -> Iterator[ErrorPart | None]:
        """The first end of a claim that is like nothing in the image, or else its relation. A sentence has no parts."""
        things = [_things(case) for case in cases]
        ends = [() if isinstance(case.claim, str) else (case.claim.subject, case.claim.object) for case in cases]
        vectors = self._embed([name for names in (*things, *ends) for name in names])
        for known, pair in zip(things, ends, strict=True):
            match [any(vectors[end] @ vectors[thing] > SAME_THING for thing in known) for end in pair]:
                case []:
                    yield None
                case [False, _]:
                    yield "object1"
                case [True, False]:
                    yield "object2"
                case _:
                    yield "relation"


def _things(case: Case) -> list[str]:
    """The object list leaves out much that the references name, so their ends count too."""
    ends = [parts[end] for parts in map(reference_parts, case.references) for end in (0, -1)]
    return ["image", "scene", *case.objects, *ends]
