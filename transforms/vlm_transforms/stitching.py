"""A trial's pictures joined as KiVA's authors showed them to models."""

import io
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache
from importlib.resources import files
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from vlm_transforms.images import decode_image, on_white, read_bytes
from vlm_transforms.layout import TrialFiles

# Lengths are in pixels, and are those of the authors' pictures.
_TILE = 300
_TRAINING_BAR = 8  # The black bar between before and after.
_LINE = 10  # An option's bar and frame, and the margin of the single image.
_SHRINK = 1.4  # Of the options in the single image.


@dataclass(frozen=True)
class _File:
    """Equal by content, because the subdomains of a domain repeat pictures under other names."""

    data: bytes
    path: Path = field(compare=False)

    def decoded(self) -> Image.Image:
        return decode_image(self.data, self.path)


@dataclass(frozen=True, eq=False)
class _Unwritten:
    image: Image.Image

    def decoded(self) -> Image.Image:
        return self.image


_Picture = _File | _Unwritten


class Stitcher:
    """Decodes a trial's pictures once. Its methods return JPEG bytes and may be called from any thread.

    With `padded`, each stands in the middle of a white square.
    """

    def __init__(self, trial: TrialFiles, *, no_change: bool = False, padded: bool = False) -> None:
        self._padded = padded
        after = trial.train_input if no_change else trial.train_output
        paths = {trial.train_input, after, trial.test_input, *trial.options}
        self._files: dict[Path, _Picture] = {
            path: _Unwritten(trial.unwritten[path]) if trial.unwritten else _File(read_bytes(path), path)
            for path in paths
        }
        self._training, self._test = (trial.train_input, after), trial.test_input
        self._train_side, self._test_side = (
            min(_TILE, _flat(self._files[path]).width) for path in (trial.train_input, trial.test_input)
        )

    def strip(self) -> bytes:
        """The training pair."""
        side = self._train_side
        canvas = Image.new("RGB", (2 * side + _TRAINING_BAR, side))
        self._paste_training(canvas, 0, 0)
        return _jpeg(canvas, self._padded)

    def option(self, label: str, result: Path) -> bytes:
        """One option of the multi-image setting: the test input beside `result`, above `label` (A, B or C)."""
        return _option(self._files[self._test], self._files[result], label, self._test_side, self._padded)

    def composite(self, results: Sequence[Path]) -> bytes:
        """The single image: the training pair above options A, B and C, which show `results` in that order."""
        blank, slots = _blank_composite(self._train_side, self._test_side)
        canvas = blank.copy()
        self._paste_training(canvas, (canvas.width - 2 * self._train_side - _TRAINING_BAR) // 2, _LINE)
        shown = [path for result in results for path in (self._test, result)]
        for path, slot in zip(shown, slots, strict=True):
            canvas.paste(_tile(self._files[path], round(self._test_side / _SHRINK)), slot)
        return _jpeg(canvas, self._padded)

    def _paste_training(self, canvas: Image.Image, left: int, top: int) -> None:
        side = self._train_side
        canvas.paste("black", (left + side, top, left + side + _TRAINING_BAR, top + side))
        for path, offset in zip(self._training, (0, side + _TRAINING_BAR), strict=True):
            canvas.paste(_tile(self._files[path], side), (left + offset, top))


@lru_cache(maxsize=64)
def _option(test: _Picture, result: _Picture, label: str, side: int, padded: bool) -> bytes:
    canvas = _blank_option(side, label).copy()
    canvas.paste(_tile(test, side), (0, 0))
    canvas.paste(_tile(result, side), (side + _LINE, 0))
    return _jpeg(canvas, padded)


@lru_cache(maxsize=48)
def _flat(file: _Picture) -> Image.Image:
    """On a white square, and no larger than twice a tile, which bounds the caches."""
    image = on_white(file.decoded())
    image.thumbnail((2 * _TILE, 2 * _TILE))
    return _squared(image)


def _squared(image: Image.Image) -> Image.Image:
    if image.width == image.height:
        return image
    side = max(image.size)
    square = Image.new("RGB", (side, side), "white")
    square.paste(image, ((side - image.width) // 2, (side - image.height) // 2))
    return square


@lru_cache(maxsize=48)
def _tile(file: _Picture, side: int) -> Image.Image:
    return flat if (flat := _flat(file)).width == side else flat.resize((side, side), Image.Resampling.BICUBIC)


@lru_cache(maxsize=12)
def _blank_option(side: int, label: str) -> Image.Image:
    canvas = Image.new("RGB", (2 * side + _LINE, side + 100), "white")
    canvas.paste("black", (side, 0, side + _LINE, side))
    _write(canvas, label, side - 45, side)
    return canvas


@lru_cache(maxsize=4)
def _blank_composite(train_side: int, side: int) -> tuple[Image.Image, list[tuple[int, int]]]:
    """The frames and labels, and where the six tiles go. Shrinking tiles alone costs a tenth of shrinking each row."""
    row, lefts = Image.new("RGB", (6 * side + 390, side + 120), "white"), []
    for position, label in enumerate("ABC"):
        card = position * (2 * side + 140)
        row.paste("black", (card + 80, 0, card + 2 * side + 110, side + 20))
        _write(row, label, card + side + 35, side + 20)
        for left in (card + 90, card + side + 100):
            row.paste("white", (left, _LINE, left + side, side + _LINE))
            lefts.append(left)
    small = row.resize((int(row.width / _SHRINK), int(row.height / _SHRINK)), Image.Resampling.BICUBIC)
    width = max(small.width, 2 * train_side + _TRAINING_BAR) + 2 * _LINE
    canvas = Image.new("RGB", (width, train_side + small.height + 50), "white")
    x, y = (canvas.width - small.width) // 2, train_side + 40
    canvas.paste(small, (x, y))
    return canvas, [(x + round(left * small.width / row.width), y + round(_LINE / _SHRINK)) for left in lefts]


def _write(canvas: Image.Image, label: str, left: int, top: int) -> None:
    ImageDraw.Draw(canvas).text((left, top), f"({label})", "black", _font())


@cache
def _font() -> ImageFont.FreeTypeFont:
    # Arimo has the outlines of Liberation Sans, the authors' font. The basic engine is the same on every machine.
    path = files("fontpkg_arimo") / "files" / "Arimo[wght].ttf"
    return ImageFont.truetype(str(path), 80, layout_engine=ImageFont.Layout.BASIC)


def _jpeg(image: Image.Image, padded: bool) -> bytes:
    buffer = io.BytesIO()
    (_squared(image) if padded else image).save(buffer, "JPEG", quality=75)
    return buffer.getvalue()
