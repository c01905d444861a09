"""The filter as users meet it: `train filter` on earlier rows, `predict` on later ones with faults added."""

import numpy as np
import pandas as pd
import pytest

from tests.helpers import edgectl

HIDDEN_SAMPLES = 4  # The default, where the data has no sample period.


class Record:
    def __init__(self, rows, folder):
        cut = int(0.7 * len(rows))
        self.folder, self.later = folder, rows[cut:]
        self.scale = (rows[:cut] - pd.DataFrame(rows[:cut]).rolling(31, center=True).mean()).std().to_numpy()
        self.run("train", "filter", self.saved(rows[:cut]), "-o", folder / "filter.npz")

    def run(self, *arguments):
        result = edgectl(*arguments)
        assert result.exit_code == 0, result.output

    def saved(self, rows):
        pd.DataFrame(rows).add_prefix("x").to_csv(self.folder / "data.csv", index=False)
        return self.folder / "data.csv"

    def cleaned(self, rows):
        self.run("predict", self.folder / "filter.npz", self.saved(rows), "-o", self.folder / "clean.csv")
        return pd.read_csv(self.folder / "clean.csv").filter(regex=r"^x\d").to_numpy()

    def sizes(self, rng):
        return rng.uniform(6, 15, self.later.shape) * rng.choice([-1, 1], self.later.shape) * self.scale


SETS = {
    "debutanizer.csv": lambda path: pd.read_csv(path).to_numpy(),
    "d00_te.dat": lambda path: np.loadtxt(path)[:, :22],
    "industrial_dryer.csv": lambda path: pd.read_csv(path)[["dry_bulb", "wet_bulb", "moisture"]].to_numpy(),
    "hair_dryer.csv": lambda path: pd.read_csv(path).to_numpy(),
}


@pytest.fixture(scope="module", params=SETS)
def record(request, reference_data, tmp_path_factory):
    return Record(SETS[request.param](reference_data / request.param), tmp_path_factory.mktemp("filter"))


def test_spikes_lose_most_of_their_error(record):
    rng = np.random.default_rng(0)
    added = record.sizes(rng) * (rng.random(record.later.shape) < 0.05)
    added[:16] = 0  # Readings pass through until the window has filled.
    left = record.cleaned(record.later + added) - record.later
    assert np.linalg.norm(left / record.scale) <= 0.30 * np.linalg.norm(added / record.scale)


def test_few_good_readings_are_replaced(record):
    assert np.mean(~(np.abs(record.cleaned(record.later) - record.later) < 2 * record.scale)) <= 0.01


def test_no_real_step_is_hidden_for_longer_than_its_setting(record):
    sizes, rows = record.sizes(np.random.default_rng(1)), record.later.copy()
    steps = [(row, row // 25 % rows.shape[1]) for row in range(25, len(rows) - 10, 25)]
    for row, channel in steps:
        rows[row:, channel] += sizes[row, channel]
    unseen = rows - record.cleaned(rows)
    assert all(
        (unseen[row : row + HIDDEN_SAMPLES + 1, channel] / sizes[row, channel]).min() <= 0.2
        for row, channel in steps
    )


def test_a_real_upset_comes_through(reference_data, tmp_path):
    record = Record(np.loadtxt(reference_data / "d00_te.dat")[:, :22], tmp_path)
    upset = np.loadtxt(reference_data / "d01_te.dat")[:, :22]
    departure = (upset - upset[:160].mean(axis=0))[160:360] / record.scale
    error = (record.cleaned(upset) - upset)[160:360] / record.scale
    assert np.linalg.norm(error) < 0.05 * np.linalg.norm(departure)
