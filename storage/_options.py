"""How to read a source. The fields are the flags of `rvfldl ingest` and the keys of a config's [data]."""

import codecs
import math
import os
import re
from dataclasses import Field, dataclass, fields, replace
from typing import Literal, get_args, get_origin

from rvfldl_dask._errors import InputError
from rvfldl_dask.storage._limits import check_features
from rvfldl_dask.storage._words import split_of_key

_DELIMITER_NAMES = {"comma": ",", "semicolon": ";", "tab": "\t", "\\t": "\t", "space": " ", "pipe": "|"}


@dataclass(frozen=True)
class ReadOptions:
    """What a source does not say about itself. Whatever is left at None is worked out from the source.

    Each attribute is a flag, whose help is the text below. One that is a tuple takes several values.

    Attributes
    ----------
    labels : file that holds the labels, when the source does not
    label_column : a table's label column: a name, an index from 0 (-1 is the last), first, last or none;
        for one-hot columns or several targets, a pattern ('digit_*'), a range (64:74) or a list (a,b)
    ignore_columns : a column that is not a feature
    x_key : the array of samples in a .npz, HDF5, .mat or zarr file; a workbook's sheet
    y_key : the array of labels in that container, or none
    split : which pair to take where a container has both (default: train to ingest, otherwise test)
    samples_in : how an array holds its samples
    image_shape : (height, width) or (height, width, channels), as in 28x28; image files are resized to it
    n_features : the width of LIBSVM data (default: its highest index)
    first_index : the index of the first feature in LIBSVM data
    exclude : files to leave out of a folder
    delimiter : what separates the values of a line: a character, tab or space
    decimal : the decimal mark
    header : whether the first row names the columns
    skip_rows : lines to pass over before the header or the first row
    encoding : the text encoding, such as cp1252
    on_error : stop at a missing value, ragged row or corrupt image, or skip and list it
        (default: keep gaps in features, leave out rows without a label, and stop at the rest)
    task : whether the labels are classes or numeric targets (default: as their values show)
    id_columns : a column that is not a feature, and is copied to the predictions
    categorical : a column of categories that looks like numbers or times
    day_first : whether 01/02/2024 is in February
    unlabelled_value : keep rows with this label (such as -1, ? or '') or with none, as unlabelled rows
    time_column : the feature that orders the rows in time, or none (default: it is found)
    group_column : an ID column whose rows stay on one side of every split
    key_columns : an ID column that names a row, alone or with others, so that a later row can replace it
    weight_column : the column that holds each row's weight
    text_columns : a feature whose words are to be read (default: those whose words help on held-out rows)
    """

    labels: str | None = None
    label_column: str | int | None = None
    ignore_columns: tuple[str | int, ...] = ()
    x_key: str | None = None
    y_key: str | None = None
    split: Literal["train", "test"] | None = None
    samples_in: Literal["rows", "columns"] | None = None
    image_shape: tuple[int, ...] | str | None = None
    n_features: int | None = None
    first_index: Literal[0, 1] | None = None
    exclude: tuple[str, ...] = ()
    delimiter: str | None = None
    decimal: Literal[".", ","] | None = None
    header: bool | None = None
    skip_rows: int | None = None
    encoding: str | None = None
    on_error: Literal["stop", "skip"] | None = None
    task: Literal["classification", "regression"] | None = None
    id_columns: tuple[str | int, ...] = ()
    categorical: tuple[str | int, ...] = ()
    day_first: bool | None = None
    unlabelled_value: str | int | None = None
    time_column: str | None = None
    group_column: str | None = None
    key_columns: tuple[str, ...] = ()
    weight_column: str | None = None
    text_columns: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for option in fields(self):
            value, allowed = getattr(self, option.name), choices(option)
            if allowed and value not in (*allowed, None):
                raise InputError(f"{option.name} must be {' or '.join(map(repr, allowed))}, not {value!r}")
            if option.default == ():
                values = (value,) if isinstance(value, str | int) else tuple(value)
                object.__setattr__(self, option.name, values)
        if self.labels is not None:
            object.__setattr__(self, "labels", os.fspath(self.labels))
        if isinstance(self.label_column, list | tuple):
            object.__setattr__(self, "label_column", ",".join(map(str, self.label_column)))
        object.__setattr__(self, "image_shape", _parse_shape(self.image_shape))
        if self.delimiter is not None:
            object.__setattr__(self, "delimiter", _parse_delimiter(self.delimiter))
        if self.skip_rows is not None and self.skip_rows < 0:
            raise InputError(f"skip_rows must be 0 or more, not {self.skip_rows}")
        if self.n_features is not None:
            check_features(self.n_features, "n_features")
        if self.labels is not None and self.label_column not in (None, "none"):
            raise InputError("give the labels either as a file (--labels) or as a column (--label-column)")
        try:
            if self.encoding is not None:
                "".encode(codecs.lookup(self.encoding).name)
        except LookupError:
            raise InputError(f"unknown text encoding {self.encoding!r}") from None

    @property
    def shape(self) -> tuple[int, ...] | None:
        """`image_shape`, which is never text once parsed."""
        assert not isinstance(self.image_shape, str)
        return self.image_shape

    def for_validation(self) -> "ReadOptions":
        """The same options for held-out data: less the labels' file and whatever picks training rows."""
        x_key, y_key = (
            None if split_of_key(key or "") == "train" else key for key in (self.x_key, self.y_key)
        )
        return replace(self, labels=None, split=None, x_key=x_key, y_key=y_key)


def choices(option: Field[object]) -> tuple[str | int, ...]:
    """The values that an option is limited to, if it is."""
    return next((get_args(of) for of in get_args(option.type) if get_origin(of) is Literal), ())


def _parse_shape(value: tuple[int, ...] | str | None) -> tuple[int, ...] | None:
    if value is None:
        return None
    sizes = re.split(r"\s*[x,\u00d7]\s*", value.strip().lower()) if isinstance(value, str) else list(value)
    if len(sizes) not in (2, 3) or not all(re.fullmatch(r"0*[1-9][0-9]{0,9}", str(size)) for size in sizes):
        raise InputError(f"image_shape must be HxW or HxWxC, such as 28x28, not {value!r}")
    shape = tuple(int(size) for size in sizes)
    check_features(math.prod(shape), f"image_shape {value}")
    return shape


def _parse_delimiter(value: str) -> str:
    delimiter = _DELIMITER_NAMES.get(value.lower(), value)
    if len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n\0':
        raise InputError(f"the delimiter must be one character, or tab or space, not {value!r}")
    return delimiter
