"""`inspect`, `train` and `predict` as a user types them."""

import csv
import json
from pathlib import Path

import click
import numpy as np
import pytest

from edgectl.cli.main import main
from edgectl.learn.methods import METHODS
from edgectl.models.store import read_model
from tests import helpers


@pytest.fixture(autouse=True)
def history(tmp_path, monkeypatch):
    """A Chinese export, newest row first, with a lab result on every fifth row."""
    monkeypatch.chdir(tmp_path)
    steam = np.random.default_rng(0).uniform(1, 2, 200).round(3)
    rows = [
        f"2025/3/1 {8 + row // 60}:{row % 60:02},{'Bad' if row == 150 else steam[row]},"
        f"{'' if row % 5 else round(10 + 3 * steam[row - 1], 4)},{'=1+1' if steam[row] > 1.5 else '01'}"
        for row in range(200)
    ]
    Path("data.csv").write_bytes("\r\n".join(["时间,蒸汽<b>(MPa),水分,等级", *rows[::-1]]).encode("gbk"))
    return steam


def edgectl(line, status=0):
    result = helpers.edgectl(*line.split())
    assert result.exit_code == status, result.output
    return result


def written(name):
    return list(csv.DictReader(Path(name).read_text(encoding="utf-8").splitlines()))


def test_inspect(history):
    facts = json.loads(edgectl("inspect data.csv --json").stdout)
    assert (facts["rows"], facts["start"], facts["end"]) == (
        200,
        "2025-03-01T08:00:00",
        "2025-03-01T11:19:00",
    )
    assert facts["columns"]["蒸汽<b>(MPa)"]["mean"] == pytest.approx(np.delete(history, 150).mean())
    assert facts["columns"]["水分"]["count"] == 40
    shown = edgectl("inspect data.csv --timezone Asia/Shanghai")
    assert "from 2025-03-01T00:00:00Z" in shown.stdout
    assert "'Bad' (1)" in shown.stderr


def test_train_reports_and_predict_gives_a_row_for_each_row_in_the_files_order(history):
    summary = json.loads(
        edgectl("train elm data.csv --target 水分 --exclude 等级 --lags 2 -o m.onnx --json").stdout
    )
    assert (summary["sample_period_s"], summary["training_rows"]) == (60, 38)
    assert set(summary["baselines"]["水分"]) == {"mean", "ridge", "last_value"}
    report = Path("m.html").read_text(encoding="utf-8")
    assert "蒸汽&lt;b&gt;" in report and "蒸汽<b>" not in report
    assert all(part in report for part in ("Predicted against actual", "Residuals", "Importance", "Pearson"))

    edgectl("predict m.onnx data.csv -o out.csv")
    rows = written("out.csv")[::-1]
    assert [place for place, row in enumerate(rows) if not row["水分"]] == [0, 1, 150]
    assert (len(rows), rows[7]["time"]) == (200, "2025-03-01T08:07:00")
    assert float(rows[7]["水分"]) == pytest.approx(10 + 3 * history[6], abs=0.01)


@pytest.mark.parametrize(
    ("files", "results"),
    [
        (["a,b\n1,0\n2,0\n,\n4,0\n"], ["", "3.0", "", "6.0"]),
        (["a,b\n,\n1,0\n2,0\n,\n"], ["", "", "3.0", ""]),
        (["a\tb\n1\t0\n\t\n\t\n\t\n2\t0\n4\t0\n"], ["", "", "", "", "", "6.0"]),
        (["a\n1\n2\n\n4\n\n"], ["", "3.0", "", "6.0"]),
        (['a\n""\n1\n2\n""\n'], ["", "", "3.0", ""]),
        (["a,b\n1,0\n2,0\n4"], ["", "3.0", ""]),
        (["a,b\n\n1,0\n\n2,0\n\n"], ["", "3.0"]),
        (["a\r\r\n1\r\r\n2\r\r\n"], ["", "3.0"]),
        (["a,b\n1,0\n,\n2,0\n", "a,b\n4,0\n8,0\n"], ["", "", "3.0", "", "12.0"]),
    ],
)
def test_with_no_times_an_empty_row_is_a_missed_sample_and_gets_its_row(files, results):
    edgectl("formula y=a+a[-1] -o m.onnx")
    paths = [Path(f"{place}.csv") for place in range(len(files))]
    for path, content in zip(paths, files, strict=True):
        path.write_bytes(content.encode())
    edgectl(f"predict m.onnx {' '.join(map(str, paths))} -o out.csv")
    assert [row["y"] for row in written("out.csv")] == results


def test_a_column_in_another_unit_is_refused():
    def save(name, units):
        rows = (f"{row % 7},{row % 5},{row % 7 + row % 5}\n" for row in range(40))
        Path(name).write_text(f"pressure,heat,y\n{units},kg\n" + "".join(rows), encoding="utf-8")

    save("learned.csv", "bar,°C")
    save("same.csv", "Bar,deg C")
    save("other.csv", "kPa,°C")
    edgectl("train elm learned.csv --target y --hidden 4 --no-report -o m.onnx")
    edgectl("predict m.onnx same.csv -o out.csv")
    for line in ("predict m.onnx other.csv -o out.csv", "train elm other.csv --update m.onnx -o m.onnx"):
        assert "is in kPa, and the model learned it in bar" in edgectl(line, 2).stderr
    edgectl("predict m.onnx other.csv --inputs pressure,heat -o out.csv")
    edgectl("train stepwise learned.csv --target heat --inputs pressure --no-report -o second.onnx")
    edgectl("train stepwise other.csv --target pressure --inputs y --no-report -o first.onnx")
    assert "in bar, not kPa" in edgectl("chain first.onnx second.onnx -o line.onnx", 2).stderr


def test_a_column_that_is_asked_for_is_data_though_it_rises_like_a_clock():
    Path("kiln.csv").write_text("hours,loss\n" + "".join(f"{row**2},{3 * row**2}\n" for row in range(20)))
    edgectl("train stepwise kiln.csv --target loss --inputs hours --no-report -o m.onnx")
    edgectl("predict m.onnx kiln.csv -o out.csv")
    assert float(written("out.csv")[4]["loss"]) == pytest.approx(48)


def test_a_hold_lasts_through_an_update_and_a_chain():
    edgectl("train elm data.csv --target 水分 --exclude 等级 --hidden 4 --hold 5min --no-report -o m.onnx")
    edgectl("train elm data.csv --update m.onnx --no-report -o m.onnx")
    edgectl("formula z=2*水分 -o twice.onnx")
    edgectl("chain m.onnx twice.onnx -o line.onnx")
    assert read_model(Path("line.onnx")).card.hold_s == 300


def test_inspect_shows_a_models_inputs_in_order():
    edgectl("formula y=b+a[-2] --period 10s -o m.onnx")
    assert (
        edgectl("inspect m.onnx").stdout.split("\n")[0]
        == "Made by formula, with 2 lags. It samples every 10s."
    )
    assert [each["name"] for each in json.loads(edgectl("inspect m.onnx --json").stdout)["inputs"]] == [
        "b",
        "a",
    ]


def test_solve_fails_where_the_model_gives_no_number():
    edgectl("formula y=sqrt(x) -o m.onnx")
    assert "gives no number" in edgectl("solve m.onnx x=-1", 1).stderr


def test_a_classifiers_labels_come_out_as_written_and_stay_text():
    shown = edgectl("train pnn data.csv --target 等级 --inputs 蒸汽<b> -o m.onnx").stdout
    assert "the most common class" in shown
    assert "confusion matrix" in Path("m.html").read_text(encoding="utf-8")
    edgectl("predict m.onnx data.csv -o out.csv")
    assert {row["等级"] for row in written("out.csv")} == {"", "01", "'=1+1"}


@pytest.mark.parametrize(
    ("name", "labels"), [("quality", ["Good", "Bad"]), ("valid", ["1", "0"]), ("test", ["+", "-"])]
)
def test_classes_are_not_taken_for_marks_of_validity_or_dashes(name, labels):
    actual = [labels[row % 2] for row in range(60)]
    rows = [f"{row % 2 + row / 1000},{label}" for row, label in enumerate(actual)]
    Path("graded.csv").write_text("\n".join([f"size,{name}", *rows]))
    edgectl(f"train pnn graded.csv --target {name} -o m.onnx --no-report")
    edgectl("predict m.onnx graded.csv -o out.csv")
    assert [row[name] for row in written("out.csv")] == actual


def test_a_dash_among_labels_is_missing_and_is_counted():
    Path("graded.csv").write_text("size,kind\n1.5,oak\n2.5,-\n3.5,ash\n4.5,oak\n")
    facts = json.loads(edgectl("inspect graded.csv --json").stdout)
    assert facts["columns"]["kind"]["categories"] == {"oak": 2, "ash": 1}
    assert "'-' (1)" in facts["notes"][0]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train elm data.csv --target 湿度 -o kept.onnx", "no column '湿度'"),
        ("train elm data.csv --target 蒸 -o kept.onnx", "did you mean '蒸汽<b>(MPa)'"),
        ("train elm data.csv --target 等级 -o kept.onnx", "train pnn"),
        ("train elm data.csv --target 水分 --hidden many -o kept.onnx", "--hidden 'many'"),
        ("train elm data.csv --target 水分 --period 10 -o kept.onnx", "with a unit"),
        ("train elm absent.csv --target 水分 -o kept.onnx", "absent.csv: cannot read"),
        ("train elm data.csv --target 水分 -o data.csv", "a model is an .onnx"),
        ("train elm data.csv --target 水分 -o absent/m.onnx", "no folder"),
        ("train forest data.csv -o kept.onnx", "no training method"),
        ("train elm data.csv --target 水分 -o m.npz", "writes an .onnx file"),
        ("train filter data.csv -o kept.onnx", "writes an .npz file"),
        ("train elm data.csv --target 水分 --where 水分=90..99 -o kept.onnx", "水分=90..99 leaves no rows"),
        ("predict kept.onnx data.csv -o - --json", "share standard output"),
        ("predict kept.onnx data.csv -o out.csv", "cannot load it"),
        ("predict kept.onnx data.csv -o data.csv", "also read"),
        ("formula y=x -o data.csv", "a model is an .onnx"),
        ("chain kept.onnx -o kept.onnx", "also read"),
        ("inspect data.csv --encoding hex", "must be an encoding"),
    ],
)
def test_a_mistake_is_named_and_harms_no_file(line, message):
    Path("kept.onnx").write_bytes(b"the model in service")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert message in edgectl(line, 2).stderr
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize("method", METHODS)
def test_no_option_is_defined_twice(method):
    command = main.get_command(None, "train").get_command(None, method)
    flags = [
        flag
        for parameter in command.get_params(click.Context(command))
        for flag in parameter.opts + parameter.secondary_opts
    ]
    assert len(flags) == len(set(flags))
    assert "--timezone" in edgectl(f"train {method} --help").stdout
