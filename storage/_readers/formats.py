"""Tell a file's format from its first bytes, and hand it to that format's reader.

Each reader is imported when it is needed, since their libraries take long to load.
"""

from rvfldl_dask._errors import InputError
from rvfldl_dask.storage._readers.files import File, is_zarr, shown
from rvfldl_dask.storage._readers.options import ReadOptions
from rvfldl_dask.storage._readers.raw_arrays import IDX_DTYPES, idx_array, npy_array, npz_arrays
from rvfldl_dask.storage._readers.stored import StoredArray
from rvfldl_dask.storage._readers.text import Text
from rvfldl_dask.storage._readers.types import Expected, Reading

_HDF5 = b"\x89HDF\r\n\x1a\n"
_PICKLE = (
    "a pickle, which is never loaded, since loading one can run any code; save the arrays with numpy.savez"
)
_REFUSED = {
    **{bytes([0x80, protocol]): _PICKLE for protocol in (2, 3, 4, 5)},
    b"\xd0\xcf\x11\xe0": "an Excel workbook; save it as CSV",
    b"ARROW1\0": "an Arrow (Feather) file; save it as Parquet",
    b"SQLite format": "an SQLite database; export the table as CSV",
    b"version https://git-lfs": "a Git LFS pointer, not the data; run `git lfs pull`",
    b"<!DOCTYPE": "a web page, not data; the download may have failed",
    b"<!doctype": "a web page, not data; the download may have failed",
    b"<html": "a web page, not data; the download may have failed",
    b'{"': "JSON; save it as CSV or Parquet",
    b"[{": "JSON; save it as CSV or Parquet",
    b"[[": "JSON; save it as CSV or Parquet",
}


def _archive(file: File) -> dict[str, StoredArray]:
    members = file.members()
    if not members:
        raise InputError(f"{file.name} is empty")
    if any(member.endswith(".npy") for member in members):
        return npz_arrays(file)
    if any(member.endswith(".pkl") for member in members):
        raise InputError(f"{file.name} holds {_PICKLE}")
    if "[Content_Types].xml" in members or "content.xml" in members:
        raise InputError(f"{file.name} is a spreadsheet or another office document; save it as CSV")
    raise InputError(f"{file.name} is an archive of {len(members)} files; unpack it and give the folder")


def find_arrays(url: str) -> tuple[str, dict[str, StoredArray]] | File:
    """The format's name and its arrays (a lone one under the key ""), or the file if it holds a table."""
    if is_zarr(url):
        from rvfldl_dask.storage._readers.zarr_arrays import zarr_arrays

        return "zarr", zarr_arrays(url)
    file = File.at(url)
    start = file.head(4104)
    if not start:
        raise InputError(f"{shown(url)} is empty")
    if start.startswith(b"\x93NUMPY"):
        return ".npy", {"": npy_array(file)}
    if start.startswith((b"PK\3\4", b"PK\5\6")):
        return ".npz", _archive(file)
    if len(start) > 3 and start[:2] == b"\0\0" and start[2] in IDX_DTYPES and 0 < start[3] < 8:
        return "IDX", {"": idx_array(file)}
    matlab = start.startswith(b"MATLAB") and b"MAT-file" in start[:30]
    if any(start.startswith(_HDF5, offset) for offset in (0, 512, 1024, 2048, 4096)):
        from rvfldl_dask.storage._readers.hdf5 import hdf5_arrays

        return "MATLAB" if matlab else "HDF5", hdf5_arrays(file, matlab)
    if matlab or (url.lower().endswith(".mat") and b"\0" in start[:20]):
        from rvfldl_dask.storage._readers.matlab import matlab_arrays

        return "MATLAB", matlab_arrays(file)
    if start.startswith((b"ustar\0", b"ustar  \0"), 257):
        raise InputError(f"{file.name} is a tar archive; unpack it and give the folder")
    for magic, what in _REFUSED.items():
        if start.startswith(magic):
            raise InputError(f"{file.name} is {what}")
    return file


def is_parquet(file: File) -> bool:
    # The fifth byte starts a Thrift structure, and tells it from a CSV whose first column is PAR1.
    return file.head(5) == b"PAR1\x15"


def read_table(file: File, options: ReadOptions, expected: Expected) -> Reading:
    if is_parquet(file):
        from rvfldl_dask.storage._readers.parquet import read_parquet

        return read_parquet(file, options, expected)
    from rvfldl_dask.storage._readers.libsvm import is_libsvm, read_libsvm

    text = Text.of(file, options.encoding)
    lines = text.head(options.skip_rows or 0)
    if options.delimiter is None and is_libsvm(lines):
        return read_libsvm(text, options, expected)
    from rvfldl_dask.storage._readers.delimited import read_delimited

    return read_delimited(text, lines, options, expected)
