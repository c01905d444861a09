"""Each release's `plant` folder, from `make.py`: every kind of block mid-run, and a model of every method."""

import shutil
from contextlib import closing
from pathlib import Path
from tomllib import loads

import numpy as np
import pytest

from edgectl.config.kinds import shipped_kinds
from edgectl.console.history import TIERS, History
from edgectl.console.operators import Operators
from edgectl.core.frame import AUTO, MANUAL, SAFE, SHADOW
from edgectl.core.stored import Retired, as_stored
from edgectl.journal.compare import ReplayComparison
from edgectl.journal.reader import Reader
from edgectl.journal.replay import Omissions, Replay
from edgectl.journal.times import TimeSpan
from edgectl.learn.methods import METHODS
from edgectl.runtime.clock import Clock
from edgectl.runtime.prepared import prepare
from edgectl.runtime.recovery import recover
from edgectl.runtime.state.checkpoints import read_checkpoints
from tests.helpers import edgectl
from tests.stored.make import CYCLES, OPERATOR, TRAINED, TREND_EVERY_S, TREND_ROWS, models_in

HERE = Path(__file__).parent
PLANTS = sorted(HERE.glob("*/plant"))
# Its control law may change between releases. It has valves of its own, so that nothing else then differs.
PREDICTIVE = ("mpc", "heat")
# So may the details of the PID's, but not by as much as the loss of its state would make.
PID, PID_TOLERANCE = ("loop", "feed"), 0.5


@pytest.fixture(params=PLANTS, ids=lambda path: path.parent.name)
def plant(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / request.param.parent.name)


def misfits(events):
    return [event.message for event in events if event.state == "incomplete"]


def replayed(plant):
    """The stretches before and after the reload, and for each what departs from the record."""
    reader = Reader(plant / "state")
    replay = Replay(reader, plant / "plant.toml", TimeSpan())
    stretches = []
    for stretch in replay:
        (comparison := ReplayComparison(reader, with_events=False)).add(stretch)
        stretches.append((stretch, comparison.departures))
    assert (sum(len(one.recorded) for one, _ in stretches), replay.omissions) == (CYCLES, Omissions())
    return stretches


def test_the_next_release_will_store_every_kind_of_block_and_every_method():
    kinds = {block["kind"] for block in loads((HERE / "plant.toml").read_text())["blocks"].values()}
    assert kinds == set(shipped_kinds())
    assert {words.split()[0] for words in TRAINED.values()} == set(METHODS)


def test_every_stored_field_comes_back_unless_it_is_declared_retired(plant):
    controller = prepare(plant / "plant.toml").controller
    parts = {
        "blocks": controller.blocks,
        "outputs": controller.outputs,
        "detectors": controller.snapshots.detectors,
        "alarms": controller.alarms.noted,
    }
    whole, recent = (one["snapshot"] for one in read_checkpoints(plant / "state")[0])
    for then in (whole, recent):
        controller.snapshot()  # Every declared attribute exists before a restore could make it.
        controller.restore(then)
        now = controller.snapshot()
        assert misfits(controller.snapshots.events) == []
        np.testing.assert_equal(
            {key: now["controller"][key] for key in then["controller"]}, then["controller"]
        )
        np.testing.assert_equal({key: now["settings"][key] for key in then["settings"]}, then["settings"])
        for section, by_name in parts.items():
            for name, fields in then[section].items():
                declared = as_stored(by_name[name].state).declared
                declared = {**declared, **as_stored(getattr(by_name[name], "learned", ())).declared}
                for key in fields.keys() - {"fed_by"}:
                    if not isinstance(declared.get(key), Retired):
                        np.testing.assert_equal(now[section][name][key], fields[key], f"{name}: {key}")


def test_it_goes_on_from_mid_run_as_the_release_did(plant):
    (before, _), (after, departures) = replayed(plant)
    assert misfits(event for _, event in after.events) == []
    recorded, computed = after.recorded, after.computed
    np.testing.assert_array_equal(computed.modes, recorded.modes)
    for name, departure in departures.items():
        if not name.startswith(PREDICTIVE):
            assert departure.compared == departure.cycles, f"{name} has lost its value or quality"
            assert departure.largest <= (PID_TOLERANCE if name.startswith(PID) else 1e-4), name
    heaters = np.char.startswith(recorded.setup.outputs, "heat")
    assert abs(computed.demands[heaters, 0] - before.recorded.demands[heaters, -1]).max() <= 3  # max_move.


def test_a_restart_takes_over_the_batch_the_modes_and_the_alarms(plant):
    prepared = prepare(plant / "plant.toml")
    controller = prepared.controller
    recovery = recover(prepared, plant / "state", Clock())
    assert (recovery.faults, misfits(controller.snapshots.events)) == ([], [])
    modes = [output["mode"] for output in recovery.state.outputs.values()]
    assert modes == [AUTO, AUTO, SAFE, MANUAL, AUTO, SHADOW] + [AUTO] * ("heat_twin" in controller.outputs)
    alarms = {alarm["name"]: alarm["state"] for alarm in controller.alarms.summary()}
    assert alarms.items() >= {"wanted_high": "active", "draw_high": "shelved"}.items()
    last = np.genfromtxt(plant / "export.csv", delimiter=",", names=True, deletechars="")[-1]
    for name in ("loop.setpoint", "batch.phase", "drawn", "soft.bias", "tested.smoothed", "advised"):
        assert controller.table.values[controller.table.indices[name]] == last[name]


def test_its_journal_exports_the_same(plant):
    where = (plant / "plant.toml", "--state-dir", plant / "state")
    assert edgectl("export", *where, "--held", "-o", plant / "now.csv").exit_code == 0
    assert (plant / "now.csv").read_text() == (plant / "export.csv").read_text()


@pytest.mark.parametrize("plant", [HERE / "0.1.0" / "plant"], indirect=True)
def test_elm_mpc_replays_to_other_writes_than_0_1_0_made_and_replay_says_so(plant):
    assert all(departures["heat (written)"].largest > 0.01 for _, departures in replayed(plant))
    result = edgectl("replay", plant / "plant.toml", "--state-dir", plant / "state")
    assert (result.exit_code, "recorded with edgectl 0.1.0" in result.stderr) == (1, True)


@pytest.mark.parametrize(
    ("plant", "model"),
    [(plant, model.name) for plant in PLANTS for model in models_in(plant)],
    indirect=["plant"],
    ids=lambda one: one.parent.name if isinstance(one, Path) else one,
)
def test_its_models_predict_the_same(plant, model):
    assert edgectl("predict", plant / model, plant / "rows.csv", "-o", plant / "now.csv").exit_code == 0
    now, then = (
        np.genfromtxt(path, delimiter=",", skip_header=1)
        for path in (plant / "now.csv", (plant / model).with_suffix(".csv"))
    )
    assert np.isfinite(then[:, -1]).sum() > 20
    np.testing.assert_allclose(now, then, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize(
    "plant", [plant for plant in PLANTS if plant.parent.name not in ("0.1.0", "0.2.0")], indirect=True
)
def test_the_console_keeps_its_logins_trends_and_events(plant):
    assert Operators(plant / "operators").verified(*OPERATOR)
    end_s = TREND_ROWS * TREND_EVERY_S
    with closing(History(plant / "console.sqlite", 10**8)) as history:
        for tier in TIERS:
            trend = history.trend("stored-plant", ("level", "spare"), 0, end_s, tier.step_s)
            assert trend.steps_s.max() == tier.step_s
            np.testing.assert_array_equal(trend.lows[0], trend.times_s / TREND_EVERY_S)
            assert (trend.lows[0].min(), trend.highs[0].max()) == (0, TREND_ROWS - 1)
            assert np.isnan(trend.highs[1]).all()
        (event,) = history.events("stored-plant", end_s, "alarm", 10)
        assert (event["at_s"], event["message"], event["priority"]) == (60, "draw is above 5", "high")
        assert history.sent("stored-command")
