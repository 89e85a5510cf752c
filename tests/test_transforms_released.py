"""Our pixels beside the released ones. The tolerances are those in docs/generating.md."""

import io
from functools import cache
from itertools import permutations

import numpy as np
import pytest
from PIL import Image, ImageEnhance

from vlm_transforms.changes import PARAMETERS, Change, Look
from vlm_transforms.images import on_white, open_image
from vlm_transforms.layout import read_trials
from vlm_transforms.rendering import render
from vlm_transforms.sources import Source, from_files
from vlm_transforms.stitching import Stitcher


@cache
def sources(release):
    return [source.image for source in from_files(sorted(release.glob("untransformed*/*/*.png")), pytest.fail)]


def silhouette(picture):
    ink = on_white(picture).convert("L").point([255] * 240 + [0] * 16)
    return np.asarray(ink.resize((64, 64), Image.Resampling.BOX), dtype=np.int16)


@cache
def silhouettes(release):
    return np.stack([silhouette(image) for image in sources(release)])


def brightness(picture):
    grey = np.asarray(on_white(picture).convert("L"))
    return np.median(grey[grey < 240])


def distance(ours, theirs):
    assert ours.size == theirs.size
    return np.abs(np.asarray(ours, dtype=np.int16) - np.asarray(theirs)).mean()


def released_looks(trial, level):
    """The five looks of a released trial, by its tracker."""
    [change], values = trial.changes, trial.tracker
    starts = [values["train_input"], values["test_input"]]
    if change.domain == "Colour":
        third = {"Red", "Green", "Blue"} - {change.parameter, values["mc"]}
        train, test = (Look(colour=name) for name in ([*third] * 2 if level == "kiva" else starts))
    elif change.domain == "Resize":
        scale = 0.8 if level == "kiva-adults" and change.parameter.startswith("0.5") else 0.5
        train = test = Look(width=scale, height=scale)
    else:
        field = "count" if change.domain == "Counting" else "angle"
        train, test = (Look(**{field: int(start)}) for start in starts)
    if change.domain == "Counting":
        wrong = Look(count=int(values["mc"]))
    elif level == "kiva-adults" and change.subdomain in ("Resize0.5XY", "Resize2XY"):
        wrong = Look(width=1, height=1) if change.parameter == "0.5XY" else Look(width=0.4, height=0.4)
    else:
        wrong = Change(change.domain, values["mc"]).apply(test)
    return [train, change.apply(train)], [test, change.apply(test), wrong]


def redrawn(release, trial, level):
    """Each of a trial's pictures beside ours, drawn from the source object that fits best."""
    groups = [trial.train_input, trial.train_output], [trial.test_input, trial.correct, *trial.wrong]
    for looks, paths in zip(released_looks(trial, level), groups, strict=True):
        theirs = [open_image(path) for path in paths]
        if trial.domain == "Reflect" and level == "kiva-adults":  # Some start from a source that is not published.
            yield from zip(render(theirs[0], looks), theirs, strict=True)
            continue
        side = theirs[0].width
        if trial.domain == "Counting":
            shape = silhouette(theirs[0].crop((0, 0, side // 4, side // 4)))
        else:
            upright = theirs[0].rotate(looks[0].angle, fillcolor="white")
            margin = round(side * (1 - looks[0].width) / 2)
            shape = silhouette(upright.crop((margin, margin, side - margin, side - margin)))
        misfit = np.abs(silhouettes(release) - shape).mean(axis=(1, 2))
        near = [sources(release)[at] for at in misfit.argsort() if sources(release)[at].width == side][:4]
        if trial.domain == "Colour":
            near = [image for image in sources(release) if image.getbbox() == theirs[0].getbbox()]
        if trial.domain in ("Counting", "Resize"):  # These were made from darker copies of some sources.
            gains = [brightness(theirs[0]) / brightness(image) for image in near]
            near += [ImageEnhance.Brightness(image).enhance(gain) for image, gain in zip(near, gains, strict=True)]
        best = min(near, key=lambda image: distance(on_white(render(image, looks[:1])[0]), on_white(theirs[0])))
        yield from zip(render(best, looks), theirs, strict=True)


@pytest.mark.parametrize("level", ["kiva", "kiva-adults"])
def test_released_pictures_are_redrawn_from_their_sources(shared, level):
    release = shared / "data" / "KiVA"
    trials = [trial for trial in read_trials(release, level) if trial.index == 0]
    assert len(trials) == sum(map(len, PARAMETERS[level].values()))
    for trial in trials:
        for ours, theirs in redrawn(release, trial, level):
            if trial.domain == "Colour":
                assert ours.tobytes() == theirs.tobytes(), trial.subdomain
            else:
                assert distance(on_white(ours), on_white(theirs)) < 1, trial.subdomain


def test_stitched_samples_are_matched(shared):
    release = shared / "data" / "KiVA"
    trials = {(trial.subdomain, str(trial.index)): trial for trial in read_trials(release, "kiva")}
    samples = sorted((release / "transformed objects" / "stitched_KiVA").rglob("*.jpg"))
    assert len(samples) == 30
    for sample in samples:
        subdomain, index, _, *part = sample.stem.split("_")
        trial = trials[subdomain, index]
        stitcher = Stitcher(trial)
        if not part:
            candidates, tolerance = map(stitcher.composite, permutations(trial.options)), 1
        elif part == ["train"]:
            candidates, tolerance = [stitcher.strip()], 0.01
        else:
            # The authors labelled this run's Colour options in another font.
            tolerance = 3 if trial.domain == "Colour" else 1
            candidates = [stitcher.option("ABC"[int(part[0][-1])], result) for result in trial.options]
        theirs = open_image(sample).convert("RGB")
        assert min(distance(Image.open(io.BytesIO(data)), theirs) for data in candidates) < tolerance, sample.name


def test_the_nearly_symmetric_object_of_the_release_is_refused(shared):
    trials = read_trials(shared / "data" / "KiVA", "kiva", ["Reflect"])
    [trial] = [trial for trial in trials if (trial.subdomain, trial.index) == ("ReflectY", 3)]
    flaws = [
        Source("", open_image(path)).flaw([(Look(), Look(flip="Y"))]) for path in (trial.train_input, trial.test_input)
    ]
    assert flaws == [None, "two of its pictures would look the same"]


def test_a_partial_release_is_read_as_far_as_its_pictures_go(shared):
    assert len(read_trials(shared / "data" / "KiVA", "kiva")) == 14 * 20
    adults = read_trials(shared / "data" / "KiVA", "kiva-adults")
    assert len(adults) == 29 * 4
    distractors = {(trial.subdomain, trial.index): trial.distractor[0].parameter for trial in adults}
    assert [distractors[name, 1] for name in ("ReflectY", "Countingd2", "2DRotation180")] == ["XY", "x2", "+45"]
