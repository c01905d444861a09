import csv
import io
from math import isnan

import pytest

from edgectl.core.frame import Command, Event
from tests.helpers import edgectl
from tests.journal.recording import TANK, Recording, noisy_inputs


@pytest.fixture(scope="module")
def plant(tmp_path_factory):
    plant = Recording(tmp_path_factory.mktemp("export")).run(30)
    plant.step(level=None)
    plant.reload(TANK + noisy_inputs(1))
    plant.step(commands=[Command("set", {"=cmd|' /C calc'!A0": 1.0}, "x;@SUM(1)\n+1 糖 \ud800")])
    plant.frame.events = (Event("system", "\t=1", "-", "-5 is low"),)
    plant.run(1)
    plant.frame.events = ()
    return plant.run(27).close()


def rows_of(plant, *options):
    export = edgectl("export", plant.config_path, "-o", "-", *options)
    assert export.exit_code == 0, export.stderr
    return list(csv.DictReader(io.StringIO(export.stdout)))


def test_every_value_reads_back_exactly_across_a_reload(plant):
    rows = rows_of(plant)
    assert list(rows[0])[:3] == ["time", "cycle", "level"]
    assert (rows[0]["time"], rows[0]["tag0"], rows[30]["level"]) == ("2027-01-15T08:00:01.000Z", "", "")
    assert [int(row["cycle"]) for row in rows] == list(range(1, 61))
    for row, expected in zip(rows, plant.rows, strict=True):
        given = {name: float(text) for name, text in list(row.items())[2:] if text}
        assert given == {name: value for name, value in expected.items() if not isnan(value)}


@pytest.mark.parametrize(
    ("options", "cycles"),
    [
        (["--from", "2027-01-15T08:00:10.000Z", "--to", "2027-01-15 08:00:12"], [10, 11, 12]),
        (["--from", "2027-01-15T16:00:59+08:00"], [59, 60]),
        (["--from", "2027-01-15", "--to", "2027-01-15", "--every", "20s"], [1, 20, 40, 60]),
        (["--to", "2027-01-14"], []),
    ],
)
def test_picking_rows(plant, options, cycles):
    assert [int(row["cycle"]) for row in rows_of(plant, *options)] == cycles


def test_picking_signals(plant):
    assert list(rows_of(plant, "--signals", "valve*,level")[0]) == [
        "time",
        "cycle",
        "valve",
        "valve.proposed",
        "level",
    ]


def test_text_never_becomes_a_formula(plant):
    rows = rows_of(plant, "--events")
    assert "'=cmd|' /C calc'!A0" in [row["name"] for row in rows]
    assert any("糖" in row["message"] for row in rows)
    for cell in (cell for row in rows for cell in row.values()):
        for part in cell.replace("\n", ";").replace("\t", ";").split(";"):
            assert not part.lstrip().startswith(tuple("=+-@"))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--signals", "levle"], "did you mean 'level'"),
        (["--from", "01/02/2027"], "is not a time"),
        (["--from", "2027-02-01", "--to", "2027-01-01"], "is after"),
        (["--every", "10"], "with a unit"),
        (["--state-dir", "/nonexistent"], "there is no journal"),
    ],
)
def test_a_mistake_is_named_and_spares_the_old_file(plant, tmp_path, options, words):
    (tmp_path / "out.csv").write_text("old")
    export = edgectl("export", plant.config_path, "-o", tmp_path / "out.csv", *options)
    assert (export.exit_code, words in export.stderr) == (2, True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_it_will_not_write_over_the_config_or_the_journal(plant):
    for path in (plant.config_path, plant.state_dir / "journal.sqlite"):
        assert edgectl("export", plant.config_path, "-o", path).exit_code == 2
