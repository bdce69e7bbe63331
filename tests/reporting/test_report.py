"""The HTML report and the notebook view."""

import re
from html.parser import HTMLParser

import numpy as np
import pytest
from PIL import Image

import foldwise as fw

CURVES, CONFIDENCE = {"Loss by epoch", "Accuracy by epoch"}, {"ROC curve", "Precision and recall"}
FOLDS, CLASSES = {"Score of each fit", "The split"}, {"Confusion matrix", "Scores of each class"}
NETWORK = CURVES | FOLDS | CLASSES | CONFIDENCE | {"Calibration"}
REGRESSION = FOLDS | {"Loss by epoch", "Predicted against true", "Residuals"}
EXHIBITS = {
    "binary": NETWORK,
    "multiclass": NETWORK,
    "early stopping": NETWORK,
    "weights": NETWORK,
    "hold-out": NETWORK - {"Score of each fit"},
    "multilabel": NETWORK - CLASSES | {"Scores of each label"},
    "decision values": FOLDS | CLASSES | CONFIDENCE,
    "no confidence": FOLDS | CLASSES,
    "regression": REGRESSION,
    "time": REGRESSION,
    "leave-one-out": REGRESSION,
    "targets": REGRESSION | {"Scores of each target"},
    "groups": REGRESSION | {"Score of each group"},
}


class Page(HTMLParser):
    """The text that follows each opening tag."""

    def __init__(self, html):
        super().__init__()
        self.elements = []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, []))

    def handle_data(self, data):
        if self.elements:
            self.elements[-1][1].append(data)

    def texts(self, tag):
        return ["".join(parts).strip() for name, parts in self.elements if name == tag]


def page_of(result, folder):
    return Page(result.report(folder / "report.html").read_text(encoding="utf-8"))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", EXHIBITS)
def test_a_report_shows_what_suits_the_run(result_of, kind, tmp_path):
    result = result_of(kind)
    page = page_of(result, tmp_path)
    assert set(page.texts("h3")) == EXHIBITS[kind] | {"To run it again"}
    assert len(page.texts("details")) == len(page.texts("svg")) - 1  # The headline's table stands beside it.
    stated = float(re.search(r" is (\S+) ", page.texts("h1")[0])[1])
    assert stated == pytest.approx(result.summary["estimate"].iloc[0], abs=1e-3)
    assert page.texts("pre") == [result.run.metadata.command]
    assert all(f"{finding.code} {finding.message}" in page.texts("b") for finding in result.findings)
    assert not {"nan", "None"} & set(page.texts("td") + page.texts("text"))


def test_the_conclusion_does_not_claim_a_gain_on_noise(result_of, tmp_path):
    rng = np.random.default_rng(0)
    noise = fw.cross_validate(fw.MLP((8,)), rng.normal(size=(80, 3)), np.arange(80) % 2, cv=4, epochs=3)
    assert "not clearly different from the baseline" in page_of(noise, tmp_path).texts("h1")[0]
    assert "better than the baseline" in result_of("binary")._repr_html_()


@pytest.mark.filterwarnings("error")
def test_names_stay_text(result_of, awkward_labels, tmp_path):
    result = result_of("awkward")
    page = page_of(result, tmp_path)
    short = {label for label in awkward_labels if len(label) < 14 and label.isprintable()}
    assert short <= set(page.texts("td")) and short <= set(page.texts("text"))
    assert r"_bell\x07" in page.texts("text")
    for view in page, Page(result._repr_html_()):
        assert not view.texts("i") and "x" not in view.texts("b")
        assert any("<i>y</i>" in text for text in view.texts("dd"))


@pytest.mark.parametrize("labels", [(False, True), (-1.0, 1.0)])
def test_labels_read_as_the_user_wrote_them(blobs, labels, tmp_path):
    result = fw.cross_validate(fw.MLP((4,)), blobs[0], np.array(labels)[blobs[1] % 2], cv=2, epochs=1)
    cells = page_of(result, tmp_path).texts("td")
    assert all(str(label).removesuffix(".0") in cells for label in labels)


def test_a_notebook_view_styles_nothing_outside_itself(result_of):
    page = Page(result_of("binary")._repr_html_())
    styles = re.sub(r"/\*.*?\*/", "", page.texts("style")[0], flags=re.DOTALL)
    selectors = [part.strip() for rule in re.findall(r"([^{}]+)\{", styles) for part in rule.split(",")]
    assert selectors and all(selector.startswith(".foldwise") for selector in selectors)
    assert "accuracy" in page.texts("td") and not page.texts("body")


@pytest.mark.parametrize(
    ("shape", "pictured"),
    [
        ((6, 7), (6, 7)),
        ((6, 7, 1), (6, 7)),
        ((3, 6, 7), (6, 7, 3)),
        ((6, 7, 3), (6, 7, 3)),
        ((200, 8), (67, 3)),
    ],
)
def test_a_mislabelled_image_is_the_first_thumbnail(shape, pictured, tmp_path):
    y = np.arange(60.0) % 2
    X = np.random.default_rng(0).normal(size=(60, *shape)) + 4 * y.reshape(-1, *[1] * len(shape))
    y[0], y[31] = np.nan, 0  # Rows are numbered as in X, although the first is left out.
    result = fw.cross_validate(fw.MLP((8,)), X, y, cv=3, epochs=10)
    assert next(iter(result.thumbnails)) == result.table("mistakes")["row"][0] == 31
    assert (result.thumbnails[31].shape, result.thumbnails[31].dtype) == (pictured, np.uint8)
    if shape == (3, 6, 7):
        assert np.corrcoef(result.thumbnails[31].ravel(), X[31].transpose(1, 2, 0).ravel())[0, 1] > 0.99
        assert len(page_of(result, tmp_path).texts("img")) == len(result.thumbnails)


@pytest.mark.parametrize("with_backbone", [False, True])
def test_a_misfiled_image_is_named_and_pictured(tmp_path, with_backbone):
    rng = np.random.default_rng(0)
    for name, channel in ("red", 0), ("blue", 2):
        (tmp_path / "set" / name).mkdir(parents=True)
        for number in range(20):
            pixels = rng.integers(0, 60, (16, 16, 3), np.uint8)
            pixels[..., channel] += 190
            Image.fromarray(pixels).save(tmp_path / "set" / name / f"{number}.png")
    (tmp_path / "set/red/7.png").rename(tmp_path / "set/blue/<i>odd.png")
    backbone = small_backbone(tmp_path / "model") if with_backbone else None
    model = fw.MLP((8,), optimizer="adam", learning_rate=0.01)
    fw.cross_validate(model, tmp_path / "set", cv=3, epochs=10, backbone=backbone, out=tmp_path / "run")

    result = fw.load(tmp_path / "run")
    worst = result.table("mistakes").iloc[0]
    assert list(worst[["file", "true", "predicted"]]) == ["blue/<i>odd.png", "blue", "red"]
    red, _, blue = result.thumbnails[worst["row"]].mean(axis=(0, 1))
    assert red > 200 and blue < 50
    page = Page((tmp_path / "run/report.html").read_text(encoding="utf-8"))
    assert "blue/<i>odd.png" in page.texts("span") and page.texts("img") and not page.texts("i")


def small_backbone(folder):
    import torch
    import transformers

    torch.manual_seed(0)
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[32], depths=[1])
    transformers.ResNetModel(config).save_pretrained(folder)
    processor = '{"image_processor_type": "ViTImageProcessor", "size": {"height": 32, "width": 32}}'
    (folder / "preprocessor_config.json").write_text(processor)
    return str(folder)


@pytest.mark.parametrize(
    ("rows", "classes", "cv"), [(1_797, 10, "loo"), (6_000, 200, 3), (1_000_000, 2, 2), (1_000_000, None, 2)]
)
def test_a_large_run_makes_a_small_report(rows, classes, cv, tmp_path):
    rng = np.random.default_rng(0)
    y = rng.normal(size=rows) if classes is None else np.arange(rows) % classes
    X = rng.normal(size=(rows, 2)) + y[:, None]
    result = fw.cross_validate(fw.MLP((4,)), X, y, cv=cv, epochs=2, batch_size=512)
    assert result.report(tmp_path / "report.html").stat().st_size < 1_000_000
