"""KiVA (Yiu et al., arXiv 2407.17773).

A trial shows one object before and after a change. In one conversation the model says what changed (cross), how it
changed (within), and which of three pictures shows the same change on another object (extrapolation).
"""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import chain
from random import Random
from statistics import fmean
from typing import NamedTuple

from vlm_orchestrator.benchmarks.kiva.conversation import Conversation
from vlm_orchestrator.benchmarks.kiva.options import KivaOptions
from vlm_orchestrator.benchmarks.kiva.padding import crops_to_a_square, is_padded
from vlm_orchestrator.benchmarks.kiva.puzzles import Dealer, Puzzle, parameters
from vlm_orchestrator.benchmarks.kiva.release import released_trials
from vlm_orchestrator.benchmarks.kiva.released import data_hash
from vlm_orchestrator.benchmarks.kiva.selection import lessons_and_scored, spread
from vlm_orchestrator.benchmarks.kiva.turns import Turns, kiva_prompts
from vlm_orchestrator.benchmarks.kiva.variants import Variant, choose_protocol
from vlm_orchestrator.benchmarks.prompts import Prompts
from vlm_orchestrator.core.errors import CallFailed
from vlm_orchestrator.core.messages import Mark, Message
from vlm_orchestrator.core.terminal import counted
from vlm_orchestrator.engine.benchmark import Benchmark, Situation
from vlm_orchestrator.engine.task import Task
from vlm_store.store import Row
from vlm_transforms.layout import TrialFiles, read_trials

REPEATS = 3
_HIGHEST_CAP = 1024
_LLAVA_CONTEXT, _PICTURE_TOKENS = 4096, 576
_OPENING_TOKENS, _QUESTION_TOKENS = 200, 130
_FAILED = {"outcome": "failed", "paper_outcome": "failed"}


class Trial(NamedTuple):
    id: str
    files: TrialFiles


class Kiva(Benchmark[Trial]):
    options: KivaOptions
    prompts: Prompts

    def __init__(self, name: str, options: KivaOptions, situation: Situation) -> None:
        variant, setting, style = choose_protocol(options, situation.model)
        self.name, self.stages, self._repeats = name, variant.stages, options.repeats or REPEATS
        self.calls_at_once = self._repeats
        padded, self._model_crops = is_padded(options, situation), crops_to_a_square(options, situation)
        self.options = replace(options, setting=setting, variant=variant.name, pad=padded)
        data = options.data or released_trials(name)
        level = read_trials(data, name)
        trials = read_trials(data, name, options.concept) if options.concept else level
        self._examples, trials = lessons_and_scored(trials) if variant.name == "in-context" else ([], trials)
        self.items = [Trial(f"{trial.subdomain}/{trial.index}", trial) for trial in spread(trials, options.limit)]

        began_builtin = situation.resumed and situation.resumed.prompt_source.startswith("builtin")
        base = "builtin" if began_builtin else "paper"
        prompts = kiva_prompts(options.prompts, name, style, variant.name, options.data, base)
        self.prompts = _in_use(prompts, variant, style, level)
        self._turns, self._reply_cap = Turns(variant, style, self.prompts), _reply_cap(variant, setting)
        self._dealer = Dealer(self.prompts, options.seed, setting, no_change=variant.name == "no-change", padded=padded)
        for trial in {(trial.changes, trial.distractors): trial for trial in trials}.values():
            self._dealer.check_wording(trial)
        self.settings = {
            "data": data_hash(level),
            "prompts": dict(self.prompts.templates),
            "setting": setting,
            "variant": variant.name,
            "style": style,
            "repeats": self._repeats,
            "concepts": sorted({trial.domain for trial in trials}),
            "reply_cap": self._reply_cap,
        }
        if padded:  # Absent otherwise, since a run's id is the hash of these.
            self.settings["padded"] = True
        # One trial at a time: Pillow holds the GIL while it encodes, and each trial reuses pictures of the last.
        self._stitching = ThreadPoolExecutor(1)
        self._lessons: dict[str, Sequence[Message] | CallFailed] = {}
        self._teaching: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def evaluate(self, item: Trial, task: Task) -> None:
        trial, right_kind = item.files, self._turns.variant.right_kind
        puzzles = await self._deal(trial, self._repeats, task.random())
        played = await task.gather(*(self._play(trial, task, *numbered) for numbered in enumerate(puzzles)))
        for repetition, (puzzle, answers) in enumerate(zip(puzzles, played, strict=True)):
            for stage in self.stages:
                kinds = {label: option.kind for label, option in puzzle.questions[stage].items()}
                wordings = {label: option.name for label, option in puzzle.questions[stage].items()}
                task.record(
                    "kiva_answers",
                    **answers.get(stage, _FAILED),
                    domain=trial.domain,
                    subdomain=trial.subdomain,
                    trial=trial.index,
                    repetition=repetition,
                    stage=stage,
                    options=kinds if stage == "extrapolation" else wordings,
                    option_kinds=kinds,
                    expected=puzzle.label(stage, right_kind),
                    tracker=trial.tracker | {"distractor": parameters(trial.distractor)},
                )
        for stage in self.stages:
            task.values[stage] = _accuracy([answers.get(stage, _FAILED)["outcome"] for answers in played])

    def describe(self) -> dict[str, str]:
        n_subdomains = len({item.files.subdomain for item in self.items})
        each = counted(self._repeats, "repetition")
        style = ", in MANTIS's form" if self._turns.style == "mantis" else ""
        lines = {
            "Items": f"{counted(len(self.items), 'trial')} in {counted(n_subdomains, 'subdomain')}, {each} each",
            "Protocol": f"{self.options.variant}, {self.options.setting}-image{style}",
        }
        if self.options.pad:
            lines["Pictures"] = "padded to a square"
        elif self._model_crops and not self.options.blind:
            lines["Pictures"] = "not padded, so LLaVA-1.5 sees only their central square, as in the paper"
        return lines

    async def _play(self, trial: TrialFiles, task: Task, repetition: int, puzzle: Puzzle) -> dict[str, Row]:
        conversation = Conversation(self._turns, self._reply_cap, task, repetition)
        try:
            if self._examples:
                conversation.messages = list(await self._lesson(trial.domain, task))
            await conversation.play(puzzle)
        except CallFailed as failure:
            task.fail(failure)
        return conversation.answers

    async def _lesson(self, domain: str, task: Task) -> Sequence[Message]:
        """The worked examples that precede each of a domain's trials. The first trial to need them asks."""
        async with self._teaching[domain]:
            if domain not in self._lessons:
                conversation = Conversation(self._turns, self._reply_cap, task, 0)
                try:
                    for example in (example for example in self._examples if example.domain == domain):
                        rng = Random(f"{self.options.seed}/lesson/{example.subdomain}/{example.index}")
                        (puzzle,) = await self._deal(example, 1, rng)
                        await conversation.play(puzzle, is_lesson=True)
                    await conversation.say("lesson", [self.prompts.text("lesson_end"), Mark.SHARED])
                    self._lessons[domain] = conversation.messages
                except CallFailed as failure:
                    self._lessons[domain] = failure
        if isinstance(lesson := self._lessons[domain], CallFailed):
            raise CallFailed(*lesson.args)
        return lesson

    async def _deal(self, trial: TrialFiles, repeats: int, rng: Random) -> list[Puzzle]:
        return await asyncio.wrap_future(self._stitching.submit(self._dealer.deal, trial, repeats, rng))


def _accuracy(outcomes: Sequence[str]) -> float | None:
    scored = [outcome == "correct" for outcome in outcomes if outcome not in ("failed", "skipped")]
    return fmean(scored) if scored else None


def _in_use(prompts: Prompts, variant: Variant, style: str, trials: Sequence[TrialFiles]) -> Prompts:
    """Without the other styles' and variants' prompts, so that rewording those does not start a new run."""
    changes = {change.subdomain.lower() for trial in trials for change in chain(trial.changes, *trial.distractors)}
    families = {"system", "class", "option", style, variant.prefix, *variant.stages, *changes}
    if any(len(trial.distractors) > 1 for trial in trials):
        families.add("direction")
    return Prompts(prompts.source, prompts.only(*(n for n in prompts.templates if n.partition("_")[0] in families)))


def _reply_cap(variant: Variant, setting: str) -> int:
    """As long as replies can be while a whole conversation fits LLaVA-1.5."""
    n_replies, n_pictures = len(variant.stages) + variant.n_unscored, 1 if setting == "single" else 4
    room = _LLAVA_CONTEXT - _PICTURE_TOKENS * n_pictures - _OPENING_TOKENS
    return min(_HIGHEST_CAP, room // n_replies - _QUESTION_TOKENS)
