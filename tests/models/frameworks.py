"""Real exports against their own frameworks: in the controller, in `predict` and in replay.

`make check-frameworks` installs the frameworks and runs this. Each model is exported as its tool does by
default, and must give the tool's numbers, and the same ones in all three places.
"""

import json
import os
import sys
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from click.testing import CliRunner

from edgectl.cli.main import main
from tests.blocks.test_onnx import CONFIG
from tests.journal.recording import Recording

WINDOW, NAMES = 10, list("abcd")
ROWS = np.random.default_rng(0).normal(size=(200, 4)).astype(np.float32)
TARGET = ROWS @ [1, -2, 0.5, 0] + ROWS[:, 3] ** 2
WINDOWS = np.lib.stride_tricks.sliding_window_view(ROWS, WINDOW, axis=0).transpose(0, 2, 1).copy()
# A selector's states are the names of its inputs, which makes a signal of labels.
KIND = np.where(ROWS[:, 0] >= ROWS[:, 1], "a", "b")
SELECTOR = '\n[blocks.pick]\nkind = "selector"\nselect = "max"\ninputs = ["a", "b"]'
WINDOWED = {"inputs": NAMES, "window": WINDOW}


class Export(NamedTuple):
    name: str
    expected: Any  # The framework's first output, for the last rows.
    keys: dict[str, Any] = {"inputs": NAMES}  # noqa: RUF012
    config: str = ""  # For the block, where that differs from `keys`.


def from_scikit_learn(path):
    from skl2onnx import to_onnx
    from sklearn import compose, ensemble, linear_model, neural_network, pipeline, preprocessing

    for model in (
        linear_model.Ridge(),
        ensemble.RandomForestRegressor(10),
        pipeline.make_pipeline(preprocessing.StandardScaler(), neural_network.MLPRegressor(max_iter=20)),
        linear_model.LogisticRegression(),
    ):
        model.fit(ROWS, TARGET.round().clip(0, 2).astype(int))
        path.write_bytes(to_onnx(model, ROWS[:1]).SerializeToString())
        yield Export(f"scikit-learn {type(model).__name__}", model.predict(ROWS))
    frame = pd.DataFrame(ROWS, columns=NAMES).assign(kind=KIND)
    for encoder in (None, preprocessing.OneHotEncoder(), preprocessing.OrdinalEncoder()):
        columns = frame[["d", "b", "a", "c"] + ["kind"] * bool(encoder)]
        steps = [(preprocessing.StandardScaler(), NAMES), *[(encoder, ["kind"])] * bool(encoder)]
        model = pipeline.make_pipeline(compose.make_column_transformer(*steps), linear_model.Ridge())
        path.write_bytes(to_onnx(model.fit(columns, TARGET), columns[:1]).SerializeToString())
        config = 'inputs = ["d", "b", "a", "c", "pick.selected"]' + SELECTOR if encoder else ""
        yield Export(f"scikit-learn named columns, encoder {encoder}", model.predict(columns), {}, config)


def from_boosting(path):
    import lightgbm
    import onnxmltools
    import xgboost
    from onnxmltools.convert.common.data_types import FloatTensorType

    types, quiet = [("input", FloatTensorType([None, 4]))], {"n_estimators": 10, "n_jobs": 1}
    for convert, model, target in (
        (onnxmltools.convert_xgboost, xgboost.XGBRegressor(**quiet), TARGET),
        (onnxmltools.convert_xgboost, xgboost.XGBClassifier(**quiet), TARGET > 1),
        (onnxmltools.convert_lightgbm, lightgbm.LGBMRegressor(**quiet, verbose=-1), TARGET),
        (onnxmltools.convert_lightgbm, lightgbm.LGBMClassifier(**quiet, verbose=-1), 1 * (TARGET > 1)),
    ):
        path.write_bytes(convert(model.fit(ROWS, target), initial_types=types).SerializeToString())
        yield Export(type(model).__name__, model.predict(ROWS))


def from_pytorch(path):
    import torch
    from torch import nn

    class Recurrent(nn.Module):
        def __init__(self, layer, result=lambda steps: steps[:, -1]):
            super().__init__()
            self.layer, self.head, self.result = layer, nn.Linear(8, 1), result

        def forward(self, x):
            return self.head(self.result(self.layer(x)[0]))

    class Stateful(Recurrent):
        def forward(self, x, *state):
            steps, after = self.layer(x, state if len(state) > 1 else state[0])
            return self.head(steps[:, -1]), *(after if len(state) > 1 else [after])

    def export(model, *samples, **options):
        torch.onnx.export(model.eval(), samples, path, verbose=False, **options)
        return model.requires_grad_(False)

    rows, windows = torch.tensor(ROWS), torch.tensor(WINDOWS)
    dense = nn.Sequential(nn.Linear(4, 80), nn.Tanh(), nn.Linear(80, 80), nn.Linear(80, 1))
    yield Export("PyTorch MLP", export(dense, rows[:1])(rows))
    lstm = Recurrent(nn.LSTM(4, 8, batch_first=True))
    yield Export("PyTorch LSTM", export(lstm, windows[:1])(windows), WINDOWED)
    both_open = {"dynamo": False, "input_names": ["x"], "dynamic_axes": {"x": [0, 1]}}
    yield Export("PyTorch LSTM, open axes", export(lstm, windows[:1], **both_open)(windows), WINDOWED)
    gru, time_first = Recurrent(nn.GRU(4, 8), lambda steps: steps[-1]), windows.transpose(0, 1)
    yield Export("PyTorch GRU, time first", export(gru, time_first[:, :1], **both_open)(time_first), WINDOWED)
    every_step = Recurrent(nn.GRU(4, 8, batch_first=True), lambda steps: steps)
    yield Export("PyTorch GRU, a result a row", export(every_step, windows[:1])(windows)[:, -1], WINDOWED)
    convolution = nn.Sequential(nn.Conv1d(4, 3, 3), nn.ReLU(), nn.Flatten(), nn.Linear(24, 1))
    channels = windows.transpose(1, 2)
    yield Export("PyTorch Conv1d", export(convolution, channels[:1])(channels), WINDOWED)
    for layer, parts in ((nn.GRU, "h"), (nn.LSTM, "hc")):
        state = {f"{part}_in": f"{part}_out" for part in parts}
        zeros = [torch.zeros(1, 1, 8) for _ in parts]
        names = {"input_names": ["x", *state], "output_names": ["y", *state.values()]}
        model = export(Stateful(layer(4, 8, batch_first=True)), rows[None, :1], *zeros, **names)
        expected = model.head(model.layer(rows[None])[0])
        yield Export(f"PyTorch {layer.__name__}, state", expected, {"inputs": NAMES, "state": state})


def from_keras(path):
    os.environ["KERAS_BACKEND"] = "torch"
    import keras
    from keras import layers

    for name, data, body in (
        ("Dense", ROWS, [layers.Dense(8, "relu")]),
        ("LSTM", WINDOWS, [layers.LSTM(8)]),
        ("Conv1D", WINDOWS, [layers.Conv1D(3, 3), layers.Flatten()]),
    ):
        model = keras.Sequential([keras.Input(data.shape[1:]), *body, layers.Dense(1)])
        expected = model.predict(data, verbose=0)
        model.export(path, format="onnx", verbose=False)
        yield Export(f"Keras {name}", expected, WINDOWED if data is WINDOWS else {"inputs": NAMES})


def edgectl(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output


def in_controller_and_replay(export, folder):
    keys = "".join(f"{key} = {json.dumps(value).replace(':', ' =')}\n" for key, value in export.keys.items())
    keys += 'period = "1s"\n' if export.keys.keys() & {"window", "state"} else ""
    files = {path.name: path.read_bytes() for path in folder.glob("m.onnx*")}
    plant = Recording(folder, CONFIG.format(cycle="1s") + (export.config or keys), files)
    for row in ROWS.tolist():
        plant.step(**dict(zip(NAMES, row, strict=True)))
    plant.close()
    edgectl("replay", plant.config_path)
    return np.array([row["y"] for row in plant.rows])


def in_predict(export, folder):
    pd.DataFrame(ROWS.astype(float), columns=NAMES).assign(kind=KIND).to_csv(folder / "in.csv", index=False)
    options = []
    for key, value in export.keys.items():
        items = map("=".join, value.items()) if key == "state" else np.atleast_1d(value).astype(str)
        options += [f"--{key}", ",".join(items)]
    edgectl("predict", folder / "m.onnx", folder / "in.csv", "-o", folder / "out.csv", *options)
    table = pd.read_csv(folder / "out.csv", skip_blank_lines=False, float_precision="round_trip")
    return table.drop(columns="row", errors="ignore").iloc[:, 0].to_numpy()


def matches(export, source):
    with TemporaryDirectory() as name:
        folder = Path(name)
        for path in list(source.iterdir()):
            path.rename(folder / path.name)
        live, offline = in_controller_and_replay(export, folder), in_predict(export, folder)
    expected = np.asarray(export.expected, float).ravel()
    error = np.abs(live[-len(expected) :] - expected).max()
    is_same = np.array_equal(live, offline, equal_nan=True)
    print(f"{export.name:55} largest error {error:.1e}{'' if is_same else '; predict differs'}", flush=True)
    return error < 1e-4 and is_same


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with TemporaryDirectory() as exported:
        tools = (from_scikit_learn, from_boosting, from_pytorch, from_keras)
        outcomes = [
            matches(each, Path(exported)) for tool in tools for each in tool(Path(exported, "m.onnx"))
        ]
    print(f"{sum(outcomes)} of {len(outcomes)} match")
    sys.exit(not all(outcomes))
