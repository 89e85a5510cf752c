"""Opening image files so that a model sees what a person sees."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from PIL import Image, ImageOps, UnidentifiedImageError

from vlm_transforms.errors import TransformError

MAX_PIXELS = 50_000_000
MAX_BYTES = 50_000_000
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF")
_EXIF_ORIENTATION = 0x0112
_JPEG_END = b"\xff\xd9"
_PNG_END = b"IEND\xaeB`\x82"

# Our own, lower limit refuses the same files with a message that names them.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class Encoded(NamedTuple):
    data: bytes
    media_type: str
    width: int
    height: int


def open_image(path: Path) -> Image.Image:
    """The decoded picture, upright, as RGBA."""
    return decode_image(read_bytes(path), path)


def read_bytes(path: Path) -> bytes:
    if not path.is_file():
        raise TransformError(f"{path} is missing or is not a file. Restore or remove it.")
    checked_size(path)
    return path.read_bytes()


def decode_image(data: bytes, name: Path | str) -> Image.Image:
    with _opened(data, name) as image:
        return _as_seen(image)


def on_white(image: Image.Image) -> Image.Image:
    """An RGBA picture flattened to RGB."""
    canvas = Image.new("RGB", image.size, "white")
    canvas.paste(image, mask=image)
    return canvas


def sendable(data: bytes, name: Path | str) -> Encoded:
    """An ordinary JPEG or PNG byte for byte; any other picture upright and on white."""
    with _opened(data, name) as image:
        plain = image.mode in ("RGB", "L") and "transparency" not in image.info
        if image.format in ("JPEG", "PNG") and image.getexif().get(_EXIF_ORIENTATION, 1) == 1:
            # Decoding a photograph costs more than sending it, and a JPEG that is cut off lacks its end marker.
            if not (image.format == "JPEG" and data.endswith(_JPEG_END)):
                image.load()
            if plain or (image.mode in ("RGBA", "LA", "P", "1") and _is_opaque(image)):
                return Encoded(data, f"image/{image.format.lower()}", *image.size)
        flat, buffer = on_white(_as_seen(image)), io.BytesIO()
        if image.format in ("JPEG", "MPO"):
            flat.save(buffer, "JPEG", quality=95, subsampling=0)
            return Encoded(buffer.getvalue(), "image/jpeg", *flat.size)
        flat.save(buffer, "PNG", compress_level=3)
        return Encoded(buffer.getvalue(), "image/png", *flat.size)


def check_whole(data: bytes, name: Path | str) -> None:
    """Decodes only a file that does not end as a whole JPEG or PNG does."""
    if not data.endswith((_JPEG_END, _PNG_END)):
        decode_image(data, name)


def checked_size(path: Path) -> int:
    if (size := path.stat().st_size) > MAX_BYTES:
        raise TransformError(f"{path} is {size / 1e6:.0f} MB; the limit is {MAX_BYTES / 1e6:.0f} MB. Shrink it.")
    return size


def _is_opaque(image: Image.Image) -> bool:
    return image.convert("RGBA").getchannel("A").getextrema()[0] == 255


def _as_seen(image: Image.Image) -> Image.Image:
    upright = ImageOps.exif_transpose(image)
    if upright.mode.startswith("I;16"):  # A plain conversion clips 16-bit grey to white.
        upright = upright.point(lambda value: value / 257)
    return upright if upright.mode == "RGBA" else upright.convert("RGBA")


@contextmanager
def _opened(data: bytes, name: Path | str) -> Iterator[Image.Image]:
    too_large = TransformError(f"{name} has more than {MAX_PIXELS:,} pixels, which is the limit. Shrink it.")
    try:
        with Image.open(io.BytesIO(data), formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise too_large
            yield image
    except Image.DecompressionBombError:
        raise too_large from None
    except UnidentifiedImageError:
        raise TransformError(f"{name} is not an image ({', '.join(_FORMATS)}). Replace or remove it.") from None
    except (OSError, SyntaxError, ValueError) as error:
        raise TransformError(f"{name} cannot be read as an image ({error}). Replace it with a whole copy.") from None
