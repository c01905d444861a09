import tracemalloc

import numpy as np
import pytest
from scipy.optimize import approx_fprime
from scipy.stats import norm

from edgectl.learn import Table
from edgectl.learn import train as train_table
from edgectl.learn.methods.pnn import Pnn, _CrossValidation
from tests.learn.commands import normals, predict, refusal, train, write


def boards(seed, count):
    """Two classes, two deviations apart in one input: the best possible accuracy is 84.1 %."""
    bad = np.random.default_rng([seed, 1]).random(count) < 0.5
    warp, density, width = normals(seed, 3, count)
    grade = np.where(bad, "等外", "No. 1")
    return {"warp": warp + 2 * bad, "density": 520 + 45 * density, "width": width, "grade": grade}


@pytest.fixture
def history(tmp_path):
    return write(tmp_path / "history.csv", boards(1, 600))


def test_it_nears_the_best_possible_accuracy_and_ignores_noise(history, tmp_path):
    found = train("pnn", history, tmp_path / "m.onnx", "--target", "grade", report=True)
    later = boards(2, 4000)
    predicted = predict(tmp_path / "m.onnx", write(tmp_path / "later.csv", later))
    assert np.mean(predicted["grade"] == later["grade"]) > norm.cdf(1) - 0.015
    assert np.abs(predicted["p_等外"] - 1 / (1 + np.exp(2 - 2 * later["warp"]))).mean() < 0.05
    assert found["spreads"]["density"] > 2 * found["spreads"]["warp"]
    assert "misclassification costs" in (tmp_path / "m.html").read_text()


def test_probabilities_are_priors_times_parzen_densities(tmp_path):
    columns = boards(3, 60)
    data, model = write(tmp_path / "d.csv", columns), tmp_path / "m.onnx"
    train("pnn", data, model, "--target", "grade", "--spread", 0.5, "--priors", "No. 1=9,等外=1")
    x = np.column_stack([columns[name] for name in ("warp", "density", "width")])
    kernels = norm.pdf(x[:, None], x, 0.5 * x.std(axis=0)).prod(axis=2)
    good, bad = (kernels[:, columns["grade"] == label].mean(axis=1) for label in ("No. 1", "等外"))
    assert np.allclose(predict(model, data)["p_等外"], 0.1 * bad / (0.1 * bad + 0.9 * good))


def test_the_class_given_has_the_least_expected_loss(history, tmp_path):
    train("pnn", history, tmp_path / "m.onnx", "--target", "grade", "--spread", 0.5, "--loss", "等外>No. 1=4")
    predicted = predict(tmp_path / "m.onnx", history)
    assert ((predicted["grade"] == "等外") == (predicted["p_等外"] > 0.2)).all()


def test_numbered_classes_in_a_sorted_file_come_back_as_written(tmp_path):
    grade = np.repeat([1, 2, 10], 30)
    data = write(tmp_path / "d.csv", {"warp": grade + 0.1 * normals(4, 90), "grade": grade})
    assert train("pnn", data, tmp_path / "m.onnx", "--target", "grade")["scores"]["grade"]["accuracy"] == 1
    far = write(tmp_path / "far.csv", {"warp": [1.0, 2.0, 1e6]})
    assert predict(tmp_path / "m.onnx", far)["grade"].astype(str).tolist() == ["1", "2", "10"]


def test_many_rows_give_a_bounded_model_in_linear_memory():
    table = Table.from_arrays(boards(5, 30_000))
    tracemalloc.start()
    trained = train_table(Pnn(spread=0.3, patterns=200), table, target="grade")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1000 * len(table)
    assert len(trained.content) < 30_000
    assert trained.card.scores["grade"]["accuracy"] > norm.cdf(1) - 0.015


def test_the_gradient_of_the_cross_validation_is_right():
    z = normals(6, 120, 3)
    validation = _CrossValidation(z, np.digitize(z[:, 0] + 0.5 * normals(7, 120), [-0.5, 0.5]))
    start = np.log([0.3, 0.6, 1.2])
    expected = approx_fprime(start, lambda logarithms: validation.score(np.exp(logarithms))[0], 1e-6)
    assert validation.score(np.exp(start))[1] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--target", "grade", "--priors", "No. 1=1"), "a share for each class"),
        (("--target", "grade", "--loss", "good>bad=2"), "TRUE>SAID=COST"),
        (("--target", "warp"), "train auto"),
    ],
)
def test_wrong_options_name_the_cause(history, tmp_path, options, cause):
    assert cause in refusal("train", "pnn", history, "-o", tmp_path / "m.onnx", *options)
