import struct
import zlib

import numpy as np
import pytest
from PIL import Image
from readers.reading import read, refused, write

from rvfldl_dask.storage._readers import Expected

GREY = np.random.default_rng(0).integers(0, 256, (6, 5, 8), dtype=np.uint8)
COLOUR = np.random.default_rng(1).integers(0, 256, (6, 5, 8, 3), dtype=np.uint8)
y = ["007"] * 3 + ["chât"] * 3


def save(path, image, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(path, **options)


def fill(root, images, suffix=".png"):
    for number, (image, label) in enumerate(zip(images, y, strict=True)):
        save(root / label / f"{number}{suffix}", image)
    return root


def rows(images):
    return np.reshape(images, (len(images), -1))


@pytest.mark.parametrize("suffix", [".png", ".pgm", ".TIF"])
@pytest.mark.parametrize("images", [GREY, GREY.astype(np.uint16) * 257], ids=["8-bit", "16-bit"])
def test_grey_images_of_any_depth_share_one_scale(tmp_path, suffix, images):
    result = read(fill(tmp_path, images, suffix))
    result.check(rows(GREY), y)
    assert (result.X.dtype, result.reading.image_shape) == (np.uint8, (5, 8))
    assert result.names[3] == f"chât/3{suffix}"


def test_16_bits_are_not_cut_to_8(tmp_path):
    deep = GREY.astype(np.uint16) + 40_000
    np.testing.assert_array_equal(np.round(read(fill(tmp_path, deep)).X * 257.0), rows(deep))


def test_colour_and_jpeg(tmp_path):
    result = read(fill(tmp_path / "png", COLOUR))
    result.check(rows(COLOUR), y)
    assert result.reading.image_shape == (5, 8, 3)
    flat = np.broadcast_to(COLOUR[:, :1, :1], COLOUR.shape).copy()
    np.testing.assert_allclose(read(fill(tmp_path / "jpeg", flat, ".jpg")).X.astype(int), rows(flat), atol=3)


def test_grey_saved_in_other_modes_stays_grey(tmp_path):
    modes = ["L", "RGB", "RGBA", "LA", "P", "L"]
    images = [Image.fromarray(image).convert(mode) for image, mode in zip(GREY, modes, strict=True)]
    read(fill(tmp_path, images)).check(rows(GREY), y)


def test_grey_among_colour_gets_three_channels(tmp_path):
    result = read(fill(tmp_path, [GREY[0], *COLOUR[1:]]))
    result.check(rows([np.dstack([GREY[0]] * 3), *COLOUR[1:]]), y)


def test_what_is_transparent_is_white(tmp_path):
    alpha = np.where(GREY > 128, 255, 0).astype(np.uint8)[..., None]
    result = read(fill(tmp_path, np.concatenate([COLOUR, alpha], axis=3)))
    result.check(rows(np.where(alpha, COLOUR, 255)), y)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_exif_rotation_is_applied(tmp_path, suffix):
    exif = Image.Exif()
    exif[0x0112] = 6
    save(fill(tmp_path, GREY, suffix) / y[0] / f"0{suffix}", np.rot90(GREY[0]), exif=exif)
    read(tmp_path).check(rows(GREY), y)


def test_other_sizes_are_refused_unless_resizing_is_asked_for(tmp_path):
    fill(tmp_path, [np.full((20, 32), 90, np.uint8), *GREY[1:]])
    refused(tmp_path, "0.png: 20 x 32 pixels where the others have 5 x 8.*--image-shape")
    resized = rows([np.full((5, 8), 90), *GREY[1:]])
    read(tmp_path, image_shape="5x8").check(resized, y)
    read(tmp_path, Expected(40, image_shape=(5, 8), adapt=True)).check(resized, y)
    assert read(tmp_path, image_shape="2x3x3").X.shape == (6, 18)


def test_stray_files_are_listed_and_left_out(tmp_path):
    fill(tmp_path, GREY)
    strays = ["007/.DS_Store", "007/._0.png", "007/Thumbs.db", "007/a.info", "README.txt", "labels.csv"]
    for name in [*strays, ".ipynb_checkpoints/0.png"]:
        write(tmp_path / name, "not an image")
    save(tmp_path / "overview.png", COLOUR[0])
    save(tmp_path / "007" / "0_dark.png", GREY[0])
    result = read(tmp_path, exclude="*_dark.*")
    result.check(rows(GREY), y)
    assert len(result.skipped_files) == len(strays) + 3


def huge_png():
    header = b"IHDR" + struct.pack(">IIBBBBB", 60_000, 60_000, 8, 0, 0, 0, 0)
    chunks = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in (header, b"IDAT"))
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunks)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: data[:60], "corrupt"),
        (lambda data: b"", "corrupt"),
        (lambda data: b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 8 5\n", "not an image"),
        (lambda data: huge_png(), "more pixels than the limit"),
    ],
    ids=["cut", "empty", "PostScript", "huge"],
)
def test_a_bad_image_is_named_or_set_aside(tmp_path, damage, cause):
    path = fill(tmp_path, GREY) / "007" / "0.png"
    write(path, damage(path.read_bytes()))
    refused(tmp_path, f"007/0.png: .*{cause}")
    result = read(tmp_path, on_error="skip")
    result.check(rows(GREY[1:]), y[1:])
    assert "007/0.png" in result.skipped[0]


def test_images_too_large_to_be_features_must_be_resized(tmp_path):
    save(tmp_path / "a" / "0.png", np.zeros((1100, 1000), np.uint8))
    refused(tmp_path, "limit.*--image-shape")
    assert read(tmp_path, image_shape="11x10").X.shape == (1, 110)


def test_folders_above_the_classes(tmp_path):
    fill(tmp_path / "set" / "train", GREY)
    fill(tmp_path / "set" / "val", GREY[::-1])
    read(tmp_path / "set").check(rows(GREY), y)
    read(tmp_path / "set", Expected(split="test")).check(rows(GREY[::-1]), y)
    drops = read(tmp_path / "set" / "*")
    drops.check(rows([*GREY, *GREY[::-1]]), y * 2)
    assert len(drops.readings) == 2
    read(tmp_path / "set" / "train" / "*").check(rows(GREY), y)
    read(tmp_path / "set" / "train" / "*" / "*.png").check(rows(GREY), y)
    for alphabet in ("greek", "latin"):
        fill(tmp_path / "letters" / alphabet, GREY)
    assert set(read(tmp_path / "letters").labels) == {"greek/007", "greek/chât", "latin/007", "latin/chât"}


def test_images_without_class_folders_have_no_labels(tmp_path):
    fill(tmp_path, GREY)
    read(tmp_path / "007").check(rows(GREY[:3]), None)
    assert read(tmp_path / "007" / "1.png").names == ["1.png"]
    refused(tmp_path / "007", "not --labels", labels=write(tmp_path / "y.txt", "a\nb\nc\n"))
