"""Other tools' models: names, windows, state, text and weight files, in the block and in `predict`."""

import zipfile

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from edgectl.cli.main import main
from edgectl.config.problems import ConfigError
from edgectl.errors import InputError
from edgectl.learn import Table, predict
from edgectl.models.store import parse_onnx, read_model
from edgectl.runtime.prepared import prepare
from tests.blocks.test_onnx import CONFIG, rig_of
from tests.core.rig import Rig

ROWS = np.random.default_rng(0).normal(size=(30, 2))
TABLE = Table.from_arrays({"a": ROWS[:, 0], "b": ROWS[:, 1]}, times_s=np.arange(30.0))
UNTIMED_PAIR = 'inputs = ["a", "b"]\n'
PAIR = UNTIMED_PAIR + 'period = "1s"\n'


def model(signature, body, **weights):
    parsed = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["": 17, "ai.onnx.ml": 3]> g {signature} {{ {body} }}'
    )
    parsed.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(values, np.float32), name) for name, values in weights.items()
    )
    return parsed.SerializeToString()


def gru(shape, to_time_first, result="h", state=""):
    """A GRU of three units. `h` is its last state, and `each` its state after every row."""
    rng = np.random.default_rng(1)
    return model(
        f"(float{shape} x{', float[1, batch, 3] h_in' * bool(state)}) => (float[] {result})",
        f"t = Transpose<perm = {to_time_first}>(x) each, h = GRU<hidden_size = 3>(t, w, r{state}) y = Neg(h)",
        w=rng.normal(size=(1, 9, 2)),
        r=rng.normal(size=(1, 9, 3)),
    )


def first_unit(rows):
    reference = ReferenceEvaluator(gru("[n, 1, 2]", [0, 1, 2]))
    return reference.run(None, {"x": rows[:, None].astype(np.float32)})[0][0, 0, 0]


def live(content, keys, rows=ROWS):
    rig, results = rig_of(content, keys), []
    for a, b in rows:
        rig.step(a=a, b=b)
        results.append(rig["y"])
    return np.array(results)


@pytest.mark.parametrize("result", ["h", "each"])
@pytest.mark.parametrize(
    ("shape", "to_time_first"),
    [
        ("[p, 5, 2]", [1, 0, 2]),
        ("[p, q, 2]", [1, 0, 2]),
        ("[p, q, 2]", [0, 1, 2]),
        ("[1, 2, q]", [2, 0, 1]),
        ("[1, 2, 5]", [2, 0, 1]),
    ],
)
def test_a_window_lies_along_the_models_sequence_axis(shape, to_time_first, result):
    content = gru(shape, to_time_first, result)
    results = live(content, PAIR + "window = 5")
    assert np.isnan(results[:4]).all()
    assert results[[4, 29]] == pytest.approx([first_unit(ROWS[:5]), first_unit(ROWS[-5:])], abs=1e-5)
    offline = next(iter(predict(parse_onnx(content), TABLE, window=5).columns.values()))
    assert np.array_equal(offline.values, results, equal_nan=True)


@pytest.mark.parametrize(
    ("shape", "order", "keys", "message"),
    [
        ("[p, q, 2]", [1, 0, 2], "", "give `window`"),
        ("[p, 1, 2]", [0, 1, 2], "", "give `window`"),
        ("[1, 2, 2]", [1, 0, 2], "window = 2", "give `sequence_axis`"),
        ("[p, 5, 2]", [1, 0, 2], "window = 4", "does not fit"),
        ("[p, 5, 2]", [1, 0, 2], "", "Earlier rows need `window`"),
        ("[p, q, 2]", [1, 0, 2], 'state = { h0 = "h" }', "must name one of its inputs"),
    ],
)
def test_what_cannot_be_known_is_asked_for(shape, order, keys, message):
    with pytest.raises(ConfigError, match=message):
        rig_of(gru(shape, order), PAIR + keys)


def test_a_model_with_memory_is_not_run_at_a_guessed_period():
    windowed = gru("[p, q, 2]", [1, 0, 2])
    recurrent = gru("[p, q, 2]", [1, 0, 2], "y, float[] h", ', "", "", h_in')
    for content, keys in [(windowed, "window = 5"), (recurrent, 'state = { h_in = "h" }')]:
        with pytest.raises(ConfigError, match=r"period: is required.*training rows"):
            rig_of(content, UNTIMED_PAIR + keys)
    assert live(windowed, UNTIMED_PAIR + "window = 1")[-1] == pytest.approx(first_unit(ROWS[-1:]), abs=1e-5)


def test_a_frameworks_own_file_is_told_to_be_exported(tmp_path):
    with zipfile.ZipFile(tmp_path / "net.pt", "w") as archive:  # As torch.save lays it out.
        archive.writestr("net/data.pkl", "")
    with pytest.raises(ConfigError, match=r"PyTorch or Keras.*export it to ONNX"):
        rig_of((tmp_path / "net.pt").read_bytes(), PAIR)


def test_a_long_list_of_inputs_is_cut_short_and_says_so():
    wide = model("(float[n, 80] x) => (float[] y)", "y = MatMul(x, w)", w=np.ones((80, 1)))
    with pytest.raises(ConfigError, match=r"x_39 and 40 more\. Earlier"):
        rig_of(wide, PAIR)
    with pytest.raises(InputError, match="x_39 and 40 more"):
        predict(parse_onnx(wide), TABLE, inputs=["a", "b"])


def test_a_told_axis_and_a_flat_window():
    told = live(gru("[1, 2, 2]", [2, 0, 1]), PAIR + "window = 2\nsequence_axis = 2")
    assert told[-1] == pytest.approx(first_unit(ROWS[-2:]), abs=1e-5)
    flat = model("(float[n, 6] x) => (float[] y)", "y = MatMul(x, w)", w=np.arange(6.0)[:, None])
    assert live(flat, PAIR + "window = 3")[-1] == pytest.approx(ROWS[-3:].ravel() @ np.arange(6), abs=1e-5)


def test_state_is_fed_back_saved_and_begun_anew_after_a_gap():
    content = gru("[p, q, 2]", [1, 0, 2], "y, float[] h", ', "", "", h_in')
    keys, rows = PAIR + 'state = { h_in = "h" }', ROWS.copy()
    rows[[3, *range(10, 15)], 0] = np.nan
    results = live(content, keys, rows)
    expected = [first_unit(ROWS[[0, 1, 2, 2, 4]]), first_unit(ROWS[15:])]
    assert -results[[4, 29]] == pytest.approx(expected, abs=1e-5)
    table = Table.from_arrays({"a": rows[:, 0], "b": rows[:, 1]}, times_s=np.arange(30.0))
    offline = predict(parse_onnx(content), table, state={"h_in": "h"})
    assert list(offline.columns) == ["y_0", "y_1", "y_2"]
    assert np.array_equal(offline["y_0"].values, results, equal_nan=True)
    first, second = rig_of(content, keys), rig_of(content, keys)
    first.step(2, a=0.1, b=0.2)
    second.controller.restore(first.controller.snapshot())
    second.frame.time_s = first.frame.time_s
    for rig in (first, second):
        rig.step(a=0.3, b=0.1)
    assert first["y"] == second["y"]


def test_named_inputs_go_by_name():
    content = model("(float[n, 1] b, float[n, 1] a) => (float[] y)", "y = Sub(b, a)")
    stored, expected = parse_onnx(content), pytest.approx(ROWS[:, 1] - ROWS[:, 0], abs=1e-6)
    wider = Table.from_arrays({"c": ROWS[:, 0], "a": ROWS[:, 0], "b": ROWS[:, 1]})
    assert [predict(stored, table)["y"].values for table in (TABLE, wider)] == [expected] * 2
    assert live(content, "") == expected
    with pytest.raises(InputError, match="in the place of"):
        predict(stored, TABLE, inputs=["a", "b"])
    with pytest.raises(InputError, match="no column 'b'"):
        predict(stored, Table.from_arrays({"a": ROWS[:, 0], "c": ROWS[:, 1]}))


def test_a_signals_states_and_a_columns_labels_feed_a_text_input():
    content = model(
        "(string[n, 1] kind, float[n, 1] a) => (float[] y)",
        'k = ai.onnx.ml.OneHotEncoder<cats_strings = ["b", "a"], zeros = 0>(kind) '
        "m = MatMul(k, w) y = Add(m, a)",
        w=[[10], [20]],
    )
    table = Table.from_arrays({"kind": ["a", "b", "oak"], "a": [1.0, 2.0, 3.0]})
    assert np.array_equal(predict(parse_onnx(content), table)["y"].values, [21, 12, np.nan], equal_nan=True)
    selector = '\n[blocks.pick]\nkind = "selector"\nselect = "max"\ninputs = ["a", "b"]'
    rig = rig_of(content, 'inputs = { kind = "pick.selected", a = "c" }' + selector)
    rig.step(a=5, b=1, c=1)
    assert rig["y"] == 21
    rig.step(a=0)
    assert rig["y"] == 11
    with pytest.raises(ConfigError, match="no state of 'b'"):
        rig_of(content, 'inputs = { kind = "b", a = "c" }')


def test_outputs_that_no_node_computes():
    graph = onnx.load_from_string(model("(float[1] x) => (float[1] z)", "z = Neg(x)", k=[7]))
    graph.graph.output.extend(helper.make_tensor_value_info(name, TensorProto.FLOAT, [1]) for name in "xk")
    rig = rig_of(graph.SerializeToString(), 'inputs = ["a"]')
    rig.step(a=3)
    assert [rig[f"y.{name}"] for name in "zxk"] == [-3, 3, 7]


def test_weights_come_from_beside_the_model_and_are_kept_with_the_config(tmp_path, monkeypatch):
    (folder := tmp_path / "models").mkdir()
    graph = onnx.load_from_string(model("(float[n, 2] x) => (float[] y)", "y = MatMul(x, w)", w=[[2], [3]]))
    onnx.save(graph, folder / "m.onnx", save_as_external_data=True, location="m.onnx.data", size_threshold=0)
    text = CONFIG.format(cycle="1s").replace("m.onnx", "models/m.onnx") + PAIR
    (tmp_path / "soft.toml").write_text(text)
    rig = Rig(text, prepare(tmp_path / "soft.toml").config.source.files)
    rig.step(a=1, b=10)
    assert rig["y"] == 32
    assert predict(folder / "m.onnx", TABLE)["y"].values == pytest.approx(ROWS @ [2, 3], abs=1e-5)

    (folder / "m.onnx.data").write_bytes(b"abc")
    with pytest.raises(InputError, match="do not fit"):
        read_model(folder / "m.onnx")
    monkeypatch.chdir(tmp_path)
    (folder / "m.onnx.data").rename("m.onnx.data")
    with pytest.raises(ConfigError, match="must lie beside it"):
        prepare(tmp_path / "soft.toml")
    (folder / "m.onnx").write_bytes((folder / "m.onnx").read_bytes().replace(b"m.onnx.data", b"../abc.data"))
    assert "only a file beside" in CliRunner().invoke(main, ["inspect", str(folder / "m.onnx")]).output
