"""Find the files that a source names: one file, a folder, a pattern or a URL."""

import os
import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from glob import escape, glob, has_magic
from pathlib import Path

from rvfldl_dask._errors import InputError
from rvfldl_dask.storage._kinds import MODEL_FILE, kind_of
from rvfldl_dask.storage._readers.files import (
    COMPRESSION_SUFFIXES,
    ZARR_MARKERS,
    filesystem,
    is_remote,
    is_zarr,
    shown,
)
from rvfldl_dask.storage._readers.options import ReadOptions
from rvfldl_dask.storage._readers.types import Expected, Skipped
from rvfldl_dask.storage._readers.words import listed, split_of_path

_IMAGES = (".png", ".jpg", ".jpeg", ".pgm", ".ppm", ".pbm", ".pnm", ".tif", ".tiff", ".bmp", ".gif", ".webp")
_DATA = re.compile(
    r"(\.(csv|tsv|tab|psv|txt|dat|data|parquet|pq|libsvm|svm|svmlight|npy|npz|idx\d?|h5|hdf5?|mat|zarr)|[.-]ubyte)$"
)
_DOCUMENT = re.compile(
    r"(readme|licen[cs]e|copying|notes?|changelog)(\.|$)|.*\.(md|rst|pdf|names|json|toml|log)$"
)
_OWN_NAMES = {"manifests", "states", MODEL_FILE}
_UNFINISHED = (".tmp", ".temp", ".part", ".partial", ".crdownload", ".filepart", "~")
_OTHER_SPLIT = "another split (--split chooses)"
_IDX_IMAGES = re.compile(r"images([.-])idx3(?=[.-]ubyte(\.\w+)?$)")


class NoFilesError(InputError):
    """A folder or pattern has no data files, which a scheduled run may take as nothing new."""


@dataclass(frozen=True)
class Unit:
    """What becomes one batch: a file, a zarr array or group, or a folder of images.

    `name` is its full address and `files` are all that it is read from, the `labels` file included.
    """

    name: str
    files: tuple[str, ...]
    labels: str | None = None
    images: bool = False


@dataclass(frozen=True)
class Listing:
    units: list[Unit]
    skipped: list[Skipped]


def _absolute(source: str | os.PathLike[str]) -> str:
    url = os.fspath(source).removeprefix("file://")
    if not url:
        raise InputError("the source's name is empty")
    return url.rstrip("/") if is_remote(url) else os.path.abspath(Path(url).expanduser())  # noqa: PTH100


def _walk(folder: str, above: tuple[Path, ...] = ()) -> Iterator[str]:
    """The files below a folder. A zarr array or group, a store, a model or a hidden folder counts as one."""
    if is_remote(folder):
        fs, path = filesystem(folder)
        fs.invalidate_cache()
        entries = [
            (item["name"].rstrip("/"), item["type"] == "directory") for item in fs.ls(path, detail=True)
        ]
        entries = [(posixpath.basename(name), inner) for name, inner in entries if name != path.rstrip("/")]
    else:
        real = Path(folder).resolve()
        if real in above:  # a link back up
            return
        above = (*above, real)
        with os.scandir(folder) as items:
            entries = [(item.name, item.is_dir()) for item in items]
    names = {name for name, _ in entries}
    if names & set(ZARR_MARKERS) or (names & _OWN_NAMES and kind_of(folder)):
        yield folder
        return
    for name, inner in entries:
        url = posixpath.join(folder, name)
        yield from _walk(url, above) if inner and not _is_hidden(name) else [url]


def _is_folder(url: str) -> bool:
    # To fsspec, every web address that answers is a folder.
    if url.startswith(("http://", "https://")):
        return False
    fs, path = filesystem(url)
    return fs.isdir(path)


def _exists(url: str) -> bool:
    fs, path = filesystem(url)
    fs.invalidate_cache()
    return fs.exists(path) or is_zarr(url)


def _matches(pattern: str) -> list[str]:
    if not is_remote(pattern):
        return glob(pattern, recursive=True)  # noqa: PTH207  (pathlib takes no absolute patterns)
    fs, path = filesystem(pattern)
    prefix = pattern.removesuffix(path) if pattern.endswith(path) else None
    return [fs.unstrip_protocol(found) if prefix is None else prefix + found for found in fs.glob(path)]


def _find(source: str) -> tuple[str, list[str], bool]:
    """The folder that names are relative to, the files, and whether the user's words picked each of them."""
    if _exists(source):
        if _is_folder(source):
            return source, sorted(_walk(source)), False
        if not is_remote(source) and not Path(source).is_file():
            raise InputError(f"{source} is a pipe or device, and a source is read twice; save it to a file")
        return posixpath.dirname(source), [source], True
    if not has_magic(source) or (source.startswith("http") and "*" not in source):
        raise InputError(f"{shown(source)} does not exist")
    root = source
    while has_magic(root) and not _exists(root):
        root = posixpath.dirname(root)
    # The folder's own name may hold brackets, which are no pattern.
    matches = _matches(source if is_remote(source) else escape(root) + source[len(root) :])
    found = {url for match in matches for url in (_walk(match) if _is_folder(match) else [match])}
    return root, sorted(found), not source.endswith("*")


def _is_hidden(name: str) -> bool:
    return name.startswith((".", "~$")) or name in (
        "__MACOSX",
        "_SUCCESS",
        "_metadata",
        "_common_metadata",
        "_temporary",
    )


def _relative(url: str, root: str) -> str:
    return url[len(root) :].lstrip("/")


def _bare(url: str) -> str:
    """A file's name in lower case, without a suffix for compression."""
    name = posixpath.basename(url).lower()
    return name.rpartition(".")[0] if name.endswith(COMPRESSION_SUFFIXES) else name


def _why_not(url: str, root: str, options: ReadOptions) -> str | None:
    name, relative = posixpath.basename(url), _relative(url, root)
    if any(fnmatch(text, pattern) for pattern in options.exclude for text in (name, relative)):
        return "excluded"
    if _is_hidden(name):
        return "a hidden or system file"
    if not name.lower().endswith(_IMAGES) and _is_folder(url) and (kind := kind_of(url)):
        return f"a {kind}"
    return "still being written, going by its name" if name.lower().endswith(_UNFINISHED) else None


def _other_splits(root: str, urls: list[str], split: str) -> list[str]:
    """Where a folder has both training and held-out files, those that are not of the split wanted."""
    splits = {url: split_of_path(_relative(url, root)) for url in urls}
    found = set(splits.values())
    if "train" not in found or not found & {"test", "validation"}:
        return []
    wanted = split if split in found else "validation"
    return [url for url in urls if splits[url] not in (wanted, None)]


def _pick_images(root: str, urls: list[str], split: str, labelled: bool, reasons: dict[str, str]) -> Unit:
    tops = {url: posixpath.join(root, _relative(url, root).partition("/")[0]) for url in urls}
    folders = sorted({top for url, top in tops.items() if url != top})
    # Among other classes, "train" is a vehicle.
    splits = all(split_of_path(posixpath.basename(folder)) for folder in folders)
    if splits and (others := _other_splits(root, folders, split)):
        reasons |= dict.fromkeys(others, _OTHER_SPLIT)
        urls = [url for url in urls if tops[url] not in others]
    loose = {url for url in urls if tops[url] == url}
    if labelled and 2 * len(loose) < len(urls):
        reasons |= dict.fromkeys(loose, "outside the class folders")
        urls = [url for url in urls if url not in loose]
    return Unit(root, tuple(urls), images=True)


def _with_idx_labels(unit: Unit) -> Unit:
    """MNIST's files come in pairs, named ...-images-idx3-ubyte and ...-labels-idx1-ubyte."""
    partner = _IDX_IMAGES.sub(r"labels\1idx1", unit.name)
    return _labelled(unit, partner) if partner != unit.name and _exists(partner) else unit


def _labelled(unit: Unit, labels: str) -> Unit:
    return replace(unit, labels=labels, files=(*unit.files, *_files_of(labels)))


def _files_of(url: str) -> tuple[str, ...]:
    if not _is_folder(url):
        return (url,)
    fs, path = filesystem(url)
    return tuple(url + name[len(path.rstrip("/")) :] for name in sorted(fs.find(path)))


def list_units(
    source: str | os.PathLike[str], options: ReadOptions, expected: Expected = Expected()
) -> Listing:
    """The source's units, sorted by name, and the files that were passed over. No data is read."""
    source = _absolute(source)
    root, urls, picked = _find(source)
    label_urls = [] if options.labels is None else _find(_absolute(options.labels))[1]
    reasons: dict[str, str] = {}
    if urls == [source] and _is_folder(source) and (kind := kind_of(source)):
        raise InputError(f"{shown(source)} is a {kind}, not a source of data")
    if urls != [source]:
        reasons = {url: reason for url in urls if (reason := _why_not(url, root, options))}
        urls = [url for url in urls if url not in reasons and url not in label_urls]
    images = [url for url in urls if url.lower().endswith(_IMAGES)]
    others = [url for url in urls if not url.lower().endswith(_IMAGES)]
    if not picked and urls != [source]:
        others = [url for url in others if not _DOCUMENT.match(_bare(url))]
        others = [url for url in others if _DATA.search(_bare(url)) or is_zarr(url)] or (
            others if not images else []
        )

    split = options.split or expected.split
    if len(images) > len(others):
        labelled = expected.labels == "read" and options.labels is None and options.label_column != "none"
        units = [_pick_images(root, images, split, labelled, reasons)]
        reasons |= dict.fromkeys(set(urls) - set(images), "not an image")
    else:
        reasons |= dict.fromkeys(set(urls) - set(others), "not a data file, going by its name")
        if root == source:
            reasons |= dict.fromkeys(_other_splits(root, others, split), _OTHER_SPLIT)
        units = [Unit(url, _files_of(url)) for url in others if url not in reasons]
    if options.labels is None and options.y_key != "none" and options.label_column != "none":
        units = [_with_idx_labels(unit) for unit in units]
        partners = {unit.labels for unit in units}
        units = [unit for unit in units if unit.name not in partners]
    skipped = [Skipped(shown(url), reasons[url]) for url in sorted(reasons)]
    if not units:
        raise NoFilesError(
            f"{shown(source)} holds no data files" + (f"; skipped {listed(skipped, 3)}" if skipped else "")
        )
    if options.labels is not None:
        if len(label_urls) != len(units):
            raise InputError(
                f"{shown(source)} has {len(units)} data files and --labels names {len(label_urls)}; "
                "give a pattern that matches one file of labels for each, in the same order"
            )
        units = [_labelled(unit, labels) for unit, labels in zip(units, label_urls, strict=True)]
    return Listing(units, skipped)
