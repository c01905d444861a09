"""A scripted plant, whose figures can be worked out by hand."""

import json
import re
from math import pi, sin

import numpy as np
import pytest
from onnx import TensorProto, helper

from edgectl.journal import chunk_writer
from edgectl.journal.reader import Reader
from edgectl.learn import Table, train
from edgectl.learn.methods.filter import Filter
from edgectl.report import interruptions, section
from edgectl.report.evidence import compare_pairs
from tests.helpers import edgectl, eventually
from tests.journal.recording import TANK, Recording

LABEL = "糖 <script>alert(1)</script>"
INPUT = '[inputs.{}]\ndevice = "rio"\nregister = "input:{}"\ntype = "float32"\n'
OUTPUT = """[outputs.{}]
device = "rio"
register = "holding:{}"
type = "float32"
limits = [0, 100]
safe = 0
{}
"""
PLANT = (
    TANK.replace('cycle = "1s"', f'cycle = "1s"\nlabel = "{LABEL}"').replace("high = 33", "high = 31.9")
    + "".join(INPUT.format(name, 2 + 2 * place) for place, name in enumerate(["flow", "saw", "moisture"]))
    + OUTPUT.format("sawn", 2, 'source = "saw"\nstart = "auto"')
    + OUTPUT.format("advised", 4, 'source = "saw"')
    + OUTPUT.format("tracked", 6, 'source = "idle_loop"')
    + OUTPUT.format("parked", 10, 'source = "parked_loop"')
    + OUTPUT.format("guarded", 8, 'source = "lowest"\nstart = "auto"')
    + """
[blocks.idle_loop]
kind = "pid"
pv = "level"
setpoint = 29.0
gain = 1.0
integral_time = "20s"
action = "reverse"

[blocks.parked_loop]
kind = "pid"
pv = "level"
setpoint = 29.0
gain = 1.0
action = "reverse"
track_when = "true"

[blocks.guard]
kind = "pid"
pv = "level"
setpoint = 45.0
gain = 1.0
integral_time = "20s"
action = "reverse"

[blocks.lowest]
kind = "selector"
select = "min"
inputs = ["guard", 5]

[blocks.batch]
kind = "sequence"
auto_start = true
repeat = true
phases = [{ name = "fill", min_time = "100s" }, { name = "dry", min_time = "299s" }]

[blocks.used]
kind = "totaliser"
input = "2"
per = "1s"
each = "250s"

[blocks.quality]
kind = "statistics"
input = "moisture"
when = "batch.dry"
lower_spec = 11
upper_spec = 13

[blocks.soft]
kind = "onnx"
model = "same.onnx"
inputs = ["level"]
lab = { max_error = 5, fraction = 1e-9 }

[blocks.clean]
kind = "elm_filter"
model = "filter.npz"
inputs = ["flow"]
"""
)
CYCLES = 2000
NOISE = np.random.default_rng(1).normal(size=(2, CYCLES + 1)).clip(-2.5, 2.5)


def models():
    tensors = ([helper.make_tensor_value_info(name, TensorProto.DOUBLE, [1, 1])] for name in "xy")
    graph = helper.make_graph([helper.make_node("Identity", ["x"], ["y"])], "same", *tensors)
    same = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    flows = Table.from_arrays({"flow": 50 + np.random.default_rng(2).normal(size=1000)}, period_s=1.0)
    return {"same.onnx": same.SerializeToString(), "filter.npz": train(Filter(), flows).content}


@pytest.fixture(scope="module")
def plant(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(chunk_writer, "CHUNK_ROWS", 101)
        plant = Recording(tmp_path_factory.mktemp("report"), PLANT, models())
        plant.registers |= {"advised": 50.0, "tracked": 20.0, "parked": 30.0}
        for cycle in range(1, CYCLES + 1):
            plant.readings = {
                "level": 30 + 2 * sin(2 * pi * cycle / 25),
                "flow": None if cycle == 700 else 50 + NOISE[0, cycle] + 40 * (cycle in (303, 304, 900)),
                "saw": [-20, 40, 100, 40][cycle // 10 % 4],
                "moisture": 12.1 + 0.2 * NOISE[1, cycle] if (cycle - 1) % 400 >= 100 else 30,
            }
            if cycle % 110 == 0:
                plant.set("soft.lab", plant.readings["level"] - 0.25, age_s=0.0)
            elif cycle == 1501:
                plant.mode("valve", "manual")
            elif cycle == 1901:
                plant.mode("valve", "safe")
            else:
                plant.step()
        return plant.close()


def figures_of(plant, *options):
    report = edgectl("report", plant.config_path, "--json", *options)
    assert report.exit_code == 0, report.stderr
    return json.loads(report.stdout)


@pytest.fixture(scope="module")
def figures(plant):
    return figures_of(plant)


def test_a_loop(figures):
    loop = figures["loops"]["loop"]
    assert (loop["valves"], loop["auto"], loop["otherwise_s"]) == (["valve"], 0.75, 400)
    assert loop["rms_error"] == pytest.approx(2**0.5, rel=0.001)
    assert loop["mean_absolute_error"] == pytest.approx(4 / pi, rel=0.01)
    assert (loop["oscillating"], loop["period_s"], loop["amplitude"]) == pytest.approx((1, 25, 2), rel=0.02)
    assert any(finding["headline"] == "loop oscillates" for finding in figures["findings"])


def test_error_counts_only_in_control(figures):
    idle, guard = figures["loops"]["idle_loop"], figures["loops"]["guard"]
    assert (idle["in_control"], idle["rms_error"]) == (0, None)
    assert idle["rms_error_otherwise"] == pytest.approx(3**0.5)
    assert (guard["valves"], guard["auto"]) == (["guarded"], 1)
    assert guard["in_control"] < 0.01


def test_valves(figures):
    sawn, valve = figures["valves"]["sawn"], figures["valves"]["valve"]
    assert sawn["strokes"] == pytest.approx(2 * CYCLES / 40, abs=0.5)
    assert sawn["reversals_per_hour"] == pytest.approx(180, rel=0.02)
    assert (sawn["at_low_limit"], sawn["at_high_limit"]) == pytest.approx((0.25, 0.25), abs=0.001)
    assert [valve[key] for key in ("auto", "manual", "safe", "times_safe")] == [0.75, 0.2, 0.05, 1]


def test_shadow(figures):
    advised = figures["shadow"]["advised"]
    assert (advised["mean_proposed"], advised["mean_actual"]) == pytest.approx((45, 50))
    assert (advised["mean_absolute_difference"], advised["agreeing"]) == pytest.approx((30, 0))
    assert {name: one["only_tracks"] for name, one in figures["shadow"].items()} == {
        "advised": False,
        "tracked": False,
        "parked": True,
    }


def test_batches(figures):
    batches = figures["batches"]["batch"]
    assert [(one["batch"], one["outcome"]) for one in batches["latest"]] == [
        (n, "complete") for n in range(1, 6)
    ]
    assert {name: spread["mean"] for name, spread in batches["phases_s"].items()} == {"fill": 100, "dry": 299}
    assert batches["phase_ends"]["fill"]["level"]["mean"] == pytest.approx(30)
    assert [one["totals"]["used"] for one in batches["latest"][1:]] == [2 * 399] * 4


def test_a_batch_that_is_cut_by_the_span_is_not_compared(plant):
    batches = figures_of(plant, "--from", "2027-01-15 08:02:00", "--to", "2027-01-15 08:15:00")["batches"][
        "batch"
    ]
    assert [(one["whole"], one["outcome"]) for one in batches["latest"]] == [
        (False, "complete"), (True, "complete"), (True, "unfinished"),
    ]  # fmt: skip
    assert batches["duration_s"]["batches"] == 1


def test_capability_is_of_the_samples_that_count(plant, figures):
    samples = np.array([row["moisture"] for row in plant.rows if row["batch.dry"]])
    [study] = figures["capability"].values()
    assert study["samples"] == len(samples)
    assert study["cpk"] == pytest.approx((13 - samples.mean()) / (3 * samples.std(ddof=1)))
    given = figures_of(plant, "--spec", "moisture=:12.1", "--when", "batch.dry")["capability"][
        "moisture ≤ 12.1"
    ]
    assert given["outside"] == (samples > 12.1).mean()


def test_alarms(figures):
    high = figures["alarms"]["by_name"]["high"]
    assert (high["count"], high["chattering"], high["longest_s"]) == (CYCLES / 25, CYCLES / 25 - 2, 3)
    # The recorded level ignores the valves, so the loops raise a few alarms of their own.
    others = sum(one["count"] for one in figures["alarms"]["by_name"].values()) - high["count"]
    assert others < 10
    assert figures["alarms"]["per_10_min"] == pytest.approx(24 + others * 600 / CYCLES)
    assert 24 <= figures["alarms"]["most_in_10_min"] <= 24 + others


@pytest.fixture
def stuck(tmp_path):
    """Five days in which the level never moves, and its alarm stands."""
    plant = Recording(tmp_path, TANK.replace('"1s"', '"10min"'))
    plant.step(720, level=33.3)
    return plant.close()


def test_an_alarm_that_stands_from_before_the_span_is_found(stuck):
    alarms = figures_of(stuck, "--from", "2027-01-19 08:00:00")["alarms"]
    high = alarms["by_name"]["high"]
    assert (alarms["count"], high["count"]) == (0, 0)
    assert (high["standing_s"], high["longest_s"]) == pytest.approx((86400, 5 * 86400), abs=1200)


def test_two_alarms_in_a_short_trial_are_no_overload(tmp_path):
    plant = Recording(tmp_path)
    for level in (34, 30, 34):
        plant.step(40, level=level)
    figures = figures_of(plant.close())
    assert figures["alarms"]["by_name"]["high"]["count"] == 2
    assert figures["alarms"]["per_10_min"] > 1
    assert not any("more alarms" in finding["headline"] for finding in figures["findings"])


def test_a_frozen_reading_is_not_capable(stuck):
    [study] = figures_of(stuck, "--spec", "level=30:35")["capability"].values()
    assert (study["sd"], study["cpk"], study["cpk_within_hours"]) == (0, None, None)


def test_filter_and_missing_readings(figures):
    flow = figures["filters"]["clean.flow"]
    assert (flow["rejections"], flow["longest_s"], flow["bridged"]) == (2, 2, 1 / CYCLES)
    assert flow["mean_size"] == pytest.approx(40, abs=3)
    assert figures["inputs"] == {"flow": {"device": "rio", "stale": 1 / CYCLES, "bad": 0, "missing_s": 1}}


def test_soft_sensor_against_the_lab(plant, figures):
    soft = figures["soft_sensors"]["soft"]
    entered = [row for cycle, row in enumerate(plant.rows, 1) if cycle % 110 == 0]
    assert soft["results"] == len(entered) == 18
    assert soft["mean_error"] == pytest.approx(
        np.mean([row["soft.lab_estimate"] - row["soft.lab"] for row in entered])
    )
    steps = np.diff([row["soft.lab"] for row in entered])
    assert soft["rms_error_of_last_result"] == pytest.approx(np.sqrt(np.mean(steps**2)))


def flat(figures, path=""):
    if not isinstance(figures, dict | list):
        return {path: figures}
    items = figures.items() if isinstance(figures, dict) else enumerate(figures)
    return {name: leaf for key, part in items for name, leaf in flat(part, f"{path}/{key}").items()}


def test_no_figure_depends_on_where_the_journal_is_cut(plant, figures, monkeypatch):
    monkeypatch.setattr(section, "STRETCH_ROWS", 1)
    assert flat(figures_of(plant)) == pytest.approx(flat(figures))


def test_the_page_is_one_file_in_which_text_stays_text(plant, tmp_path):
    assert edgectl("report", plant.config_path, "-o", tmp_path / "report.html").exit_code == 0
    page = (tmp_path / "report.html").read_text()
    assert len(re.findall("<h2", page)) == 10
    assert "糖 &lt;script&gt;" in page
    assert not re.search(r'<script|(src|href)="(?!#|data:)', page)


def test_a_single_cycle_and_changing_configs_still_report(tmp_path):
    plant = Recording(tmp_path).run(1)
    plant.settle()
    assert edgectl("report", plant.config_path, "-o", tmp_path / "report.html").exit_code == 0
    plant.reload(TANK.replace("level", "depth").replace('"1s"', '"2s"'))
    plant.step(5, depth=1e300)
    plant = plant.restart(2)
    plant.step(5)
    figures = figures_of(plant.close())
    assert [figures["coverage"][key] for key in ("runs", "reloads", "cycles", "recorded_s")] == [2, 1, 11, 21]
    assert list(figures["loops"]) == ["loop", "loop (depth)"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--spec", "moisture=13:11"], "the lower one comes first"),
        (["--spec", "moisture=11,5:13"], "must be like"),
        (["--spec", "moistur=11:13"], "moisture"),
        (["--when", "batch.dry"], "goes with --spec"),
        (["--from", "2030-01-01"], "it runs from 2027-01-15 08:00:01"),
    ],
)
def test_a_mistake_is_named(plant, options, words):
    report = edgectl("report", plant.config_path, "--json", *options)
    assert (report.exit_code, words in report.stderr) == (2, True)


def headlines(figures):
    return [(one["level"], one["headline"]) for one in figures["findings"]]


def test_what_stands_from_before_the_span_and_a_restart_leads_the_report(tmp_path):
    batch = '[blocks.batch]\nkind = "sequence"\nauto_start = true\nphases = [{ name = "boil" }]\n'
    plant = Recording(tmp_path, TANK.replace("high = 33", 'high = 33\npriority = "high"') + batch)
    plant.step(50, level=34)
    plant.mode("valve", "safe")
    plant = plant.restart(2)
    plant.step(300)
    figures = figures_of(plant.close(), "--from", "2027-01-15 08:03:00")
    assert (figures["conclusion"]["level"], figures["alarms"]["count"]) == ("fail", 0)
    assert headlines(figures)[0] == ("fail", "Alarms of high priority still stood at the end:")
    assert {("warn", "batch: 1 batch was held,"), ("warn", "Outputs stood in safe:")} < set(
        headlines(figures)
    )
    assert figures["alarms"]["by_name"]["high"]["longest_s"] == pytest.approx(350, abs=3)


def test_time_in_which_the_plc_had_the_valve_is_not_time_in_auto(tmp_path):
    text = TANK.replace("safe = 0", 'safe = 0\npermit = "remote"') + INPUT.format("remote", 2)
    plant = Recording(tmp_path, text + OUTPUT.format("shown", 2, 'source = "loop"\ndisplay = true'))
    plant.registers["valve"] = 50
    plant.step(100, level=30, remote=1)
    plant.step(remote=0)
    for position in range(299):
        plant.registers["valve"] = 50 + position % 2
        plant.step(level=32)
    figures = figures_of(plant.close())
    [valve], loop = figures["valves"].values(), figures["loops"]["loop"]
    assert [valve["auto"], valve["no_permit"], loop["auto"]] == pytest.approx([0.25, 0.75, 0.25], abs=0.01)
    assert (valve["strokes"], loop["valves"]) == (0, ["valve"])
    assert loop["rms_error_otherwise"] == pytest.approx(2, abs=0.01)
    assert headlines(figures) == [("warn", "Outputs had no permit:")]


@pytest.mark.parametrize(
    ("block", "relays"),
    [
        ('kind = "pulse"\nperiod = "10s"', [""]),
        ('kind = "raise_lower"\nstroke_time = "20s"', [".open", ".close"]),
    ],
)
def test_a_loop_on_relays_is_saturated_only_at_an_end_of_its_range(tmp_path, block, relays):
    relay = '[outputs.k{0}]\ndevice = "rio"\nregister = "coil:{0}"\nsource = "drive{1}"\n'
    relay += 'safe = 0\nstart = "auto"\n'
    text = TANK.partition("[outputs")[0] + f'[blocks.drive]\ninput = "loop"\n{block}\n'
    plant = Recording(tmp_path, text + "".join(relay.format(*one) for one in enumerate(relays)))
    plant.step(40, level=29)
    plant.step(260, level=30)
    plant.step(100, level=0)
    assert figures_of(plant.close())["loops"]["loop"]["saturated"] == pytest.approx(0.25, abs=0.04)


@pytest.mark.parametrize(("cycles", "level"), [(10, "pass"), (290, "warn")])
def test_a_medium_alarm_that_stood_for_much_of_the_span_needs_attention(tmp_path, cycles, level):
    plant = Recording(tmp_path, TANK.replace('start = "auto"', ""))
    plant.step(cycles, level=34)
    plant.step(300 - cycles, level=30)
    assert figures_of(plant.close())["conclusion"]["level"] == level


def test_an_alarm_that_a_reload_removes_stands_no_longer(tmp_path):
    plant = Recording(tmp_path)
    plant.step(50, level=34)
    plant.reload(TANK.replace("alarms.high", "alarms.higher").replace("high = 33", "high = 40"))
    plant.step(50)
    figures = figures_of(plant.close())
    high = figures["alarms"]["by_name"]["high"]
    assert (high["stands_at_end"], high["standing_s"] < 51) == (False, True)


def test_two_kills_are_two_crashes_and_a_third_ends_the_record(station, monkeypatch):
    for _ in range(3):
        station.start()
        run = station.status()["run"]
        eventually(lambda run=run: any(event.run == run for event in Reader(station.state_dir).events()))
        station.kill()
    monkeypatch.setattr(interruptions, "SILENT_AFTER_S", 0.0)
    monkeypatch.setattr(interruptions, "SILENT_AFTER_CYCLES", 0)
    figures = json.loads(station.cli("report", "--json").stdout)
    assert ("fail", "The controller crashed or lost power 2 times.") in headlines(figures)
    assert figures["interruptions"]["silent_from_s"] and figures["conclusion"]["level"] == "fail"


def test_a_sped_up_run_is_reported_on_one_clock(tmp_path):
    class SpedUp(Recording):
        def _fill_frame(self, commands, notices):
            super()._fill_frame(commands, notices)
            self.frame.wall_s = 1_800_000_000 + self.frame.time_s / 100

    plant = SpedUp(tmp_path)
    for _ in range(12):
        plant.step(100, level=30)
        plant.step(100, level=34)
    figures = figures_of(plant.close())
    assert figures["coverage"]["to_s"] - figures["coverage"]["from_s"] == pytest.approx(2400, abs=2)
    assert figures["alarms"]["by_name"]["high"]["count"] == 12 and not figures["alarms"]["flooded"]


def test_a_few_good_samples_do_not_make_a_process_capable(tmp_path):
    plant = Recording(tmp_path)
    for level in (30, 30.2, 29.9, 30.1):
        plant.step(20, level=level)
    figures = figures_of(plant.close(), "--spec", "level=29.4:30.7")
    [study] = figures["capability"].values()
    assert study["cpk"] > 1.33 > study["cpk_at_least"]
    assert "pass" not in dict(headlines(figures))


@pytest.mark.parametrize("count", [5, 8, 30])
def test_noise_alone_passes_for_a_difference_one_time_in_twenty(count):
    trials = np.random.default_rng(count).normal(size=(4000, count))
    found = [compare_pairs(count, one.mean(), one.std(ddof=1), 0.0) for one in trials]
    assert 1 - found.count("unclear") / len(found) == pytest.approx(0.05, abs=0.012)
