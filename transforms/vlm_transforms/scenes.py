"""Drawn scenes with exact scene graphs, in Tri-HE's format."""

import json
from dataclasses import replace
from pathlib import Path
from random import Random
from typing import Any

from PIL import Image, ImageDraw

from vlm_transforms.drawing import PALETTE, Drawing, kinds
from vlm_transforms.errors import TransformError

_WIDTH, _HEIGHT, _HORIZON = 512, 384, 215
# Each ground: how an object rests there, the ground's colour, and its paint.
_GROUNDS = {"grass": ("on", "green", "#8fd177"), "water": ("in", "blue", "#4f9fdc")}


def write_scenes(folder: Path, count: int, seed: int = 0) -> None:
    """Write `count` scenes with two questions each: `data/tri-he.json` and `data/usage_figures/<id>.jpg`."""
    index, figures = folder / "data" / "tri-he.json", folder / "data" / "usage_figures"
    paths = [figures / f"{number}.jpg" for number in range(1, count + 1)]
    if taken := [path for path in (index, *paths) if path.exists()]:
        raise TransformError(f"{taken[0]} is already there. Name another folder.")
    figures.mkdir(parents=True, exist_ok=True)
    entries = {}
    for path in paths:
        image, entries[path.stem] = _scene(Random(f"scene {seed} {path.stem}"))
        image.save(path, quality=90)
    index.write_text(json.dumps(entries, indent=1), encoding="utf-8")


def _scene(rng: Random) -> tuple[Image.Image, dict[str, Any]]:
    """Two objects on the ground, and one in the sky on the side away from the sun."""
    ground = rng.choice(("grass", "grass", "water"))
    rests, ground_colour, paint = _GROUNDS[ground]
    names = [*rng.sample(kinds(ground), 2), rng.choice(kinds("sky"))]
    colours = rng.sample([name for name in PALETTE if name not in ("blue", ground_colour)], len(names))
    left, right, flying = things = [
        replace(Drawing.random(name, rng), colour=colour, trim=colour)
        for name, colour in zip(names, colours, strict=True)
    ]
    sun_x, flying_x = rng.choice(((70, 330), (440, 180)))

    backdrop = Image.new("RGB", (2 * _WIDTH, 2 * _HEIGHT), "#bfe3fb")
    pen = ImageDraw.Draw(backdrop)
    pen.rectangle((0, 2 * _HORIZON, *backdrop.size), paint)
    pen.circle((2 * sun_x, 120), 70, "#ffdb3d")
    image = backdrop.reduce(2)
    for thing, x, y, side in ((left, 130, 285, 210), (right, 382, 285, 210), (flying, flying_x, 90, 190)):
        picture = thing.draw(side)
        image.paste(picture, (x - side // 2 + rng.randint(-20, 20), y - side // 2 + rng.randint(-8, 8)), picture)

    colour_of = {thing.kind: f"({thing.kind}, is, {thing.colour})" for thing in things}
    beside = [f"({left.kind}, to the left of, {right.kind})", f"({right.kind}, to the right of, {left.kind})"]
    resting = [f"({thing.kind}, {rests}, {ground})" for thing in (left, right)]
    above = [f"({flying.kind}, in, sky)", "(sun, in, sky)"]
    facts = [*colour_of.values(), *beside, *resting, *above, "(sky, is, blue)", "(sun, is, yellow)"]
    facts += [f"({ground}, is, {ground_colour})", f"(sky, above, {ground})", f"({flying.kind}, above, {ground})"]
    facts += [f"({flying.kind}, above, {thing.kind})" for thing in (left, right)]
    questions = [
        (
            f"What can you see {rests} the {ground}?",
            f"The {left.colour} {left.kind} and the {right.colour} {right.kind} are {rests} the {ground}.",
            [*resting, colour_of[left.kind], colour_of[right.kind]],
        ),
        ("What is in the sky?", f"The sun and the {flying.colour} {flying.kind} are in the sky.", above),
        (
            f"What is next to the {left.kind}, and what colour is it?",
            f"The {right.kind} is to the right of the {left.kind}, and it is {right.colour}.",
            [beside[1], colour_of[right.kind]],
        ),
        (f"Where is the {flying.kind}?", f"The {flying.kind} is in the sky.", above[:1]),
    ]
    facts += [f"({one.kind}, next to, {other.kind})" for one, other in ((left, right), (right, left))]
    objects = [*names, ground, "sky", "sun"]
    asked = (rng.choice(questions[::2]), rng.choice(questions[1::2]))
    instances = [dict(zip(("question", "answer", "triplet"), question, strict=True)) for question in asked]
    return image, {"instance": instances, "triplets": facts, "all_object": objects, "object": objects}
