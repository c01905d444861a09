"""The blocks that keep books: totals, statistics, samples and advice."""

from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from pytest import approx

from tests.blocks.loops import block, rig, successor, trace


def feed(one, values):
    for value in values:
        one.step(a=value)


def test_statistics_agree_with_numpy_far_from_zero():
    values = 1e6 + np.random.default_rng(0).normal(0, 0.01, 200)
    one = rig(block("x", "statistics", input="a", lower_spec=1e6 - 0.05, upper_spec=1e6 + 0.04))
    feed(one, values.tolist())
    mean, sd = values.mean(), values.std(ddof=1)
    expected = [200, mean, sd, values.min(), values.max(), (1e6 + 0.04 - mean) / (3 * sd)]
    assert [one[f"x.{name}"] for name in ("count", "mean", "sd", "min", "max", "cpk")] == approx(expected)


def test_statistics_close_with_each_batch_and_skip_what_when_excludes():
    one = rig(block("x", "statistics", input="a", when="c > 0", each="batch", batch="b"))
    one.step(3, a=2, b=1, c=1)
    one.step(3, a=99, c=0)
    assert one.quality("x.last_mean") == "stale"
    one.step(a=5, b=2, c=1)
    assert (one["x.last_mean"], one["x.last_count"], one["x.mean"]) == (2, 3, 5)


def test_a_window_forgets_what_is_older():
    one = rig(block("x", "statistics", input="a", window="10s"))
    feed(one, range(100))
    assert (one["x.count"], one["x.min"], one["x.mean"]) == approx((10, 90, 94.5))


def test_statistics_of_mostly_missing_data_are_bad():
    one = rig(block("x", "statistics", input="a"))
    feed(one, [1, 2, None])
    assert (one["x.mean"], one.quality("x.mean")) == (1.5, "substituted")
    feed(one, [None, None])
    assert one.quality("x.mean") == "bad"


def test_a_totaliser_integrates_and_closes_each_period():
    one = rig(block("x", "totaliser", input="a", per="1h", each="10s", cutoff=5))
    one.step(10, a=3600)
    one.step(3, a=4)
    assert (one["x"], one["x.last"]) == approx((0, 10))
    one.step(2, a=7200)
    one.set("x.command", "reset")
    assert (one["x"], one["x.last"]) == approx((2, 4))


def test_a_totaliser_bridges_a_short_gap_and_owns_up_to_a_long_one():
    one = rig(block("x", "totaliser", input="a", per="1s", max_gap="2s"))
    feed(one, [1, None, None, 1])
    assert (one["x"], one.quality("x")) == (4, "good")
    feed(one, [None] * 5)
    assert one.quality("x") == "bad"
    feed(one, [1])
    assert (one["x"], one.quality("x"), one["x.missing"]) == (7, "substituted", 3)


def test_a_total_survives_a_restart_marked_as_incomplete():
    old = rig(block("x", "totaliser", input="a", per="1s"))
    old.step(5, a=2)
    new = successor(old, down_s=600)
    assert (trace(new, "x", 1), new.quality("x")) == ([12], "substituted")


@pytest.mark.parametrize("starts", ["06:00", "02:30"])
def test_days_follow_the_local_clock_through_daylight_saving(starts):
    keys = {"each": "day", "day_starts": starts, "timezone": "Europe/Berlin"}
    one = rig(block("x", "totaliser", input="1", per="1h", **keys), cycle="30min")
    lengths = {}
    for _ in range(48 * 300):  # From January to November.
        one.step()
        if one["x"] == 0.5:
            lengths[datetime.fromtimestamp(one.frame.wall_s, ZoneInfo("Europe/Berlin"))] = one["x.last"]
    assert [hours for hours in list(lengths.values())[2:] if hours != 24] == [23, 25]
    assert len({moment.date() for moment in list(lengths)[1:]}) == len(lengths) - 1


SAMPLE = block("x", "sample", expires="10s", limits=[0, 100])


def test_a_sample_is_stale_until_entered_and_again_once_it_is_old():
    one = rig(SAMPLE)
    one.step()
    assert one.quality("x") == "stale"
    assert one.set("x", 22, age_s=7) is None
    assert trace(one, "x", 3) == [22] * 3
    one.step()
    assert (one.quality("x"), one["x.age"], one["x.count"]) == ("stale", 11, 1)


@pytest.mark.parametrize(("value", "age_s"), [(220, 0), ("high", 0), (22, 11), (22, -1)])
def test_an_unlikely_sample_is_refused(value, age_s):
    one = rig(SAMPLE)
    assert one.set("x", value, age_s)
    assert one["x.count"] == 0


def test_a_smoothed_sample_weighs_each_entry_once_and_forgets_a_corrected_one():
    one = rig(block("x", "sample", expires="100s", smoothing=0.25))
    one.set("x", 20)
    assert trace(one, "x.smoothed", 50)[-1] == 20
    one.set("x", 42)
    one.set("x", 24)
    assert one["x.smoothed"] == 21
    one.step(101)
    assert one.quality("x.smoothed") == "stale"


ADVICE = block("x", "advice", input="a", limits=[0, 100], expires="10s")


@pytest.mark.parametrize("blocks", [SAMPLE, ADVICE])
@pytest.mark.parametrize(("down_s", "quality"), [(3, "good"), (60, "stale")])
def test_an_entry_ages_while_the_controller_is_down(blocks, down_s, quality):
    old = rig(blocks)
    old.set("x", 22)
    new = successor(old, down_s=down_s)
    new.step()
    assert new.quality("x") == quality


def test_advice_takes_effect_only_when_accepted_and_as_it_was_then():
    one = rig(ADVICE)
    one.step(3, a=40)
    assert one.quality("x") == "stale"
    one.set("x.command", "accept")
    assert trace(one, "x", 2, a=60) == [40, 40]
    one.set("x", 55)
    decisions = [(event.state, event.message) for event in one.events if event.kind == "advice"]
    assert decisions == [("accepted", "40 as advised"), ("overruled", "55 instead of 60")]


@pytest.mark.parametrize(("advised", "complaint"), [(None, "no advice"), (101, "outside its limits")])
def test_missing_or_wild_advice_cannot_be_accepted(advised, complaint):
    one = rig(ADVICE)
    one.step(a=advised)
    assert complaint in one.set("x.command", "accept")


def test_a_total_whose_meter_was_dead_from_the_start_is_not_good():
    one = rig(block("x", "totaliser", input="a", per="1s"))
    one.step(60, a=None)
    one.step(a=1)
    assert (one.quality("x"), one["x.missing"] > 45) == ("substituted", True)


@pytest.mark.parametrize(("down_s", "count"), [(20, 10), (3600, 1)])
def test_a_window_moves_on_while_the_controller_is_down(down_s, count):
    old = rig(block("x", "statistics", input="a", window="30s"))
    old.step(50, a=1)
    new = successor(old, down_s=down_s)
    new.step(a=2)
    assert new["x.count"] == count
