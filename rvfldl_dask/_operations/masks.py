"""Open the mask of `rvfldl inpaint`, without reading a large one whole."""

from typing import Any

import numpy as np

from rvfldl_dask._errors import InputError
from rvfldl_dask._rvfldl.restoring import mask_height
from rvfldl_dask._stored import Array
from rvfldl_dask.storage._files import locate


def _read_image(file: Any, image_shape: Any) -> Array:
    from PIL import Image

    with Image.open(file) as image:
        grey = np.asarray(image.convert("L"))
    if image_shape is not None and grey.shape != tuple(image_shape[:2]):
        raise ValueError(
            f"it is {grey.shape[0]} x {grey.shape[1]}, the samples {image_shape[0]} x {image_shape[1]}"
        )
    return grey if image_shape is None or len(image_shape) == 2 else np.dstack([grey] * image_shape[2])


def open_mask(url: str, n_samples: int, n_features: int, image_shape: Any) -> Any:
    """A .npy file, zarr array or image that is true where values are missing, as an array by sample."""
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
    if mask_height(values.shape, n_samples, n_features) > 1:
        return values
    return np.broadcast_to(np.ravel(values), (n_samples, n_features))
