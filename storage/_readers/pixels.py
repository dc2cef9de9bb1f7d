"""Decode one image file into pixels on a scale of 0 to 255."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from PIL import Image, ImageOps

from rvfldl_dask._errors import InputError
from rvfldl_dask.storage._readers.files import File, is_system_fault
from rvfldl_dask.storage._readers.limits import MAX_PIXELS
from rvfldl_dask.storage._readers.types import Array

# Named so that no file, whatever it holds, reaches a decoder that starts another program.
_FORMATS = ("PNG", "JPEG", "PPM", "TIFF", "BMP", "GIF", "WEBP")
_GREY_MODES = ("1", "L", "LA", "I", "F")


class BadImage(InputError):
    """One image cannot be used. The message does not name it."""


@contextmanager
def _opened(url: str) -> Iterator[Image.Image]:
    too_large = f"more pixels than the limit of {MAX_PIXELS:,}"
    try:
        with File(url, url, size=0).open() as stream, Image.open(stream, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise BadImage(f"{image.height} x {image.width} is {too_large}")
            if image.format != "MPO" and getattr(image, "n_frames", 1) > 1:
                raise BadImage("the file has several frames; save each as a file")
            yield image
    except (BadImage, MemoryError):
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise BadImage(f"the image has {too_large}") from None
    except Image.UnidentifiedImageError:
        raise BadImage("the image is corrupt, or the file is not an image") from None
    except Exception as error:
        if is_system_fault(error) and not isinstance(error, FileNotFoundError):
            raise
        raise BadImage(f"the image is corrupt ({error})") from None


def _upright(image: Image.Image) -> Image.Image:
    """The image as a viewer shows it: turned by its EXIF tag, over white, in the mode L, RGB or F."""
    deep = image.mode.startswith("I;16") or (image.mode == "I" and image.format in ("PPM", "PNG"))
    image.load()
    ImageOps.exif_transpose(image, in_place=True)
    if deep:
        return Image.fromarray(np.asarray(image).astype(np.float32) / np.float32(257))
    if image.mode in ("I", "F"):
        return image.convert("F")
    grey = image.mode in _GREY_MODES
    palette = image.mode in ("P", "PA")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image.convert("L" if grey else "RGB")
    return image.convert("L") if palette and not _has_colour(image) else image


def _has_colour(image: Image.Image) -> bool:
    if image.mode != "RGB":
        return False
    pixels = np.asarray(image)
    return bool((pixels[..., :1] != pixels[..., 1:]).any())


def inspect(url: str) -> tuple[tuple[int, int], bool, bool]:
    """An image's height and width, whether it is stored in colour, and whether it shows any."""
    with _opened(url) as stored:
        image = _upright(stored)
        return (image.height, image.width), image.mode == "RGB", _has_colour(image)


def decode(url: str, shape: tuple[int, ...], resize: bool) -> Array:
    """The pixels as one row. Without `resize`, an image that `shape` cannot hold is refused."""
    colour = shape[2:] == (3,)
    with _opened(url) as stored:
        image = _upright(stored)
    if not resize and (image.height, image.width) != shape[:2]:
        raise BadImage(
            f"{image.height} x {image.width} pixels where the others have {shape[0]} x {shape[1]} "
            "(--image-shape HxW resizes all)"
        )
    if image.mode == "RGB" and not colour:
        if not resize and _has_colour(image):
            raise BadImage(
                f"in colour where the others are grey (--image-shape {shape[0]}x{shape[1]}x3 keeps colour)"
            )
        image = image.convert("L")
    if (image.height, image.width) != shape[:2]:
        # Pillow's bilinear filter widens as it shrinks, so it averages rather than skips pixels.
        image = image.resize((shape[1], shape[0]), Image.Resampling.BILINEAR)
    pixels = np.asarray(image)
    if pixels.dtype.kind == "f" and pixels.min() >= 0 and pixels.max() <= 255 and not (pixels % 1).any():
        pixels = pixels.astype(np.uint8)
    return (np.repeat(pixels, 3) if colour and pixels.ndim == 2 else pixels).ravel()
