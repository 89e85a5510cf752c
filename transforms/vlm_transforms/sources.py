"""The objects that trials are made from, and whether a change can be seen on one."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import lru_cache, reduce
from pathlib import Path
from random import Random

from PIL import Image, ImageChops

from vlm_transforms.changes import Look
from vlm_transforms.drawing import Drawing, kinds
from vlm_transforms.errors import TransformError
from vlm_transforms.images import on_white, open_image
from vlm_transforms.rendering import render

MAX_SIDE = 512
MIN_SIDE = 16
DRAWN_SIDE = 300

# Two looks differ when this share of the pixels that either covers is this many levels apart in some channel.
_SHARE, _LEVELS = 0.15, 40
_SKETCH_SIDE = 48
_IS_INK = [255] * 240 + [0] * 16

Notify = Callable[[str], None]


class Source:
    """An object on a square RGBA canvas."""

    def __init__(self, name: str, image: Image.Image) -> None:
        self.name = name
        self.opaque = image.getchannel("A").getextrema()[0] == 255
        self.image = _square(image)
        self._sketch = _sketch(self.image, name)
        self._views: dict[Look, Image.Image] = {}

    def flaw(self, pairs: Iterable[tuple[Look, Look]]) -> str | None:
        """Why this object cannot show each pair of looks as two different pictures, or None if it can."""
        for one, other in pairs:
            if one.colour and self.opaque:
                return "it has no transparent background, so the whole picture would change colour"
            # Every object is large enough to be counted and to show a change of size.
            if (one.count, one.width * one.height) == (other.count, other.width * other.height):
                first, second = self._view(one), self._view(other)
                apart = reduce(ImageChops.lighter, ImageChops.difference(first, second).split())
                covered = ImageChops.darker(first, second).convert("L").point(_IS_INK).histogram()[255]
                if sum(apart.histogram()[_LEVELS:]) <= _SHARE * covered:
                    return "two of its pictures would look the same"
        return None

    def _view(self, look: Look) -> Image.Image:
        scale = max(look.width, look.height)
        look = replace(look, count=None, width=look.width / scale, height=look.height / scale)
        if look not in self._views:
            self._views[look] = on_white(render(self._sketch, [look])[0])
        return self._views[look]


def list_files(folder: Path, notify: Notify) -> list[Path]:
    if not folder.is_dir():
        raise TransformError(f"{folder} is not a folder. Name a folder of PNG files, or none for drawn objects.")
    found = []
    for path in sorted(path for path in folder.iterdir() if not path.name.startswith(".")):
        if path.suffix.lower() == ".png" and path.is_file():
            found.append(path)
        else:
            notify(f"Skipped {path}: it is not a PNG file.")
    if len(found) < 2:
        raise TransformError(f"{folder} holds {len(found)} PNG files, and a trial needs two. Add some.")
    return found


def from_files(paths: Iterable[Path], notify: Notify) -> Iterator[Source]:
    for path in paths:
        try:
            yield _load(path, path.stat().st_mtime_ns)
        except (TransformError, OSError) as error:
            notify(f"Skipped: {error}")


def drawn(rng: Random, *, grey: bool) -> Iterator[Source]:
    """Each built-in object once. A tint is half the object's own colour, so it is purest on grey."""
    for kind in rng.sample(kinds(), len(kinds())):
        image = Drawing.random(kind, rng).draw(DRAWN_SIDE)
        yield Source(f"a drawn {kind}", image.convert("LA").convert("RGBA") if grey else image)


@lru_cache(maxsize=128)
def _load(path: Path, _modified: int) -> Source:
    return Source(str(path), open_image(path))


def _square(image: Image.Image) -> Image.Image:
    """The central square, as in the release, unless that would cut the object."""
    if image.width != image.height:
        side = min(image.size)
        left, top = (image.width - side) // 2, (image.height - side) // 2
        box = image.getbbox() or (left, top, left, top)
        if box[0] < left or box[1] < top or box[2] > left + side or box[3] > top + side:
            image.thumbnail((MAX_SIDE, MAX_SIDE), Image.Resampling.LANCZOS)
            side = max(image.size)
            left, top = (image.width - side) // 2, (image.height - side) // 2
        image = image.crop((left, top, left + side, top + side))
    image.thumbnail((MAX_SIDE, MAX_SIDE), Image.Resampling.LANCZOS)
    return image


def _sketch(image: Image.Image, name: str) -> Image.Image:
    """The object small and centred, so that a symmetric one is not taken to have changed because it moved."""
    left, top, right, bottom = on_white(image).convert("L").point(_IS_INK).getbbox() or (0, 0, 0, 0)
    width, height = right - left, bottom - top
    if max(width, height) < max(MIN_SIDE, image.width / 8) or min(width, height) < image.width / 50:
        raise TransformError(f"{name} is blank on white, or its object is too small to see. Crop or replace it.")
    x, y = (math.ceil((math.hypot(width, height) - length) / 2) + 1 for length in (width, height))
    centred = image.crop((left - x, top - y, right + x, bottom + y))
    return centred.resize((_SKETCH_SIDE, _SKETCH_SIDE), Image.Resampling.BOX)
