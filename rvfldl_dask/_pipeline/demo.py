"""The files of `rvfldl demo`: scikit-learn's bundled digits, and a config that learns them."""

import io
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from rvfldl_dask._errors import StorageError
from rvfldl_dask.storage._files import locate, require_vacant

_MARK = "# Written by `rvfldl demo`."
_CONFIG = f"""{_MARK} Add files to incoming/ and run it again to update the model.
[data]
source = "incoming/*.npz"
store = "digits.zarr"
validation = "holdout.npz"
image_shape = "8x8"

[model]
preset = "default"
output = "models"

[schedule]  # for `rvfldl serve`
cron = "0 3 * * *"
"""


def prepare_demo(folder: Path) -> Path:
    """Write what is missing of the demo, and return its config. Nothing that is there is replaced."""
    place = locate(folder)
    config = place / "demo.toml"
    if not config.exists():
        require_vacant(place)
        config.write(_CONFIG.encode())
    elif not bytes(config.read()).startswith(_MARK.encode()):
        raise StorageError(f"{config} was not written by `rvfldl demo`; choose another folder")
    X, y = load_digits(return_X_y=True)
    X_train, X_test, y_train, y_test = train_test_split(X.astype(np.uint8), y, stratify=y, random_state=0)
    files = {place / "incoming" / "digits.npz": (X_train, y_train), place / "holdout.npz": (X_test, y_test)}
    for file, (rows, labels) in files.items():
        if not file.exists():
            content = io.BytesIO()
            np.savez(content, X=rows, y=labels)
            file.write(content.getvalue())
    return Path(config.url)
