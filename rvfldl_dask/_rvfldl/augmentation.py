"""Augmentation by small shifts and by mirroring. The copies are made block by block and never stored."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from rvfldl_dask._errors import InputError
from rvfldl_dask._stored import Array


def shifts(augment: int) -> list[tuple[int, int]]:
    """The (down, right) offsets of the copies: 1 to `augment` pixels in each of the four directions."""
    directions = ((-1, 0), (1, 0), (0, -1), (0, 1))
    return [(down * step, right * step) for step in range(1, augment + 1) for down, right in directions]


def shifted_copies(X: Array, image_shape: Sequence[int], augment: int) -> Iterator[Array]:
    """Yield `4 * augment` shifted copies of the rows, in their dtype, without the original.

    The border is repeated into the gap, since the background need not be zero.
    """
    height, width = image_shape[:2]
    if augment >= max(height, width):
        raise InputError(f"augment={augment} would shift a {height} x {width} image out of its frame")
    images = X.reshape(len(X), height, width, X.shape[1] // (height * width))
    padded = np.pad(images, ((0, 0), (augment, augment), (augment, augment), (0, 0)), mode="edge")
    for down, right in shifts(augment):
        top, left = augment - down, augment - right
        yield padded[:, top : top + height, left : left + width].reshape(X.shape)


@dataclass(frozen=True)
class Augmentation:
    """Shifts of up to `shift` pixels, and with `mirror` each of those also flipped from left to right."""

    image_shape: tuple[int, ...] | None = None
    shift: int = 0
    mirror: bool = False

    @property
    def n_copies(self) -> int:
        return (1 + 4 * self.shift) * (1 + self.mirror)

    def copies(self, X: Array) -> Iterator[Array]:
        """The rows themselves come first."""
        shape = self.image_shape or ()
        for own in chain([X], shifted_copies(X, shape, self.shift) if self.shift else ()):
            yield own
            if self.mirror:
                yield own.reshape(len(X), *shape)[:, :, ::-1].reshape(X.shape)
