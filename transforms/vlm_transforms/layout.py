"""The folders, file names and trackers in which KiVA's authors released their trials."""

import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from vlm_transforms.changes import DOMAINS, Change, Look, changes_in, parse_change, parse_domain, parse_level
from vlm_transforms.errors import TransformError

if TYPE_CHECKING:
    from PIL.Image import Image

PARENT = "transformed objects"
FOLDERS = {"kiva": "KiVA", "kiva-adults": "KiVA-adults", "kiva-compositional": "KiVA-compositional"}
TRACKERS = "trial_tracker"
MAX_TRACKER_BYTES = 20_000_000

# KiVA-adults' names for a trial's pictures and tracker lines. The other levels put `_0` into some of them.
ROLES = ("train_input", "train_output", "test_input", "test_mc_0_input", "test_mc_1_input", "test_mc_2_input")
KEYS = ("train_input", "train_output", "test_input", "mc", "mc_2", "rule", "rule_2")

PICTURE = re.compile(r"([^.].*?)_(\d{1,9})_(train|test)(?:_0)?_(input|output|mc_[012]_input)\.(?i:png)")
_LINE = re.compile(r"(trial|train_input|train_output|test_input|mc|mc_2|rule|rule_2)\s*[:=\t]\s*(.*)", re.IGNORECASE)
_INVERSE = str.maketrans("+-xd", "-+dx")


@dataclass(frozen=True)
class TrialFiles:
    domain: str
    subdomain: str
    index: int
    changes: tuple[Change, ...]
    distractors: tuple[tuple[Change, ...], ...]
    """The wrong descriptions offered in stage 2, each with one change for each of `changes`.

    There are two where the tracker has `rule` lines, and only direction and order may tell those from the truth.
    """
    train_input: Path
    train_output: Path
    test_input: Path
    correct: Path
    wrong: tuple[Path, ...]
    tracker: dict[str, str]
    """The tracker's values under `KEYS`. A combined change has one value for each domain, joined by commas."""
    unwritten: Mapping[Path, "Image"] = field(default_factory=dict)
    """The pictures of a trial that is not on disk, under the paths above."""

    @property
    def distractor(self) -> tuple[Change, ...]:
        return self.distractors[0]

    @property
    def options(self) -> tuple[Path, ...]:
        """The three results on offer, the correct one first. The unchanged input fills in for a second distractor."""
        return (self.correct, *self.wrong, self.test_input)[:3]


def picture_name(level: str, subdomain: str, index: int, role: str) -> str:
    spelt = role if level == "kiva-adults" or "mc" in role else role.replace("_", "_0_")
    return f"{subdomain}_{index}_{spelt}.png"


def tracker_path(folder: Path, subdomain: str) -> Path:
    return folder / TRACKERS / f"output_{subdomain}.txt"


def read_trials(data: Path, level: str, domains: Sequence[str] = ()) -> list[TrialFiles]:
    """A level's trials by domain, subdomain and index. A combined trial belongs to each of its domains."""
    level = parse_level(level)
    folder, root = _level_folder(data, level), data.resolve()
    wanted = [{parse_domain(part) for part in domain.split("+")} for domain in domains]
    trials = []
    for name in sorted(entry.name for entry in folder.iterdir()):
        parts = set(name.split("+"))
        if parts <= set(DOMAINS) and (not wanted or any(domain <= parts for domain in wanted)):
            trials += _read_domain(folder / name, root, level)
    found = [set(domain.split("+")) for domain in {trial.domain for trial in trials}]
    for domain in wanted or [set()]:
        if not any(domain <= parts for parts in found):
            kind = " ".join(filter(None, ["+".join(sorted(domain)), "trials"]))
            raise TransformError(f"{folder} holds no {kind}. Name other data, or make some with `generate`.")
    return trials


def trial_files(subdomain: str, index: int, paths: Sequence[Path], entry: dict[str, str]) -> TrialFiles:
    """From a trial's pictures in the order of `ROLES`, and its tracker entry."""
    changes = changes_in(subdomain)
    before, after, test, correct, *wrong = paths
    return TrialFiles(
        domain="+".join(change.domain for change in changes),
        subdomain=subdomain,
        index=index,
        changes=changes,
        distractors=_distractors(changes, entry),
        train_input=before,
        train_output=after,
        test_input=test,
        correct=correct,
        wrong=tuple(wrong),
        tracker=entry,
    )


def read_tracker(path: Path) -> dict[int, dict[str, str]]:
    """Entries by trial index. They count up from 0, or from the number in a `trial` line."""
    if path.stat().st_size > MAX_TRACKER_BYTES:
        raise TransformError(f"{path} is over {MAX_TRACKER_BYTES // 10**6} MB, the limit for a tracker. Split the set.")
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise TransformError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    entries: dict[int, dict[str, str]] = {}
    entry: dict[str, str] = {}
    index = 0
    for number, line in enumerate(lines, 1):
        if not (match := _LINE.fullmatch(line.strip().replace("_0_", "_"))):
            continue
        key, value = match[1].lower(), match[2]
        if key == "trial" and re.fullmatch(r"[0-9]{1,9}", value):
            index = int(value)
            continue
        if key == KEYS[0] and len(entry) not in (1, 2, 3) and index not in entries:
            entry = entries[index] = {}
            index += 1
        # Entries carry no index, so reading on past a lost line would give later trials the wrong answers.
        if KEYS[len(entry) : len(entry) + 1] != (key,):
            raise TransformError(f"{path}, line {number}: {key} is out of place. Each trial has {', '.join(KEYS[:4])}.")
        entry[key] = value
    return entries


def append_tracker(path: Path, level: str, first: int, entries: list[list[str]]) -> None:
    """Add each entry's values, in the order of `KEYS`, as trial `first` and those after it."""
    keys = [key if level == "kiva-adults" else key.replace("train_", "train_0_") for key in KEYS]
    lines = [f"{key}: {value}" for entry in entries for key, value in zip(keys, entry, strict=False)]
    old = path.read_bytes() if path.exists() else b""
    numbers = list(read_tracker(path)) if old else []
    if first != (numbers[-1] + 1 if numbers else 0):
        lines.insert(0, f"trial: {first}")
    if old and not old.endswith(b"\n"):
        lines.insert(0, "")
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        file.write("".join(f"{line}\n" for line in lines).encode())


def _level_folder(data: Path, level: str) -> Path:
    name = FOLDERS[level]
    for folder in (data / PARENT / name, data / name):
        if folder.is_dir():
            return _inside(folder, data.resolve())
    if (data / TRACKERS).is_dir() and data.resolve().name not in set(FOLDERS.values()) - {name}:
        return data
    raise TransformError(
        f"{data} has no '{PARENT}/{name}' folder. Name a copy of the KiVA repository, "
        f"or a folder written by `generate --level {level}`."
    )


def _read_domain(folder: Path, root: Path, level: str) -> list[TrialFiles]:
    pictures: dict[str, dict[int, dict[str, Path]]] = defaultdict(lambda: defaultdict(dict))
    with os.scandir(_inside(folder, root)) as listing:
        for file in listing:
            if match := PICTURE.fullmatch(file.name):
                path = folder / file.name
                roles = pictures[match[1]][int(match[2])]
                if roles.setdefault(f"{match[3]}_{match[4]}", path) is not path:
                    raise TransformError(f"{path} is in {folder} twice, under two spellings. Remove one.")
                if file.is_symlink():
                    _inside(path, root)
    trials = []
    for subdomain, indices in sorted(pictures.items()):
        changes, tracker = changes_in(subdomain), tracker_path(folder.parent, subdomain)
        if [change.domain for change in changes] != folder.name.split("+"):
            raise TransformError(f"{folder / subdomain}_*.png is not a subdomain of {folder.name}. Move it away.")
        if not _inside(tracker, root).is_file():
            raise TransformError(f"{tracker} is missing. Restore it: it holds the ground truth of {subdomain}.")
        entries = read_tracker(tracker)
        for index, roles in sorted(indices.items()):
            entry = entries.get(index, {})
            if "mc" not in entry:
                raise TransformError(f"{tracker} has no entry for trial {index}. Restore it, or remove that trial.")
            needed = ROLES[: len(entry) + 1]
            if missing := [role for role in needed if role not in roles]:
                name = picture_name(level, subdomain, index, missing[0])
                raise TransformError(f"{folder / name} is missing. Restore it, or remove that trial's other pictures.")
            try:
                trials.append(trial_files(subdomain, index, [roles[role] for role in needed], entry))
            except (TransformError, ValueError, OverflowError) as error:
                raise TransformError(f"{tracker} is wrong for trial {index}: {error}") from None
    return trials


def _distractors(changes: tuple[Change, ...], entry: dict[str, str]) -> tuple[tuple[Change, ...], ...]:
    if any(line.count(",") + 1 != len(changes) for key, line in entry.items() if key != KEYS[0]):
        raise TransformError("each line needs one value for each domain, with commas between.")
    for change, result in zip(changes, entry["train_output"].split(","), strict=True):
        if change.domain not in ("Counting", "2DRotation") and parse_change(change.domain, result) != change:
            raise TransformError(f"its train_output is {result}, not {change.parameter}. Restore the right tracker.")
    if "rule" not in entry:
        return (_distractor(changes, entry["test_input"], entry["mc"]),)
    domains = [change.domain for change in changes]
    rules = [tuple(map(parse_change, domains, entry[key].split(","))) for key in ("rule", "rule_2") if key in entry]
    if len({changes, *rules}) < 3:
        raise TransformError("it needs two different wrong rules, as rule and rule_2. Make the trial again.")
    return tuple(rules)


@lru_cache(maxsize=1024)
def _distractor(changes: tuple[Change, ...], test_input: str, mc: str) -> tuple[Change, ...]:
    others = []
    for change, start, value in zip(changes, test_input.split(","), mc.split(","), strict=True):
        if change.domain != "Counting":
            others.append(parse_change(change.domain, value))
        elif change.apply(Look(count=int(float(start)))).count == float(value):
            others.append(change)
        else:
            others.append(Change(change.domain, change.parameter.translate(_INVERSE)))
    if [_as_worded(other) for other in others] == [_as_worded(change) for change in changes]:
        raise TransformError(f"its distractor (mc: {mc}) reads the same as the right answer. Make the trial again.")
    # After a quarter turn of unstated direction, "the other axis" would be as true as the right answer.
    if all(change == other or _on_one_axis(change) for change, other in zip(changes, others, strict=True)):
        others = [Change("2DRotation", "180") if _as_worded(other) == "90" else other for other in others]
    return tuple(others)


def _on_one_axis(change: Change) -> bool:
    return change.parameter.lstrip("0.52") in ("X", "Y")


def _as_worded(change: Change) -> str:
    """Stage 2 gives angles without their direction."""
    return change.parameter.lstrip("+-") if change.domain == "2DRotation" else change.parameter


def _inside(path: Path, root: Path) -> Path:
    if not Path(os.path.realpath(path)).is_relative_to(root):
        raise TransformError(f"{path} is a link that leads out of {root}. Put a copy in its place.")
    return path
