import contextvars
import json
import sys

import numpy as np
import pandas as pd
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import foldwise as fw
from foldwise.cli import main
from foldwise.cli.arguments import new_folder


@pytest.fixture
def foldwise(tmp_path, monkeypatch, capsys, blobs):
    """Runs a command beside data.csv, and gives its exit code, output and errors."""
    X, y = blobs
    frame = pd.DataFrame(X, columns=list("abcde")).assign(
        visit=[f"p{row // 5}-{row % 5}" for row in range(150)]
    )
    frame.assign(kind=np.array(["ant", "bee", "cat"])[y]).to_csv(tmp_path / "data.csv", index=False)
    monkeypatch.chdir(tmp_path)

    def run(command):
        monkeypatch.setattr(sys, "argv", ["foldwise", *command.split()])
        with pytest.raises(SystemExit) as ending:
            contextvars.copy_context().run(main)
        return ending.value.code, *capsys.readouterr()

    return run


def test_the_demo_shows_the_contrast_and_writes_curves_that_tensorboard_reads(foldwise, tmp_path):
    code, out, _ = foldwise("demo --out study")
    assert code == 0
    figures = {line.split("  ")[0]: line.split()[-1] for line in out.splitlines() if "  0." in line}
    assert float(figures["the last 20% of rows, as Keras's validation_split"]) == pytest.approx(
        0.87, abs=0.02
    )
    assert float(figures["each of 6 folds in turn, so every row once"]) == pytest.approx(0.94, abs=0.012)
    assert out.strip().endswith("tensorboard --logdir study/tensorboard")

    history = fw.load("study").history
    assert len(list(tmp_path.glob("study/tensorboard/*/*"))) == 12
    for run, prefix in ("train", ""), ("validation", "val_"):
        events = EventAccumulator(f"study/tensorboard/repeat0_fold4/{run}").Reload()
        for name in "loss", "accuracy":
            points = events.Scalars(f"epoch_{name}")
            assert [point.step for point in points] == list(range(30))
            np.testing.assert_allclose(
                [p.value for p in points], history.query("fold == 4")[prefix + name], rtol=1e-6
            )


def test_a_run_tells_what_it_did_and_stores_it(foldwise, tmp_path):
    code, out, _ = foldwise("run data.csv --folds 3 --epochs 5")
    assert code == 0
    assert "it is the last column, kind" in " ".join(out.split())
    assert out.index("identifier-column") < out.index("95% interval")
    (folder,) = (tmp_path / "runs").iterdir()
    assert {"report.html", "tensorboard", "summary.csv", "predictions.csv"} <= {
        path.name for path in folder.iterdir()
    }


def test_json_is_all_that_is_printed_and_matches_the_library(foldwise):
    options = (
        r"--target KIND --drop e --group visit --group-pattern (p\d+) --folds 3 --hidden 8 --seed 4 --json"
    )
    _, out, _ = foldwise(f"run data.csv {options}")
    frame = pd.read_csv("data.csv").drop(columns="e")
    expected = fw.cross_validate(fw.MLP((8,)), frame, "kind", groups=fw.Part("visit", r"p\d+"), cv=3, seed=4)
    printed = json.loads(out)
    assert [printed[key] for key in ("task", "rows", "fits", "engine")] == [
        "classification",
        150,
        3,
        "compiled",
    ]
    assert printed["summary"]["log_loss"] == pytest.approx(expected.summary.loc["log_loss"].to_dict())


@pytest.mark.parametrize("model", ["linear", "trees"])
@pytest.mark.parametrize("targets", ["--target kind", "--target a --target b"])
def test_classical_models(foldwise, model, targets):
    _, out, _ = foldwise(f"run data.csv {targets} --model {model} --folds 2 --jobs 1 --json")
    assert json.loads(out)["engine"] == "sklearn"


def test_a_model_from_a_file(foldwise, tmp_path):
    import keras

    source = (
        "from torch import nn\ndef build(input_shape, n_outputs): return nn.Linear(*input_shape, n_outputs)"
    )
    (tmp_path / "net.py").write_text(source)
    model = keras.Sequential([keras.Input((5,)), keras.layers.Dense(3, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy")
    model.save(tmp_path / "net.keras")
    for name in "net.py:build", "net.keras":
        _, out, errors = foldwise(f"run data.csv --model {name} --epochs 2 --folds 2 --json")
        assert json.loads(out or "{}").get("engine") == "compiled", errors


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("missing.csv", "does not exist"),
        ("data.csv --target knid", "'kind'"),
        ("data.csv --folds many", "no column 'many'"),
        ("data.csv --folds 200", "at least 200 rows"),
        ("data.csv --hidden 8,x", "--hidden takes"),
        ("data.csv --model linear --hidden 8", "--hidden does not apply"),
        ("data.csv --model linear --epochs 8", "epochs does not apply"),
        ("data.csv --model forest", "--model must be"),
        ("data.csv --model gone.py:net", "does not exist"),
        ("data.csv --model absent.py:net", "pip install nothing_by_this_name"),
        ("data.csv --group-pattern x", "needs --group"),
        ("data.csv --out data.csv", "data.csv"),
        ("digits --target a", "--target does not apply"),
    ],
)
def test_bad_input_exits_with_a_message_and_stores_nothing(foldwise, tmp_path, arguments, message):
    (tmp_path / "absent.py").write_text("import nothing_by_this_name")
    code, out, errors = foldwise(f"run {arguments}")
    assert (code, out) == (2, "")
    assert message in " ".join(errors.split())
    assert not (tmp_path / "runs").exists()


def test_runs_are_compared_once_they_share_folds(foldwise, tmp_path):
    run = "run data.csv --drop visit --jobs 1"
    foldwise(f"{run} --folds 3 --epochs 5 --out network")
    foldwise(f"{run} --folds 4 --model linear --out other")
    assert "two or more folders" in foldwise("compare network")[2]
    code, _, errors = foldwise("compare network other")
    assert code == 2 and "--folds-from" in errors
    foldwise(f"{run} --folds-from network --model linear --out linear")
    code, out, _ = foldwise("compare network linear --metric f1 --json --out both.html")
    answer = json.loads(out)
    assert (code, answer["metric"], answer["pairs"][0]["b"]) == (0, "f1", "linear")
    assert answer["verdict"] in (tmp_path / "both.html").read_text(encoding="utf-8")


def test_commands_that_start_together_get_a_folder_each():
    assert len({new_folder("data.csv") for _ in range(3)}) == 3


def test_a_strangers_run_cannot_steer_the_terminal_or_write_elsewhere(foldwise, tmp_path, monkeypatch):
    (tmp_path / "odd.csv").write_text((tmp_path / "data.csv").read_text().replace("ant", "a\x1b[2Jnt"))
    foldwise("run odd.csv --drop visit --folds 2 --model linear --jobs 1 --out odd")
    code, _, errors = foldwise("predict odd odd.csv")
    assert code == 2 and "--trust" in errors
    assert ",a\x1b[2Jnt," in foldwise("predict odd odd.csv --trust")[1]
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    shown = foldwise("predict odd odd.csv --trust")[1]
    assert r",a\x1b[2Jnt," in shown and "\x1b" not in shown

    (tmp_path / "thesis.txt").write_text("mine")
    for name in "odd/report.html", "odd/partial-report.html":
        (tmp_path / name).unlink(missing_ok=True)
        (tmp_path / name).symlink_to(tmp_path / "thesis.txt")
    assert foldwise("report odd")[0] == 0
    assert (tmp_path / "thesis.txt").read_text() == "mine"


def test_a_search_is_stored_for_predict_and_report(foldwise, tmp_path):
    search = "search data.csv --drop visit --folds 3 --epochs 10"
    code, out, _ = foldwise(
        f"{search} --try hidden=8/16,8 --try learning-rate=1e-3..0.1 --candidates 4 --out s --json"
    )
    tried = [candidate["params"] for candidate in json.loads(out)["candidates"]]
    assert code == 0 and len({params["learning_rate"] for params in tried}) == 4
    assert all(
        params["hidden"] in ([8], [16, 8]) and 1e-3 <= params["learning_rate"] <= 0.1 for params in tried
    )
    assert len(foldwise("predict s data.csv")[1].splitlines()) == 151
    foldwise("report s --out again.html")
    assert (tmp_path / "again.html").read_bytes() == (tmp_path / "s/report.html").read_bytes()
    for mistake in (
        "",
        "--try dropout",
        "--try droput=0",
        "--try dropout={[1]:2}",
        "--try dropout=0.5..0.1",
        "--try dropout=0 --dropout 0.1",
    ):
        assert foldwise(f"{search} {mistake}")[0] == 2


@pytest.mark.parametrize(("command", "lines"), [("learning-curve", 4), ("variability --draws 3", 2)])
def test_the_diagnoses_have_commands(foldwise, command, lines):
    code, out, _ = foldwise(f"{command} data.csv --drop visit --folds 3 --epochs 2 --json")
    assert code == 0 and len(json.loads(out)["table"]) == lines


def test_groups_are_scored_at_a_threshold_that_predict_uses_and_tabled(foldwise, no_drawing):
    frame = pd.read_csv("data.csv").drop(columns="visit")
    frame["patient"] = np.arange(150) % 30
    frame["kind"] = frame.kind == "cat"
    frame.to_csv("patients.csv", index=False)
    command = "run patients.csv --target kind --group patient --score-by group --folds 3 --epochs 2 --json"
    code, out, _ = foldwise(f"{command} --threshold 0.2 --out a_1")
    assert (code, json.loads(out)["score_by"]) == (0, "group")
    assert foldwise(f"{command} --threshold f1 --metric specificity --out b")[0] == 0
    assert len(pd.read_csv("b/predictions.csv")) == 30
    assert len(pd.read_csv("b/thresholds.csv")) == 3

    assert foldwise("predict a_1 patients.csv --out answers.csv")[0] == 0
    answers = pd.read_csv("answers.csv")
    assert answers.proba_True.between(0.2, 0.5).any()
    assert (answers.prediction == (answers.proba_True >= 0.2)).all()

    assert foldwise("predict a_1 patients.csv --group patient --out groups.csv")[0] == 0
    means = answers.proba_True.groupby(frame.patient).mean()
    np.testing.assert_allclose(pd.read_csv("groups.csv", index_col="group").proba_True, means, rtol=1e-5)

    comparison = fw.compare(["a_1", "b"])
    assert foldwise("compare a_1 b --table latex")[1] == comparison.to_latex() + "\n"
    assert foldwise("compare a_1 b --table markdown")[1] == comparison.to_markdown() + "\n"
    assert foldwise("compare a_1 b --table csv")[1] == comparison.table.to_csv(lineterminator="\n")
    assert foldwise("compare a_1 b --table word")[0] == 2
    code, _, error = foldwise(f"{command} --no-groups")
    assert code == 2
    assert "--no-groups and --group" in error


def test_split_and_score_give_the_numbers_of_a_run(foldwise, tmp_path):
    data = "data.csv --folds 3 --repeats 2 --group visit --group-pattern p(\\d+)"
    assert foldwise(f"run {data} --epochs 3 --out own")[0] == 0
    code, out, _ = foldwise(f"split {data} --out folds")
    assert code == 0 and "3 stratified grouped folds × 2 repeats" in out
    own, tests = fw.load("own"), pd.read_csv("folds/folds.csv").query("role == 'test'")
    lines = tests.merge(own.predictions, on=["repeat", "fold", "row"], validate="1:1")
    lines.assign(patient=lines.row // 5).sample(frac=1, random_state=0).to_csv("oof.csv", index=False)
    assert len(lines) == 300

    score = "score oof.csv --target y_true --prediction Proba_* --row row --repeat repeat --json"
    for name, options in {"a": "--folds-from folds --fold fold", "b": "--fold fold --group patient"}.items():
        assert json.loads(foldwise(f"{score} {options} --out {name}")[1])["fits"] == 6
        np.testing.assert_allclose(fw.load(name).summary, own.summary, rtol=1e-5)
    assert foldwise("compare own a")[0] == 0
    for command, message in {
        score: "Pass --fold fold",
        f"{score} --fold fold --group y_true": "is in both fold",
        "predict a data.csv": "only predictions",
        "report folds": "holds only folds",
    }.items():
        code, _, errors = foldwise(command)
        assert code == 2 and message in " ".join(errors.split())


def test_jobs_fill_a_run_that_is_then_evaluated(foldwise, tmp_path):
    table = pd.read_csv("data.csv")
    table[:100].to_csv("old.csv", index=False)
    table[98:].to_csv("new.csv", index=False)
    run = "run old.csv --folds 3 --epochs 3 --group visit --group-pattern p(\\d+) --out run"
    assert json.loads(foldwise(f"{run} --only 0,2 --json")[1])["missing"] == [1]
    assert "--only" not in foldwise("evaluate run new.csv")[2]
    assert "3 of 3 fits are stored" in foldwise(f"{run} --only=1")[1]
    assert foldwise(run)[0] == 0
    found = json.loads(foldwise("evaluate run new.csv --out test --json")[1])
    right = (fw.load("run").predict("new.csv") == table.kind[98:]).mean()
    assert found["summary"]["accuracy"]["estimate"] == pytest.approx(right)
    assert [each["code"] for each in found["findings"]][:2] == ["training-rows", "training-groups"]
    assert "foldwise evaluate run new.csv" in (tmp_path / "test/report.html").read_text()
    assert "those weights" in fw.load("test").methods
