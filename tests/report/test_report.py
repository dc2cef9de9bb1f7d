import base64
import io
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from sklearn.datasets import load_digits, load_wine
from sklearn.metrics import confusion_matrix

from rvfldl_dask import GEBDDLClassifier, RVFLDictionaryLearning, RVFLDLClassifier
from rvfldl_dask._cli import main
from rvfldl_dask._report.examples import guess_image_shape
from rvfldl_dask.storage import withdraw, write_blocks

DIGITS, DIGIT_LABELS = load_digits(return_X_y=True)
SMALL = {"n_components": 30, "n_hidden": 40, "random_state": 0}


class Page(HTMLParser):
    """A page's text, tags, and under each heading its images and the rows of its tables."""

    def __init__(self, html):
        super().__init__()
        self.text, self.tags, self.links, self.images, self.rows = "", set(), [], {}, {}
        self._heading, self._inside = "", None
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        links = [value for name, value in attributes if name in ("src", "href")]
        self.links += links
        if tag in ("h3", "summary"):
            self._heading, self._inside = "", "heading"
        elif tag == "img":
            self.images.setdefault(self._heading, []).append(base64.b64decode(links[0].partition(",")[2]))
        elif tag == "tr":
            self.rows.setdefault(self._heading, []).append([])
        elif tag in ("td", "th"):
            self.rows[self._heading][-1].append("")
            self._inside = "cell"

    def handle_endtag(self, tag):
        if tag in ("h3", "summary", "td", "th"):
            self._inside = None

    def handle_data(self, data):
        self.text += data
        if self._inside == "heading":
            self._heading += data
        elif self._inside == "cell":
            self.rows[self._heading][-1][-1] += data

    def pixels(self, heading):
        return [np.asarray(Image.open(io.BytesIO(data))) for data in self.images[heading]]


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def report(model, X=None, y=None, **columns):
    model.save("model")
    if X is not None:
        write_blocks("store", [(X, y)], **columns)
    assert main(["report", "model", "store", "page.html"]) == 0
    page = Page(Path("page.html").read_text(encoding="utf-8"))
    assert all(link.startswith("data:image/") for link in page.links)
    assert not page.tags & {"script", "link"}
    return page


def test_a_classifier_of_images():
    model = RVFLDLClassifier(n_runs=2, **SMALL).fit(DIGITS[:600], DIGIT_LABELS[:600])
    X, y = DIGITS[600:900], DIGIT_LABELS[600:900]
    page = report(model, X, y, image_shape=(8, 8))
    expected = confusion_matrix(y, model.predict(X))
    assert f"{model.score(X, y):.2%}accuracy" in page.text
    assert_array_equal(
        [[int(n or 0) for n in row[1:]] for row in page.rows["Confusion matrix"][1:]], expected
    )
    recalls = expected.diagonal() / expected.sum(axis=1)
    assert [row[2] for row in page.rows["Scores of each class"][1:]] == [f"{r:.1%}" for r in recalls]
    assert int(page.rows["Most confused pairs"][1][2]) == (expected - np.diag(expected.diagonal())).max()

    pictures = np.array(page.pixels("Originals and reconstructions")).reshape(12, 2, 64) / 255 * 16
    for original, copy in pictures:
        assert np.abs(X - original).max(axis=1).min() < 0.1
        assert 0 < np.abs(copy - original).mean() < 2
    for heading, atom in [("Linear atoms", model.dictionary_[0]), ("Nonlinear atoms", model.dictionary_[30])]:
        red, _, blue = page.pixels(heading)[0].reshape(64, 3).T.astype(int)
        clear = np.abs(atom) > 0.1 * np.abs(atom).max()
        assert_array_equal(np.sign(red - blue)[clear], np.sign(atom)[clear])
    assert {"Runs and folds", "The classifier's penalty", "The dictionary's penalty"} <= set(page.images)
    assert f"from {model.fold_scores_.min():.2%} to {model.fold_scores_.max():.2%}" in page.text
    assert "trained on rows of this store" not in page.text


def test_labels_and_column_names_stay_text():
    X, y = load_wine(return_X_y=True)
    labels = np.array(["<script>alert(1)</script>", '"><b a="$\\x$ {{ 7 }}', "తెలుగు"])
    names = [f"<i>column {number}</i>" for number in range(13)]
    write_blocks("store", [(X, labels[y])], feature_names=names)
    page = report(RVFLDLClassifier(**SMALL).fit("store"))
    assert page.rows["Confusion matrix"][0][1:] == sorted(labels)
    assert page.rows["Linear atoms"][0][1:] == names
    assert "i" not in page.tags
    assert "trained on rows of this store" in page.text


def test_many_classes_and_wide_rows_that_are_not_images():
    rng, y = np.random.default_rng(0), np.arange(400) % 50
    X = rng.normal(size=(50, 100))[y] + 2 * rng.normal(size=(400, 100))
    page = report(RVFLDLClassifier(**SMALL).fit(X[y < 49], y[y < 49]), X, y)
    assert "Confusion matrix" not in page.rows
    assert len(page.rows["Scores of each class"]) == 51
    assert ["49", "8", "0.0%", "\u2013"] in page.rows["Weakest classes"]
    assert "8 samples are of classes that the model does not know" in page.text
    assert "polyline" in page.tags


def test_a_dictionary_without_labels():
    model = RVFLDictionaryLearning(5, n_hidden=40, random_state=0).fit(DIGITS[:300])
    X = DIGITS[300:400]
    page = report(model, X, image_shape=(8, 8))
    error = np.mean((model.inverse_transform(model.transform(X)) - X) ** 2)
    assert_allclose(float(page.text.partition("mean squared error")[0].split()[-1]), error, rtol=1e-3)
    assert len(page.images["Linear atoms"]) == 5
    assert "Runs and folds" in page.images
    assert not page.rows


@pytest.mark.parametrize(
    ("task", "y"),
    [("regression", np.linspace(0, 1, 100)), ("classification", np.ma.masked_less(DIGIT_LABELS[:100], 5))],
)
def test_a_dictionary_on_rows_with_other_labels_than_classes(task, y):
    model = RVFLDictionaryLearning(5, n_hidden=40, random_state=0).fit(DIGITS[:300])
    page = report(model, DIGITS[:100], y, image_shape=(8, 8), task=task)
    assert "sample 1" in page.text
    assert page.images["Originals and reconstructions"]


def test_a_margin_model_on_rows_without_labels():
    model = GEBDDLClassifier(20, max_iter=2, random_state=0).fit(DIGITS[:200], DIGIT_LABELS[:200])
    page = report(model, DIGITS[:50], image_shape=(8, 8))
    assert len(page.images["Atoms"]) == 20
    assert "Rounds" in page.images
    assert "The data has no labels" in page.text


def test_the_paper_preset_on_one_row():
    model = RVFLDLClassifier.from_preset("paper", n_components=20, random_state=0)
    page = report(model.fit(DIGITS[:200], DIGIT_LABELS[:200]), np.zeros((1, 64)), [3])
    assert "no penalty curve" in page.text


def test_a_patch_model_shows_its_filters():
    model = RVFLDLClassifier.from_preset("image", image_shape=(8, 8), n_patch_atoms=6, n_hidden=0)
    page = report(model.fit(DIGITS[:100], DIGIT_LABELS[:100]), DIGITS[:20], DIGIT_LABELS[:20])
    assert len(page.images["Patch atoms"]) == 6


def test_refusals(capsys):
    RVFLDLClassifier(**SMALL).fit(DIGITS[:100], DIGIT_LABELS[:100]).save("model")
    write_blocks("store", [(DIGITS[:9], DIGIT_LABELS[:9])])
    withdraw("store", 1)
    Path("mine.html").write_text("mine")
    for arguments, message in [
        (["store@1", "mine.html"], "already exists"),
        (["store@1", "page.html", "--image-shape", "5x5"], "does not match the 64 features"),
        (["store", "page.html"], "has no rows"),
    ]:
        assert main(["report", "model", *arguments]) == 1
        assert message in capsys.readouterr().err
    assert Path("mine.html").read_text() == "mine"
    assert not Path("page.html").exists()


def test_guessing_the_shape_of_images():
    rng = np.random.default_rng(0)
    large = np.kron(DIGITS[:100].reshape(-1, 8, 8), np.ones((3, 2)))
    assert guess_image_shape(DIGITS) == (8, 8, 1)
    assert guess_image_shape(large.reshape(100, -1)) == (24, 16, 1)
    assert guess_image_shape((large[..., None] * [1, 0.8, 0.5]).reshape(100, -1)) == (24, 16, 3)
    noise = rng.normal(size=(100, 256))
    for rows in (noise, noise.cumsum(axis=1), np.zeros((3, 64)), noise[:, :3]):
        assert guess_image_shape(rows) is None
