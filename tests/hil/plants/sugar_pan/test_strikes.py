"""Whole strikes in virtual time, through the shipped config and models."""

import json

import numpy as np
import pytest
from click.testing import CliRunner

from edgectl.blocks.elm_mpc.block import CONTROLLING
from edgectl.cli.main import main
from hil.plants.sugar_pan import SugarPan, scoring
from hil.plants.sugar_pan.campaign import PanCampaign
from hil.plants.sugar_pan.scoring import VALVES
from hil.plants.sugar_pan.strategies import CONVENTIONAL
from hil.sim.faults import Upset
from hil.sim.injector import Injector
from hil.virtual import VirtualBench

DAY_S = 86400


def growing_for(minutes, seed=1, **options):
    bench = VirtualBench(SugarPan(seed, **options))
    panel = bench.panel
    bench.run(
        DAY_S,
        each_cycle=lambda _: panel["strike.grow"] == 1 and panel["strike.time_in_phase"] >= 60 * minutes,
    )
    assert panel.state("boiler") == "in control"
    return bench


@pytest.mark.parametrize("overrides", [CONVENTIONAL, {}], ids=["conventional", "learned"])
def test_strikes_in_a_row_are_dropped_in_specification(overrides):
    bench = VirtualBench(SugarPan(1, strikes=3), overrides=overrides)
    run = bench.run(DAY_S)
    assert len(bench.plant.strikes) == 3
    for strike in bench.plant.strikes:
        assert 92.0 < strike.brix < 93.0
        assert 45.5 < strike.volume_m3 < 47.5
        assert 750 < strike.crystal_size_um < 950
        assert strike.false_grain_percent < 1.0
        assert strike.minutes < 225
    assert bench.plant.truth["volume"] < 0.5
    assert not [
        event for _, event in run.events if event.name in ("trip", "boiler.fallback", "strike.stopped")
    ]


@pytest.mark.parametrize("overrides", [CONVENTIONAL, {}], ids=["conventional", "learned"])
def test_a_quiet_strike_has_no_false_grain(overrides):
    bench = VirtualBench(SugarPan(2, upsets=0), overrides=overrides)
    bench.run(DAY_S)
    assert bench.plant.strikes[0].false_grain_percent < 0.001


def test_the_filter_and_soft_sensors_are_near_the_truth():
    names = ("brix", "clean.brix", "supersaturation", "headroom", "crystal.content")
    truths = ("plant.brix", "plant.supersaturation", "plant.headroom", "plant.crystal_content")
    run = VirtualBench(SugarPan(3)).run(DAY_S, [*names, *truths, "strike.grow"])

    def errors(name, truth):
        return np.abs(run[name] - run[f"plant.{truth}"])[run["strike.grow"] == 1]

    assert errors("brix", "brix").max() > 1.5
    assert errors("clean.brix", "brix").max() < 0.6
    assert errors("supersaturation", "supersaturation").mean() < 0.02
    assert errors("headroom", "headroom").mean() < 0.025
    assert errors("crystal.content", "crystal_content").mean() < 1.0


def test_without_the_refractometer_the_loops_take_over_with_no_bump_and_hand_back():
    bench = growing_for(20, upsets=0)
    injector = Injector(bench)
    injector.begin(Upset.model_validate({"fault": "dropout", "sensor": "liquor_brix"}))
    run = bench.run(600, [*VALVES, "plant.headroom"])
    assert "control has steam and feed and water" in bench.controller.alarms.alarms["boiler.fallback"].reason
    assert bench.panel["boiler.steam"] == bench.panel["steam_loop"]
    assert "boiler.fallback" in bench.panel.alarms
    assert {bench.panel.mode_of(valve) for valve in VALVES} == {"auto"}
    assert max(np.abs(np.diff(run[valve])).max() for valve in VALVES) < 10
    assert run["plant.headroom"].min() > 0
    injector.clear()
    bench.run(1800)
    assert bench.panel.state("boiler") == "in control" and "boiler.fallback" not in bench.panel.alarms


def test_without_a_brix_the_pan_stops_boiling_before_it_breeds_false_grain():
    bench = growing_for(20, upsets=0)
    Injector(bench).begin(Upset.model_validate({"fault": "dropout", "sensor": "brix"}))
    bench.run(1800)
    assert bench.plant.valve["feed_valve"] == 0
    assert bench.plant.truth["steam_flow"] < 0.2
    assert bench.plant.truth["false_grain"] < 0.1


def test_hot_water_is_used_when_the_feed_cannot_hold_the_brix_and_not_otherwise():
    bench = growing_for(15, upsets=0)
    assert bench.run(300, ["water_valve"])["water_valve"].max() == 0
    bench.panel.mode("feed_valve", "manual")
    bench.run(10)
    bench.panel.set("feed_valve", 45.0)
    run = bench.run(900, ["water_valve", "plant.headroom"])
    assert run["water_valve"].max() > 10
    assert run["plant.headroom"].min() > -0.02


@pytest.mark.slow
def test_both_automatic_strategies_beat_manual_boiling_in_the_campaign():
    words = ["hil", "campaign", "sugar_pan", "--runs", "3", "--seed", "1", "--workers", "1", "--json"]
    means = json.loads(CliRunner().invoke(main, words).stdout)["strategies"]
    assert list(means) == ["manual", "conventional", "learned"]
    manual, conventional, learned = means.values()
    promised = ("brix_iae", "volume_iae", "valve_travel", "minutes", "colour", "steam_t", "crystal_size_um")
    assert all(each[metric] > 0 for each in means.values() for metric in promised)
    assert learned["learned_share"] > 0.95
    assert learned["cost"] < conventional["cost"] < manual["cost"]
    assert all(learned[metric] < 0.9 * conventional[metric] for metric in ("brix_iae", "valve_travel"))
    assert learned["minutes"] < 0.9 * manual["minutes"]
    assert max(learned["brix_iae"], conventional["brix_iae"]) < 4.5 < manual["brix_iae"]


def test_every_strategy_meets_the_same_upsets():
    first, second = (
        VirtualBench(SugarPan(5), overrides=overrides).run(3600, ["plant.supply_pressure"])
        for overrides in (CONVENTIONAL, {})
    )
    assert np.ptp(first["plant.supply_pressure"]) > 10
    assert np.array_equal(first["plant.supply_pressure"], second["plant.supply_pressure"])


def test_every_knob_starts_inside_its_range():
    campaign = PanCampaign()
    for strategy in campaign.described():
        for key, knob in campaign.knobs(strategy).items():
            assert knob.low <= knob.start <= knob.high, key


@pytest.mark.parametrize(("case", "most_iae"), [("fouled_new_valve", 5), ("sensor_faults", 25)])
@pytest.mark.slow
def test_the_learned_controller_copes_with(case, most_iae):
    metrics = PanCampaign(case).run("learned", 1, {}).metrics
    assert metrics["in_specification"]
    assert metrics["false_grain"] < 1
    assert metrics["brix_iae"] < most_iae


def test_a_stuck_valve_stops_the_learning():
    bench = growing_for(15, upsets=0)
    assert bench.panel.state("boiler.learning") == "learning"
    stuck = {"fault": "stuck", "valve": "feed_valve", "position": bench.plant.valve["feed_valve"] - 6}
    Injector(bench).begin(Upset.model_validate(stuck))
    bench.run(60)
    run = bench.run(240, ["boiler", "boiler.learning"])
    assert (run["boiler"] == CONTROLLING).all() and not run["boiler.learning"].any()


def test_a_strike_that_is_never_dropped_counts_in_every_mean(monkeypatch):
    monkeypatch.setattr(scoring, "LONGEST_S", 3600)
    metrics = PanCampaign().run("conventional", 1, {}).metrics
    assert all(np.isfinite(metrics[name]) for name in scoring.METRICS)
    assert metrics["brix_iae"] > 0 and not metrics["in_specification"]
    assert metrics["cost"] > scoring.UNFINISHED_COST
