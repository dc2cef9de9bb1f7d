"""Read the mask of `rvfldl inpaint`, a range of rows at a time."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rvfldl_dask._errors import InputError
from rvfldl_dask._rvfldl.restoring import as_flags, mask_height
from rvfldl_dask._stored import Array
from rvfldl_dask.storage._files import locate


@dataclass(frozen=True)
class Mask:
    """An array that is true where values are missing; if `shared`, it is one sample's mask for all."""

    values: Any
    shared: bool

    def rows(self, start: int, stop: int) -> Array:
        """Booleans of shape (stop - start, d), or (1, d) if the mask is shared."""
        if self.shared:
            return as_flags(np.asarray(self.values[...])).reshape(1, -1)
        return as_flags(np.asarray(self.values[start:stop])).reshape(stop - start, -1)


def _read_image(file: Any, image_shape: Any) -> Array:
    from PIL import Image

    with Image.open(file) as image:
        grey = np.asarray(image.convert("L"))
    if image_shape is not None and grey.shape != tuple(image_shape[:2]):
        raise ValueError(
            f"it is {grey.shape[0]} x {grey.shape[1]}, the samples {image_shape[0]} x {image_shape[1]}"
        )
    return grey if image_shape is None or len(image_shape) == 2 else np.dstack([grey] * image_shape[2])


def open_mask(url: str, n_samples: int, n_features: int, image_shape: Any) -> Mask:
    """Open a .npy file, a zarr array, or a black image that is white where pixels are missing."""
    place = locate(url)
    if not place.exists():
        raise InputError(f"the mask {place} does not exist")
    values: Any
    try:
        if not place.is_file():
            import zarr

            values = zarr.open_array(url, mode="r")
        elif url.lower().endswith(".npy") and hasattr(place, "path"):
            values = np.load(place.path, mmap_mode="r")
        else:
            with place.open() as file:
                values = np.load(file) if url.lower().endswith(".npy") else _read_image(file, image_shape)
    except (ValueError, OSError, EOFError) as error:
        raise InputError(
            f"cannot use {place} as a mask (a .npy file, zarr array or image): {error}"
        ) from None
    return Mask(values, mask_height(values.shape, n_samples, n_features) == 1)
