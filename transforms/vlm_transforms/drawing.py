"""Built-in objects, drawn from the outlines in shapes.toml."""

import math
import tomllib
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from itertools import pairwise
from random import Random
from typing import Any

from PIL import Image, ImageDraw

PALETTE = {
    "red": "#e5484d",
    "orange": "#f7913a",
    "yellow": "#f9d33c",
    "green": "#4fb964",
    "blue": "#4489e8",
    "purple": "#9a6ae0",
    "pink": "#f799c4",
    "brown": "#a0693f",
}
_INK = "#2d2a38"
_OVERSAMPLE = 3

Point = tuple[float, float]


@dataclass(frozen=True)
class Drawing:
    kind: str
    colour: str
    trim: str
    facing: str
    stretch: float

    @classmethod
    def random(cls, kind: str, rng: Random) -> "Drawing":
        colour, trim = rng.sample(list(PALETTE), 2)
        return cls(kind, colour, trim, rng.choice(("left", "right")), rng.uniform(0.85, 1.15))

    def draw(self, side: int) -> Image.Image:
        """On a transparent square, within the circle that no rotation cuts."""
        paints = {"main": PALETTE[self.colour], "trim": PALETTE[self.trim]}
        paints |= {"dark": _INK, "white": "#f4f1ea", "glass": "#bfe6f7"}
        across = self.stretch if self.facing == "right" else -self.stretch
        parts = [(paint, width, [(x * across, y) for x, y in points]) for paint, width, points in _parts(self.kind)]
        xs, ys = zip(*(point for *_, points in parts for point in points), strict=True)
        centre = (min(xs) + max(xs)) / 2, (min(ys) + max(ys)) / 2
        size = side * _OVERSAMPLE
        unit = 0.42 * size / max(math.dist(point, centre) for point in zip(xs, ys, strict=True))
        image = Image.new("RGBa", (size, size))
        pen = ImageDraw.Draw(image)
        for paint, width, points in parts:
            path = [((x - centre[0]) * unit + size / 2, (y - centre[1]) * unit + size / 2) for x, y in points]
            if width is None:
                pen.polygon(path, paints[paint])
                _stroke(pen, [*path, path[0]], 1.6 * unit, _INK)
            else:
                _stroke(pen, path, (width + (1.6 if paint == "dark" else 3.2)) * unit, _INK)
                _stroke(pen, path, width * unit, paints[paint])
        return image.reduce(_OVERSAMPLE).convert("RGBA")


def kinds(place: str | None = None) -> list[str]:
    return [kind for kind, shape in _shapes().items() if place in (None, shape["place"])]


@cache
def _shapes() -> dict[str, Any]:
    return tomllib.loads((files("vlm_transforms") / "shapes.toml").read_text(encoding="utf-8"))


@cache
def _parts(kind: str) -> list[tuple[str, float | None, list[Point]]]:
    """Each part's paint, its width if it is a line, and its points."""
    parts = []
    for part in _shapes()[kind]["parts"]:
        paint, form, *words = part.split()
        numbers = [float(word) for word in words]
        width = numbers.pop(0) if form == "line" else None
        points = list(zip(numbers[::2], numbers[1::2], strict=True))
        if form == "box":
            points = [points[0], (points[1][0], points[0][1]), points[1], (points[0][0], points[1][1])]
        elif form == "oval":
            left, top, right, bottom = numbers
            ring = [
                (0.5 + math.cos(step * math.tau / 36) / 2, 0.5 + math.sin(step * math.tau / 36) / 2)
                for step in range(36)
            ]
            points = [(left + x * (right - left), top + y * (bottom - top)) for x, y in ring]
        for _ in range(3):
            if form == "blob":
                points = _cut_corners([*points, points[0]])
            elif form == "line" and len(points) > 2:
                points = [points[0], *_cut_corners(points), points[-1]]
        parts.append((paint, width, points))
    return parts


def _cut_corners(points: list[Point]) -> list[Point]:
    """One round of Chaikin's smoothing."""
    return [(x + (u - x) * t, y + (v - y) * t) for (x, y), (u, v) in pairwise(points) for t in (0.25, 0.75)]


def _stroke(pen: ImageDraw.ImageDraw, path: list[Point], width: float, colour: str) -> None:
    pen.line(path, colour, round(width))
    for point in path:
        pen.circle(point, width / 2, colour)
