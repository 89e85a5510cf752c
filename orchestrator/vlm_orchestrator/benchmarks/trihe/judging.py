"""From an answer to its claims, and from a claim to its verdict."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from vlm_judges.cases import Case, case_of
from vlm_judges.claims import Claim, read_claims
from vlm_judges.verdicts import read_verdict, read_verdict_as_paper
from vlm_orchestrator.benchmarks.prompts import Prompts
from vlm_orchestrator.benchmarks.trihe.data import Question, Scene
from vlm_orchestrator.benchmarks.trihe.judges import Judge
from vlm_orchestrator.benchmarks.trihe.local_judging import queue_for
from vlm_orchestrator.core.errors import CallFailed
from vlm_orchestrator.core.messages import Mark, Reply, system, user
from vlm_orchestrator.engine.task import Task
from vlm_store.store import Row

_TYPICAL_CLAIMS = "\n".join(f'("the subject # {n}", "is related to", "an object")' for n in range(5))
_TYPICAL_VERDICT = "My answer is 'no'. The error is related to 'relation'. One sentence gives the reason for it."


class Extraction(NamedTuple):
    claims: Sequence[Claim | str] | None
    """None when they could not be had."""
    call_id: str | None = None


class Judging:
    def __init__(self, prompts: Prompts, judges: Iterable[Judge]) -> None:
        self._prompts = prompts
        self._queues = {judge.id: queue_for(judge.kind.local) for judge in judges if judge.kind.local}

    async def extract(self, answer: str, task: Task) -> Extraction:
        try:
            reply = await task.ask(
                "extractor",
                [user(*self._prompts.parts("extract", answer=[Mark.SHARED, answer]))],
                stage="extract",
                accept=lambda reply: _claims_in(reply) is not None,
                tries=2,
                typical=_TYPICAL_CLAIMS,
            )
        except CallFailed as failure:
            task.fail(failure)
            return Extraction(None)
        if _claims_in(reply) is None:
            task.fail("extract: the extractor's reply was unreadable, cut off or too long, twice")
        return Extraction(_claims_in(reply), reply.call_id)

    async def verdict(self, judge: Judge, question: Question, claim: Claim | str, task: Task) -> Row:
        """The claim's row: its own words, and the verdict on them."""
        words = {"sentence": claim} if isinstance(claim, str) else claim._asdict()
        if judge.kind.asks_a_model:
            return words | await self._ask_model(judge.stage, question.scene, claim, task)
        case = case_of(claim, question.scene.entry, question.question_index)
        return words | await self._judge_locally(judge, case, task)

    async def control_verdict(self, judge: Judge, scene: Scene, claim: Claim | str, task: Task) -> Row:
        if judge.kind.asks_a_model:
            return await self._ask_model("control", scene, claim, task)
        return await self._judge_locally(judge, case_of(claim, scene.entry, None), task)

    async def _ask_model(self, stage: str, scene: Scene, claim: Claim | str, task: Task) -> Row:
        question = self._prompts.parts("judge", **scene.shown_to_judge, claim=[Mark.SHARED, str(tuple(claim))])
        try:
            reply = await task.ask(
                "judge",
                [system(self._prompts.text("judge_system")), user(*question)],
                stage=stage,
                accept=lambda reply: _verdict_in(reply)["verdict"] is not None,
                tries=2,
                typical=_TYPICAL_VERDICT,
            )
        except CallFailed as failure:
            task.fail(failure)
            return {"failed": True}
        row = _verdict_in(reply) | {"call_id": reply.call_id}
        if row["verdict"] is None:
            task.fail(f"{stage}: the judge's verdict was unreadable or cut off, twice")
        return row

    async def _judge_locally(self, judge: Judge, case: Case, task: Task) -> Row:
        if task.is_dry_run:
            return {}
        verdict = await self._queues[judge.id].submit(case)
        as_the_paper_reads = {"paper_verdict": verdict.verdict, "paper_error_part": verdict.error_part}
        return verdict._asdict() | as_the_paper_reads | {"failed": False}


@lru_cache(maxsize=64)
def _claims_in(reply: Reply) -> list[Claim] | None:
    return read_claims(reply.text) if reply.status == "ok" else None  # A list that was cut off lacks claims.


@lru_cache(maxsize=64)
def verdict_columns(reply: str) -> Row:
    """A judge's reply as we read it, and as the authors' scorer does. Callers share the result."""
    ours, theirs = read_verdict(reply), read_verdict_as_paper(reply)
    return {
        "verdict": ours.verdict,
        "error_part": ours.error_part,
        "paper_verdict": theirs.verdict,
        "paper_error_part": theirs.error_part,
        "reason": reply,
        "failed": False,
    }


def _verdict_in(reply: Reply) -> Row:
    """A reply that was cut off counts only if it opens with a whole verdict. Later on, it may be thinking aloud."""
    row = verdict_columns(reply.text)
    if not reply.is_cut_off:
        return row
    is_whole = row["verdict"] == "supported" or row["error_part"]
    if is_whole and reply.text.lower().startswith("my answer is"):
        return row
    return {"verdict": None, "reason": reply.text, "failed": True}
