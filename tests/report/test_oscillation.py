import numpy as np
import pytest

from edgectl.report.oscillation import OscillationFinder

TIME_S = np.arange(100_000.0)
NOISE = np.random.default_rng(1).normal(size=len(TIME_S))


def found_in(errors):
    finder = OscillationFinder()
    for part in np.array_split(errors, 7):
        finder.add(part, 1.0)
    return finder.strongest()


@pytest.mark.parametrize("period_s", [2.7, 5, 17, 63, 70, 300, 3333])
def test_a_swing_is_measured_through_noise_and_drift(period_s):
    swing = found_in(2 * np.sin(2 * np.pi * TIME_S / period_s) + 0.5 * NOISE + TIME_S / 5000)
    assert swing.share > 0.8
    assert swing.period_s == pytest.approx(period_s, rel=0.06)
    assert swing.amplitude == pytest.approx(2, rel=0.15)


def test_a_slow_swing_is_found_below_the_noise():
    assert found_in(0.5 * np.sin(TIME_S / 200) + NOISE).period_s == pytest.approx(400 * np.pi, rel=0.05)


def test_the_share_is_of_the_time_that_could_be_judged():
    errors = np.where(TIME_S < 20_000, np.sign(np.sin(TIME_S / 5)), 0.1 * NOISE)
    errors[50_000:] = np.nan
    assert found_in(errors).share == pytest.approx(0.4, abs=0.01)


@pytest.mark.parametrize(
    "errors",
    [
        NOISE,
        np.cumsum(NOISE),
        np.convolve(NOISE, 0.95 ** np.arange(200), "same"),
        np.full(len(TIME_S), 0.1),
        np.exp(-(TIME_S % 9000) / 40) * np.sin(TIME_S / 10),
    ],
    ids=["noise", "random walk", "slow noise", "offset", "damped steps"],
)
def test_what_is_no_sustained_swing(errors):
    assert found_in(errors).share < 0.02


def test_too_little_data_gives_no_verdict():
    assert np.isnan(found_in(np.sin(TIME_S[:200])).share)
