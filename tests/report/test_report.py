import base64
import io
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import Commands
from made_tables import TABLE, daily
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy.stats import ttest_rel
from sklearn.datasets import load_digits, load_wine
from sklearn.metrics import confusion_matrix, log_loss, roc_auc_score

from rvfldl_dask import GEBDDLClassifier, RVFLDictionaryLearning, RVFLDLClassifier, RVFLDLRegressor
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
        if tag in ("h2", "h3", "summary"):
            self._heading, self._inside = "", "heading"
        elif tag == "img":
            self.images.setdefault(self._heading, []).append(base64.b64decode(links[0].partition(",")[2]))
        elif tag == "tr":
            self.rows.setdefault(self._heading, []).append([])
        elif tag in ("td", "th"):
            self.rows[self._heading][-1].append("")
            self._inside = "cell"

    def handle_endtag(self, tag):
        if tag in ("h2", "h3", "summary", "td", "th"):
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


def claims(n_rows, seed):
    rng = np.random.default_rng(seed)
    age, region = rng.uniform(18, 80, n_rows).round(), rng.choice(["<i>north", "south", ""], n_rows)
    odds = (50 - age) / 10 + 2 * (region == "south") - 2
    frame = pd.DataFrame({"age": age, "region": region})
    return frame, np.where(rng.logistic(size=n_rows) < odds, "yes", "no"), odds


@pytest.fixture(scope="module")
def insurer():
    frame, y, _ = claims(300, 0)
    return RVFLDLClassifier(**TABLE).fit(frame, pd.Series(y, name="label"))


def signed_off(model, frame, capsys, flags="", status=0, source="test.csv"):
    model.save("model")
    frame.to_csv("test.csv", index=False)
    rvfldl = Commands(capsys)
    if source == "store":
        rvfldl("ingest test.csv store " + flags)
    rvfldl(f"report model {source} page.html --incumbent old", status)
    return rvfldl.err if status else Page(Path("page.html").read_text(encoding="utf-8"))


def numbers(cells):
    return [float(text.strip("%").replace(",", "")) for cell in cells for text in cell.split(" to ")]


@pytest.mark.parametrize(("source", "flags"), [("test.csv", ""), ("store", ""), ("store", "--id-column old")])
def test_a_classifier_beside_the_incumbents_probabilities(insurer, capsys, source, flags):
    frame, y, odds = claims(600, 1)
    old, new = 1 / (1 + np.exp(-odds - 3 * np.cos(np.arange(600)))), insurer.predict_proba(frame)[:, 1]
    page = signed_off(insurer, frame.assign(old=old, label=y), capsys, flags, source=source)
    _, auc, loss = page.rows["Against the incumbent"]
    assert_allclose(numbers(auc[1:3]), [roc_auc_score(y, new), roc_auc_score(y, old)], atol=1e-4)
    assert_allclose(numbers(loss[1:3]), [log_loss(y, new), log_loss(y, old)], atol=1e-4)
    losses = [-np.log(np.where(y == "yes", chance, 1 - chance)) for chance in (new, old)]
    assert_allclose(numbers(loss[4:5]), ttest_rel(*losses).confidence_interval(), rtol=1e-3)
    assert auc[5] == loss[5] == "better"
    south = (frame["region"] == "south").to_numpy()
    segments = {row[0]: numbers(row[1:]) for row in page.rows["By region"][1:]}
    assert set(segments) == {"<i>north", "south", "(missing)"}
    means = [100 * np.mean(y[south] == "yes"), 100 * new[south].mean()]
    assert_allclose(segments["south"][:3], [south.sum(), *means], atol=0.051)
    assert_allclose(segments["south"][3:], [roc_auc_score(y[south], p[south]) for p in (new, old)], atol=1e-3)
    assert {"ROC curve", "Precision and recall", "Lift", "Calibration"} <= set(page.images)
    *parts, total = numbers(row[-1] for row in page.rows["A high prediction"][1:])
    assert_allclose([sum(parts), total], np.log(new / (1 - new)).max(), atol=2e-3)
    assert "i" not in page.tags
    assert "n_folds" in page.text
    assert not any(name in page.text for name in ("svc_C", "patch_size", "sigma2"))


def test_the_interval_of_the_auc_is_that_of_a_bootstrap(insurer, capsys):
    frame, y, odds = claims(400, 1)
    score, new = (600 - 20 * odds + 40 * np.cos(np.arange(400))).round(), insurer.predict_proba(frame)[:, 1]
    page = signed_off(insurer, frame.assign(old=score, label=y), capsys)
    assert "scores for the class no" in page.text
    _, auc = page.rows["Against the incumbent"]
    draws = np.random.default_rng(0).integers(400, size=(150, 400))
    gaps = [
        roc_auc_score(y[at] == "yes", new[at]) - roc_auc_score(y[at] == "yes", -score[at]) for at in draws
    ]
    assert np.ptp(numbers(auc[4:5])) == pytest.approx(2 * 1.96 * np.std(gaps), rel=0.2)


def test_the_incumbents_classes_with_gaps_and_rows_without_a_label(insurer, capsys):
    frame, y, odds = claims(200, 1)
    frame = frame.assign(old=np.where(odds > 0, "yes", "no"), label=y)
    frame.loc[:9, "label"], frame.loc[190:, "old"] = None, None
    _, accuracy = signed_off(insurer, frame, capsys).rows["Against the incumbent"]
    kept = frame[10:190]
    expected = [insurer.score(kept[["age", "region"]], y[10:190]), np.mean(kept["old"] == kept["label"])]
    assert_allclose(numbers(accuracy[1:3]), expected, atol=1e-4)
    assert accuracy[5] == "not clearly different"


@pytest.mark.parametrize(
    ("columns", "message"),
    [({"old": "maybe"}, "'maybe', which is no class"), ({"old": None}, "has no value"), ({}, "'old'")],
)
def test_an_incumbents_column_that_cannot_be_read(insurer, capsys, columns, message):
    frame, y, _ = claims(50, 1)
    assert message in signed_off(insurer, frame.assign(**columns, label=y), capsys, status=1)


def test_a_regressor_by_period_and_beside_the_incumbent(capsys):
    frame, y = daily(600)
    model = RVFLDLRegressor(**TABLE, time_column="day").fit(frame[:300], pd.Series(y[:300], name="sales"))
    frame, y = frame[300:], y[300:]
    page = signed_off(model, frame.assign(old=y + 9, sales=y), capsys)
    errors = model.predict(frame) - y
    periods = page.rows["By period"][1:]
    assert periods[0][:2] == ["2024-04-10 to 2024-04-19", "30"]
    rmses = np.sqrt(np.square(errors).reshape(10, 30).mean(axis=1))
    assert_allclose([numbers(row[4:]) for row in periods], np.c_[rmses, np.full(10, 9)], rtol=1e-3)
    rmse = page.rows["Against the incumbent"][1]
    assert_allclose(numbers(rmse[1:3]), [np.sqrt(np.mean(errors**2)), 9], rtol=1e-3)
    assert "20 blocks" in page.text
    rvfldl = Commands(capsys)("report model test.csv other.html --incumbent price", 1)
    assert "has learned the column 'price'" in rvfldl.err


@pytest.mark.parametrize("source", ["test.csv", "store"])
def test_rows_of_one_group_do_not_count_as_independent(capsys, source):
    """Each of 20 patients has ten equal errors. The file has decimal commas."""
    rng, patients = np.random.default_rng(0), np.arange(200) // 10
    frame = pd.DataFrame({"patient": [f"p{n}" for n in patients], "dose": rng.normal(size=20)[patients]})
    frame = frame.assign(target=frame["dose"] + rng.normal(size=20)[patients])
    frame.to_csv("train.csv", index=False, sep=";", decimal=",")
    frame.assign(old=0.125).to_csv("test.csv", index=False, sep=";", decimal=",")
    rvfldl = Commands(capsys)
    rvfldl("ingest train.csv train --group-column patient --task regression")
    rvfldl("ingest test.csv store --group-column patient --task regression")
    model = RVFLDLRegressor(method="network", n_hidden=0, random_state=0).fit("train")
    model.save("model")
    rvfldl(f"report model {source} page.html --incumbent old")
    mae = Page(Path("page.html").read_text(encoding="utf-8")).rows["Against the incumbent"][2]
    errors = [np.abs(said - frame["target"])[::10] for said in (model.predict(frame[["dose"]]), 0.125)]
    assert_allclose(numbers(mae[4:5]), ttest_rel(*errors).confidence_interval(), rtol=2e-3)
