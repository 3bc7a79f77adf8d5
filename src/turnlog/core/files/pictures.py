"""Converts a picture to what every model takes: an upright, opaque sRGB PNG or JPEG of limited size, with no metadata.

This module runs in the worker process.

It reads PNG, JPEG, GIF, WebP, HEIC, AVIF, BMP and TIFF. The result has at most 2,000 pixels a side, 2.1 megapixels and
1 MiB.

- A picture over three times as long as it is wide becomes up to ten overlapping strips, so that text stays legible.
- An animation becomes four frames, evenly spaced.
- A TIFF gives each of its pages. More than 20 are refused.
- A damaged picture is refused, and so is one over 80 megapixels. A JPEG can have more.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from io import BytesIO
from itertools import pairwise
from typing import Any

from PIL import ExifTags, Image, ImageCms, ImageFile, ImageSequence, ImageStat, UnidentifiedImageError
from pillow_heif.as_plugin import register_heif_opener

from turnlog.core.files.picture_parts import MAX_PARTS, joined
from turnlog.core.files.versions import ModelVersion, UnreadableFile
from turnlog.util.file_inspection import File
from turnlog.util.units import MIB

#: Claude refuses a longer side in a request with more than 20 images, and OpenAI scales to 2,048.
MAX_SIDE = 2000
#: A full HD screenshot keeps every pixel.
MAX_PIXELS = 1920 * 1080
#: Claude takes 5 MB in base64, but every later request sends the picture again.
MAX_BYTES = MIB
MAX_LOSSLESS_BYTES = MAX_BYTES // 2
JPEG_QUALITIES = (85, 70, 50, 30, 10)
#: Two copies at four bytes a pixel fit in the worker's memory.
MAX_DECODED_PIXELS = 80_000_000

#: A picture that is this many times longer than it is wide is cut into strips, so that its text stays legible.
LONG_RATIO = 3
STRIP_WIDTH = MAX_PIXELS // MAX_SIDE
STRIP_OVERLAP = 60
MAX_STRIPS = 10
FRAMES_SHOWN = 4
#: To reach a frame, all earlier ones are decoded.
MAX_ANIMATION_PIXELS = 300_000_000

_FORMATS = ("PNG", "JPEG", "GIF", "WEBP", "HEIF", "AVIF", "BMP", "TIFF")
_LOSSLESS_FORMATS = ("PNG", "GIF", "BMP", "TIFF")
_ANIMATED_FORMATS = ("PNG", "GIF", "WEBP", "AVIF")
_HARMLESS_INFO = {"dpi", "gamma", "srgb", "chromaticity", "jfif", "jfif_version", "jfif_unit", "jfif_density"}
_LAST_BYTES = {"PNG": b"IEND\xaeB`\x82", "JPEG": b"\xff\xd9"}
_LIGHT = 200
# By the value of EXIF's orientation.
_TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

register_heif_opener(thumbnails=False, depth_images=False, aux_images=False, decode_threads=2)
# `_load` has its own limit, which a JPEG meets by decoding at a lower resolution.
Image.MAX_IMAGE_PIXELS = None


def scale(content: bytes) -> ModelVersion:
    try:
        if (source := _open(content)).format == "HEIF":
            _require_whole_heif(content)
        parts = dict(_parts(source, content))
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError) as error:
        raise UnreadableFile("is a damaged or incomplete picture. Save it again, as a PNG or JPEG") from error
    if len(parts) > 1:
        return joined(parts)
    [only] = parts.values()
    return ModelVersion(only, File("", only).media_type)


def _require_whole_heif(content: bytes) -> None:
    """libheif fills in the pixels of a file that was cut short. Each box starts with its size and its type."""
    at = 0
    while at + 8 <= len(content) and (size := int.from_bytes(content[at : at + 4])):
        kind, size = content[at + 4 : at + 8], int.from_bytes(content[at + 8 : at + 16]) if size == 1 else size
        at += max(size, 8)
        if kind == b"mdat" and at > len(content):
            raise EOFError


def _open(content: bytes) -> Image.Image:
    with suppress(UnidentifiedImageError):
        return Image.open(BytesIO(content), formats=_FORMATS)
    # Viewers ignore a wrong checksum in a PNG's metadata. Pillow does only with this option, which hides lost pixels.
    ImageFile.LOAD_TRUNCATED_IMAGES = True
    try:
        image = Image.open(BytesIO(content), formats=["PNG"])
    finally:
        ImageFile.LOAD_TRUNCATED_IMAGES = False
    # So that it is encoded again.
    image.info["has_wrong_checksum"] = True
    return image


def _parts(source: Image.Image, content: bytes) -> Iterator[tuple[str, bytes]]:
    """Each image that the model gets, with its label."""
    frames, is_lossless = _frames(source), source.format in _LOSSLESS_FORMATS
    for number, label in frames.items():
        source.seek(number)
        size = _target_size(*source.size, may_cut=len(frames) == 1)
        is_small = size == source.size and max(size) <= MAX_SIDE and len(content) <= MAX_BYTES
        _load(source, size)
        if is_small and len(frames) == 1 and _is_plain(source, content):
            yield label, content
            continue
        # Loading turns a TIFF upright, which may swap its sides.
        size = (max(size), min(size)) if source.width > source.height else (min(size), max(size))
        image = _in_8_bits(source).resize(size, Image.Resampling.LANCZOS, reducing_gap=3)
        strips = _strips(_upright(_opaque(_in_srgb(image, source.info.get("icc_profile"))), source))
        for index, strip in enumerate(strips, 1):
            yield label or f"part {index} of {len(strips)}", _encode(strip, is_lossless)


def _frames(source: Image.Image) -> dict[int, str]:
    """The numbers of the frames to show, with their labels. A photo's other frames are depth maps and previews."""
    if source.format == "TIFF":
        return _pages(source)
    count = getattr(source, "n_frames", 1) if source.format in _ANIMATED_FORMATS else 1
    last = min(count - 1, MAX_ANIMATION_PIXELS // (source.width * source.height))
    if not last:
        return {source.tell(): ""}
    numbers = (last * index // (FRAMES_SHOWN - 1) for index in range(FRAMES_SHOWN))
    return {number: f"frame {number + 1} of {count}" for number in numbers}


def _pages(source: Image.Image) -> dict[int, str]:
    numbers: list[int] = []
    for number, page in enumerate(ImageSequence.Iterator(source)):
        is_thumbnail = page.getexif().get(ExifTags.Base.NewSubfileType, 0) & 1
        numbers += [] if is_thumbnail else [number]
        if len(numbers) > MAX_PARTS:
            raise UnreadableFile(f"has more than {MAX_PARTS} pages. Split it")
    if not numbers:
        raise UnreadableFile("is a camera's raw file. Export it as a JPEG")
    labels = {number: f"page {index} of {len(numbers)}" for index, number in enumerate(numbers, 1)}
    return labels if len(numbers) > 1 else {numbers[0]: ""}


def _target_size(width: int, height: int, *, may_cut: bool) -> tuple[int, int]:
    short, long = sorted((width, height))
    if may_cut and long > LONG_RATIO * short:
        factor = min(1, STRIP_WIDTH / short, MAX_STRIPS * (MAX_SIDE - STRIP_OVERLAP) / long)
    else:
        factor = min(1, MAX_SIDE / long, math.sqrt(MAX_PIXELS / (width * height)))
    return max(1, round(width * factor)), max(1, round(height * factor))


def _load(source: Image.Image, size: tuple[int, int]) -> None:
    width, height = source.size
    source.draft(None, size)
    if source.width * source.height > MAX_DECODED_PIXELS:
        limit = MAX_DECODED_PIXELS // 1_000_000
        raise UnreadableFile(f"has {width:,} by {height:,} pixels, over {limit} megapixels. Save a smaller copy")
    source.load()


def _is_plain(source: Image.Image, content: bytes) -> bool:
    """Whether it is an opaque PNG or JPEG that holds nothing but its pixels."""
    return (
        source.format in _LAST_BYTES
        and not content.partition(_LAST_BYTES[source.format])[2]
        and source.mode in ("RGB", "L", "P", "1")
        and source.info.keys() <= _HARMLESS_INFO
        and not getattr(source, "private_chunks", None)
        and all(segment == "APP0" for segment, _ in getattr(source, "applist", ()))
    )


def _in_8_bits(image: Image.Image) -> Image.Image:
    """In a mode that can be resampled."""
    if image.mode.startswith(("I", "F")):
        # Pillow would clip at 255. Instruments use any part of the range, so the part in use is kept.
        image = image.convert("F")
        extrema: Any = image.getextrema()
        low = min(0, extrema[0])
        factor = 255 / ((extrema[1] - low) or 1)
        return image.point(lambda value: (value - low) * factor).convert("L")
    mode = "RGBA" if image.has_transparency_data else {"1": "L", "L": "L", "CMYK": "CMYK"}.get(image.mode, "RGB")
    return image if image.mode == mode else image.convert(mode)


def _in_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    mode = "RGB" if image.mode == "CMYK" else image.mode
    if profile and mode != "L":
        # Viewers ignore a damaged or mismatched profile too.
        with suppress(ImageCms.PyCMSError):
            srgb = ImageCms.createProfile("sRGB")
            return ImageCms.profileToProfile(image, BytesIO(profile), srgb, outputMode=mode) or image
    return image.convert(mode)


def _opaque(image: Image.Image) -> Image.Image:
    """Servers drop the alpha channel, which can hide everything. Light content goes on black, and the rest on white."""
    if image.mode != "RGBA":
        return image
    alpha = image.getchannel("A")
    visible = ImageStat.Stat(image.convert("L"), alpha)
    is_light = visible.count[0] and visible.mean[0] > _LIGHT and visible.extrema[0][0] > _LIGHT // 2
    background = Image.new("RGB", image.size, "black" if is_light else "white")
    background.paste(image, mask=alpha)
    return background


def _upright(image: Image.Image, source: Image.Image) -> Image.Image:
    # `ImageOps.exif_transpose` also writes the EXIF data again, which fails for many real photos.
    with suppress(KeyError, SyntaxError, ValueError):
        return image.transpose(_TO_UPRIGHT[source.getexif()[ExifTags.Base.Orientation]])
    return image


def _strips(image: Image.Image) -> list[Image.Image]:
    """Strips of equal length. They overlap, so that each line of text is whole in one of them."""
    long = max(image.size)
    if long <= MAX_SIDE:
        return [image]
    count = math.ceil((long - STRIP_OVERLAP) / (MAX_SIDE - STRIP_OVERLAP))
    starts = [(long - STRIP_OVERLAP) * index // count for index in range(count + 1)]
    spans = [(start, end + STRIP_OVERLAP) for start, end in pairwise(starts)]
    if image.height > image.width:
        return [image.crop((0, start, image.width, end)) for start, end in spans]
    return [image.crop((start, 0, end, image.height)) for start, end in spans]


def _encode(image: Image.Image, is_lossless: bool) -> bytes:
    """A screenshot or a chart stays lossless if it fits."""
    image.info = {}
    if is_lossless:
        image.save(buffer := BytesIO(), "PNG")
        if buffer.tell() <= MAX_LOSSLESS_BYTES:
            return buffer.getvalue()
    for quality in JPEG_QUALITIES:
        image.save(buffer := BytesIO(), "JPEG", quality=quality, optimize=True)
        if buffer.tell() <= MAX_BYTES:
            break
    return buffer.getvalue()
