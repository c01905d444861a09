"""The recipe still runs against the shipped config, and the shipped models are what it gives."""

from pathlib import Path

import numpy as np
import pytest

from edgectl.blocks.elm_mpc.reading import dynamics_model
from edgectl.models.store import read_model
from hil.plants.sugar_pan.scoring import VALVES
from models_onnx.history import exported
from models_onnx.sugar_pan import recipe, strikes

SHIPPED = Path(recipe.__file__).parent


@pytest.mark.slow
def test_a_few_test_strikes_give_the_shipped_gains(tmp_path):
    names = (*recipe.OUTPUTS, *VALVES, *recipe.DISTURBANCES)
    history = exported(strikes.with_test_signals(SHIPPED, names, count=9, first=500))
    recipe.build_dynamics(history, (0,), tmp_path / "linear.npz")
    fresh, shipped = (
        dynamics_model(read_model(folder / "linear.npz")).reference_responses(8)[
            :, recipe.OUTPUTS.index("brix_error"), -1
        ]
        for folder in (tmp_path, SHIPPED)
    )
    # Steam, feed and water, on the Brix.
    assert np.allclose(fresh[:3], shipped[:3], rtol=0.35, atol=0)


@pytest.mark.slow
def test_the_filter_is_rebuilt_with_no_model_in_the_loop(tmp_path):
    recipe.build_filter(tmp_path)
    card = read_model(tmp_path / "filter.npz").card
    assert card.input_names == read_model(SHIPPED / "filter.npz").card.input_names
    assert card.details["false_rejection"] < 0.01
