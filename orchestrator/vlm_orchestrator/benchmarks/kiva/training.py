"""Fresh trials as chats to train on, and a reward for a model's own answers to them."""

from collections.abc import Iterator, Sequence
from io import BytesIO
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import orjson
import PIL.Image

from vlm_judges.choices import read_choice
from vlm_orchestrator.benchmarks.kiva.puzzles import PICTURE_WORDINGS, Dealer
from vlm_orchestrator.benchmarks.kiva.turns import Turns, kiva_prompts
from vlm_orchestrator.benchmarks.kiva.variants import SETTINGS, VARIANTS
from vlm_orchestrator.core.errors import UsageError, as_usage_errors
from vlm_orchestrator.core.flags import choose
from vlm_orchestrator.core.messages import Image, Message, assistant, joined, user
from vlm_transforms.fresh import FreshTrials, warn_once
from vlm_transforms.recipes import Recipe, subdomains
from vlm_transforms.sources import Notify

TRIALS_FILE, IMAGES_FOLDER = "trials.jsonl", "images"
# Those that end in a letter, and have a right answer for every turn.
_VARIANTS = ("extrapolation-only", "standard", "ground-truth-within", "no-change")
_LETTERS = "ABC"


class _Example(NamedTuple):
    name: str
    fields: dict[str, Any]
    images: list[Image]


class KivaExamples:
    """A map-style dataset that takes the subdomains in turn. An item depends on its index and the arguments alone.

    `level` is a level's name, or recipes of one level. The other arguments are `generate`'s flags.
    """

    def __init__(
        self,
        level: str | Sequence[Recipe],
        length: int,
        *,
        split: str | None = None,
        seed: int = 0,
        objects: Path | str | None = None,
        next_index: int = 0,
        variant: str | None = None,
        setting: str | None = None,
        prompts: str | None = None,
        pad: bool = False,
        notify: Notify = warn_once,
    ) -> None:
        if min(length, next_index) < 0:
            raise UsageError("The number of trials and --next_index must be 0 or more.")
        chosen = VARIANTS[choose("variant", variant or _VARIANTS[0], _VARIANTS)]
        setting = choose("setting", setting or "single", SETTINGS)
        with as_usage_errors():
            recipes = subdomains(level) if isinstance(level, str) else level
            self._trials = FreshTrials(recipes, objects, seed, split, notify)
        wording = kiva_prompts(prompts, recipes[0].level, setting, chosen.name, None, "builtin")
        self._turns = Turns(chosen, setting, wording)
        self._dealer = Dealer(wording, seed, setting, no_change=chosen.name == "no-change", padded=pad)
        self._seed, first = seed, next_index * len(recipes)
        self._positions = range(first, first + length)

    def __len__(self) -> int:
        return len(self._positions)

    def __getitem__(self, index: int) -> dict[str, Any]:
        """A line of trials.jsonl, with Pillow images in place of their paths."""
        example = self._example(self._positions[index])
        return example.fields | {"images": [PIL.Image.open(BytesIO(image.data)) for image in example.images]}

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return (self[index] for index in range(len(self)))

    def write(self, output: Path | str) -> None:
        """Writes trials.jsonl and the pictures. Nothing reaches `output` until every trial is made."""
        output = Path(output)
        if output.exists() and not output.is_dir():
            raise UsageError(f"{output} is a file. Name a folder for the trials.")
        _refuse_existing(output)
        output.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".unfinished-", dir=output) as name:
            staging = Path(name)
            (staging / IMAGES_FOLDER).mkdir()
            with (staging / TRIALS_FILE).open("wb") as lines:
                for example in map(self._example, self._positions):
                    paths = [f"{IMAGES_FOLDER}/{example.name}_{n}.jpg" for n in range(len(example.images))]
                    for path, image in zip(paths, example.images, strict=True):
                        (staging / path).write_bytes(image.data)
                    lines.write(orjson.dumps(example.fields | {"images": paths}, option=orjson.OPT_APPEND_NEWLINE))
            _refuse_existing(output)  # Another command may have written here meanwhile.
            for made in (IMAGES_FOLDER, TRIALS_FILE):
                (staging / made).rename(output / made)

    def _example(self, position: int) -> _Example:
        with as_usage_errors():
            fresh = self._trials.at(position)
        trial, variant, answer = fresh.as_files(), self._turns.variant, self._letter(position)
        self._dealer.check_wording(trial)
        item = f"{trial.subdomain}/{trial.index}"
        # Seeded as a run seeds this item, so the example is one of the three conversations that a run would hold.
        puzzle = self._dealer.deal_one(trial, Random(f"{self._seed}/{item}/0"), variant.right_kind, answer)
        messages = self._turns.first_messages()
        for stage in variant.stages:
            (question,) = self._turns.of_stage(puzzle, stage)
            messages += [user(*question), assistant(f"({puzzle.label(stage, variant.right_kind)})")]
        fields = {
            "id": item,
            "messages": [{"role": message.role, "content": _content(message)} for message in messages],
            "answer": answer,
            "domain": trial.domain,
            "subdomain": trial.subdomain,
            "objects": [Path(source.name).name for source in (fresh.trial.train, fresh.trial.test)],
        }
        images = [part for message in messages for part in message.parts if isinstance(part, Image)]
        return _Example(f"{trial.subdomain}_{trial.index}", fields, images)

    def _letter(self, position: int) -> str:
        """Even over the subdomains and over each one's every three trials, in an order that follows nothing else."""
        number, turn = divmod(position, len(self._trials.recipes))
        letters = Random(f"{self._seed} letters {number // len(_LETTERS)}").sample(_LETTERS, len(_LETTERS))
        return letters[(number + turn) % len(_LETTERS)]


def kiva_reward(completions: Sequence[str | Sequence[dict[str, Any]]], answer: Sequence[str], **_: Any) -> list[float]:
    """1 for each completion whose final choice is its `answer`, read as a run reads it, and otherwise 0.

    A completion is a text or a list of chat messages, as TRL gives it to a reward function.
    """
    choices = (read_choice(_text(completion), PICTURE_WORDINGS) for completion in completions)
    return [float(choice == right) for choice, right in zip(choices, answer, strict=True)]


def _text(completion: str | Sequence[dict[str, Any]]) -> str:
    content = completion if isinstance(completion, str) else completion[-1].get("content") or ""
    return content if isinstance(content, str) else "".join(part.get("text") or "" for part in content)


def _content(message: Message) -> list[dict[str, str]]:
    """Always a list, since a column of Arrow holds one type."""
    parts = joined(message.parts)
    return [{"type": "text", "text": part} if isinstance(part, str) else {"type": "image"} for part in parts]


def _refuse_existing(output: Path) -> None:
    for name in (TRIALS_FILE, IMAGES_FOLDER):
        if (output / name).exists():
            raise UsageError(f"{output / name} is already there. Name another --output_directory.")
