"""What a PLC sees of edgectl, and what its operator can do."""

import re
from pathlib import Path

import pytest

from edgectl.config.problems import ConfigError
from edgectl.core.frame import AUTO, SAFE, Command, Notice
from firmware_io.quality import FAILING, READ, RELINQUISHED, WRITTEN
from tests.blocks.loops import block, config, pid, rig, successor
from tests.core.rig import Rig

HIGH = '[interlocks.high]\nwhen = "b > 80"\noutputs = ["valve"]\n'
LOCAL = 'permit = "c"\non_recovery = "local"\nmax_rate = 2'
RESUME = LOCAL.replace("local", "resume")


def shown(**sources):
    return "".join(
        f'[outputs.{name}]\ndevice = "rio"\nregister = "holding:{50 + place}"\nsource = "{source}"\n'
        f"display = true\nlimits = [0, 100]\nsafe = 999\n"
        for place, (name, source) in enumerate(sources.items())
    )


def coil(source, name="relay"):
    return f'[outputs.{name}]\ndevice = "rio"\nregister = "coil:0"\nsource = "{source}"\nsafe = 0\n'


def test_a_plc_is_shown_modes_trips_and_alarms():
    signals = {name: f"valve.{name}" for name in ("mode", "tripped", "in_control", "ready")}
    signals |= {"stands": "alarms.high", "new": "alarms.high.unacknowledged", "count": "controller.alarms"}
    one = rig(pid() + HIGH + shown(**signals), valve="loop")

    def seen():
        return [one.registers[name] for name in signals]

    one.step(4, a=50, b=0)
    assert seen() == [AUTO, 0, 1, 1, 0, 0, 0]
    one.step(2, b=90)
    assert seen() == [SAFE, 1, 0, 0, 1, 1, 2]
    one.step(2, [Command("ack", {}, "test")], b=0)
    assert seen() == [SAFE, 1, 0, 1, 1, 0, 2]
    one.step(2, [Command("shelve", {"high": 60.0}, "test")])
    assert seen()[4:] == [0, 0, 1]


def test_status_signals_exist_only_where_they_are_named_and_yield_to_a_block():
    assert "valve.mode" not in rig(pid(), valve="loop").controller.table.indices
    one = rig(block("alarms", "statistics", input="a", window="3s") + shown(mean="alarms.mean"))
    one.step(5, a=7)
    assert one.registers["mean"] == 7


def test_an_alarm_that_is_declared_only_when_it_comes_is_a_signal_too():
    one = rig(shown(disk="alarms.system.journal"))
    one.step(3)
    assert one.registers["disk"] == 0
    one.step(2, notices=[Notice("system.journal", True, "the disk is full")])
    assert one.registers["disk"] == 1


def test_one_trip_can_trip_another_valve_but_a_start_does_not():
    follows = '[interlocks.follows]\nwhen = "valve.tripped"\noutputs = ["other"]\n'
    one = rig(pid() + HIGH + follows, valve="loop", other=("a", 'fault_delay = "0s"'))
    one.step(4, a=50, b=0)
    one = successor(one, down_s=1)
    one.step(4)
    assert one.mode_of("other") == "auto"
    one.step(2, b=90)
    assert one.mode_of("other") == "safe"


def test_a_display_never_trips_and_never_shows_an_old_value():
    one = rig(block("slow", "formula", formula="a + 1") + shown(screen="slow"))
    one.step(60)
    assert (one.mode_of("screen"), one.alarms(), set(one.writes["screen"])) == ("auto", {}, {999})
    one.step(2, a=41)
    assert (one.registers["screen"], one.result.armed) == (42, b"\0")
    assert list(one.controller.stop_demands()) == [999]
    one = successor(one, down_s=3600)
    one.controller.outputs["screen"].was_down("an hour")
    one.step(3, a=9)
    assert one.writes["screen"] == [10, 10]
    assert one.mode("screen", "shadow") is None
    one.step(3, a=20)
    assert one.writes["screen"] == [10, 10]


def test_showing_a_loops_output_changes_nothing_at_its_valve():
    plain, watched = rig(pid(), valve="loop"), rig(pid() + shown(screen="loop"), valve="loop")
    for one in (plain, watched):
        one.step(10, a=45)
        one.mode("valve", "manual")
        one.set("valve", 70)
        one.step(10)
        one.mode("valve", "auto")
        one.step(10)
    assert watched.writes["valve"] == plain.writes["valve"]
    assert watched.registers["screen"] == pytest.approx(watched.registers["valve"], abs=1.01)


def tripped(keys=LOCAL):
    one = rig(pid() + HIGH, valve=("loop", keys))
    one.step(5, a=50, b=0, c=1)
    one.step(2, b=90)
    assert one.mode_of("valve") == "safe"
    return one


def choose_local_then_remote(one, position=40.0):
    one.status["valve"] = one.status["valve"] & FAILING | READ
    one.registers["valve"] = position
    one.step(3, c=0)
    one.writes["valve"].clear()
    one.step(3, c=1)
    return one.writes["valve"]


def test_the_operator_takes_control_back_without_a_bump_once_the_cause_has_gone():
    one = tripped()
    assert choose_local_then_remote(one) == [0, 0, 0]
    one.step(100, b=0)
    assert one.mode_of("valve") == "safe"
    assert choose_local_then_remote(one) == [40, 40, 40]
    assert one.mode_of("valve") == "auto"


@pytest.mark.parametrize("keys", ['permit = "c"', LOCAL])
def test_local_does_not_undo_a_stay_or_a_commanded_safe(keys):
    one = tripped(keys)
    if keys == LOCAL:
        one.mode("valve", "safe")
    one.step(b=0)
    assert choose_local_then_remote(one) == [0, 0, 0]


@pytest.mark.parametrize("keys", [LOCAL, RESUME])
def test_a_glitch_of_the_permit_is_no_operator(keys):
    one = rig(pid(), valve=("loop", keys))
    one.step(5, a=50, c=1)
    one.controller.outputs["valve"].was_down("an hour")
    for _ in range(10):
        one.step(30, c=1)
        one.step(c=0)
    assert one.mode_of("valve") == "safe"


def on_its_way(mode):
    one = rig(pid(integral_time="1h"), cycle="100ms", valve=("loop", LOCAL))
    one.registers["valve"] = 40.0
    one.step(150, a=50, c=1)
    one.mode("valve", mode)
    one.set(*{"manual": ("valve", 60), "auto": ("loop.setpoint", 60)}[mode])
    one.step(10)
    return one


@pytest.mark.parametrize("mode", ["manual", "auto"])
@pytest.mark.parametrize("status", [READ, WRITTEN])
@pytest.mark.parametrize(("samples", "ends_at"), [(1, 60), (9, 60), (12, 42.2)])
def test_a_move_goes_on_after_a_glitch_of_the_permit_but_not_after_local(mode, status, samples, ends_at):
    one = on_its_way(mode)
    one.step(c=0)
    one.status["valve"] = status
    one.step(samples - 1)
    one.step(120, c=1)
    assert one.registers["valve"] == pytest.approx(ends_at, abs=0.3)


@pytest.mark.parametrize("samples", [8, 9, 10, 11])
def test_a_glitch_in_the_pv_as_a_short_local_ends_is_not_kept(samples):
    one = rig(pid(integral_time="1h"), cycle="100ms", valve=("loop", LOCAL))
    one.registers["valve"] = 40.0
    one.step(150, a=50, c=1)
    one.step(samples, c=0)
    one.step(2, a=70)
    one.step(3, c=1)
    one.step(200, a=50)
    assert one.registers["valve"] == pytest.approx(40, abs=0.5)


def test_a_loop_starts_from_where_the_plc_put_the_valve_however_briefly_it_had_it():
    one = on_its_way("auto")
    one.step(c=0)
    one.registers["valve"], one.status["valve"] = 20.0, READ
    one.step(2)
    one.step(120, c=1)
    assert one.registers["valve"] == pytest.approx(20, abs=0.3)


def test_a_resume_counts_its_delay_in_local_too():
    one = tripped(RESUME + '\nrecovery_delay = "20s"')
    one.step(10, b=0)
    assert choose_local_then_remote(one) == [0, 0, 0]
    one.step(3, c=0)
    assert one.mode_of("valve") == "safe"
    one.step(2)
    assert choose_local_then_remote(one) == [40, 40, 40]


@pytest.mark.parametrize("keys", [LOCAL, RESUME])
def test_the_operator_takes_control_back_after_a_pulled_cable(keys):
    text = config(pid(), valve=("loop", keys)).replace("safe = 0", 'safe = "hold"')
    one = Rig(text)
    one.step(5, a=50, c=1)
    one.refusing.add("valve")
    one.step(6, a=None, c=None)
    assert one.result.armed == bytes([RELINQUISHED])
    one.refusing.clear()
    one.status["valve"] = FAILING | READ
    one.step(5, a=50, c=0)
    assert choose_local_then_remote(one) == [40, 40, 40]
    one.step(10)
    assert one.result.armed == bytes([AUTO])


@pytest.mark.parametrize("keys", [LOCAL, RESUME])
def test_after_a_long_stop_only_a_permit_that_is_seen_false_rearms(keys):
    one = rig(pid(), valve=("loop", keys))
    one.step(5, a=50, c=0)
    one = successor(one, down_s=3600)
    one.controller.outputs["valve"].was_down("an hour")
    one.step(20, c=None)
    one.step(20, c=1)
    one = successor(one, down_s=1)
    one.step(20)
    assert one.mode_of("valve") == "safe"
    assert choose_local_then_remote(one) == [40, 40, 40]


def overshoot_after_saturation(keys, supply_cut_to=30):
    """A temperature follows a PLC's flow loop, which for ten minutes gets only 30 of the 50 needed."""
    one = rig(pid(gain=1.0, integral_time="40s"), valve=("loop", f'readback = "b"\n{keys}'))
    temperature = flow = one.registers["valve"] = highest = 50.0
    for second in range(1200):
        supply = supply_cut_to if 10 < second < 600 else 100
        one.step(a=temperature, b=flow, c=flow > supply - 1, d=1)
        flow += (min(one.registers["valve"], supply) - flow) / 2
        temperature += (flow - temperature) / 40
        highest = max(highest, temperature)
    assert temperature == pytest.approx(50, abs=0.1)
    return highest - 50


@pytest.mark.parametrize("condition", ["c", "valve > b + 5"])
def test_a_setpoint_does_not_wind_up_behind_a_saturated_inner_loop(condition):
    assert overshoot_after_saturation("") > 8
    # An integral that stood still overshoots this error of 20 by 20 / e², which is 2.7, plus the flow's lag.
    assert overshoot_after_saturation(f'no_raise_when = "{condition}"') < 3.2


@pytest.mark.parametrize("supply", [30, 0])
def test_above_a_plc_a_readback_is_enough_against_windup(supply):
    explicit = overshoot_after_saturation('no_raise_when = "c"', supply)
    assert overshoot_after_saturation('permit = "d"\nunit = "t/h"', supply) < explicit + 1


@pytest.mark.parametrize("shown", [0, 30, 100])
@pytest.mark.parametrize(("unit", "error"), [("t/h", -5), ("t/h", 0), ("%", -5), ("%", 5), ("", 5)])
def test_a_failed_readback_moves_nothing_and_holds_back_no_valve_and_no_move_to_safe(shown, unit, error):
    plain, failed = (
        rig(pid(), valve=("loop", f'permit = "c"\nreadback = "b"\nunit = "{unit}"')) for _ in "12"
    )
    for one in (plain, failed):
        one.registers["valve"] = 50.0
        for second in range(40):
            reading = shown if one is failed and second > 5 else one.registers["valve"]
            one.step(a=50 - error * (second > 10), b=reading, c=1)
    assert failed.writes == plain.writes


def test_a_lagging_readback_leaves_the_proportional_action_and_raises_its_alarm():
    one = rig(pid(), valve=("loop", 'permit = "c"\nreadback = "b"\nunit = "t/h"'))
    one.registers["valve"] = 50.0
    one.step(5, a=50, b=50, c=1)
    one.step(300, a=40)
    assert one.registers["valve"] == pytest.approx(50 + 2 * 10, abs=2)
    assert "valve.not_following" in one.alarms()


def test_an_inhibit_bars_one_direction_in_auto_and_never_a_trip():
    one = rig(HIGH, valve=("a", 'no_lower_when = "c"'))
    positions = [
        one.step(3, a=a, b=0, c=c) and one.registers["valve"] for a, c in ((50, 1), (40, 1), (30, None))
    ]
    assert positions == [50, 50, 30]
    one.step(b=90, c=1)
    assert one.registers["valve"] == 0


def formula(text, name="f"):
    return block(name, "formula", formula=text)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (pid() + formula("b * 2.5 < loop") + coil("f"), 'blocks.loop: .* comparisons.*"pulse"'),
        (pid() + formula("loop - b > 1") + coil("f"), '"raise_lower"'),
        (pid() + formula("loop / 2", "g") + formula("1 if g > b and c else 0") + coil("f"), "comparisons"),
        (pid() + coil("loop"), 'outputs.relay.source: .*"pulse"'),
        (pid() + formula("round(loop / 100)") + coil("f"), "analog output"),
        (pid() + coil("loop").replace('"coil:0"', '"holding:9"\ntype = "bool"\nlimits = [0, 1]'), "analog"),
        (shown(screen="alarms.tripp"), "no alarm is named 'tripp'.*trip"),
        (shown(screen="a") + "max_rate = 1", "does not apply to a display"),
        (shown(valve="a") + HIGH, "never trips"),
        (coil("a") + 'on_recovery = "local"', "needs a `permit`"),
        (coil("a", "valve") + formula("alarms.trip") + HIGH.replace("b > 80", "f"), "can be shelved"),
    ],
)
def test_check_refuses(text, words):
    with pytest.raises(ConfigError, match=words):
        rig(text)


def test_a_relay_beside_a_loops_valve_does_not_keep_the_loop_from_tracking():
    one = rig(pid() + formula("loop > 5") + coil("f") + 'start = "auto"', valve="loop")
    one.step(20, a=45)
    one.mode("valve", "manual")
    one.set("valve", 70)
    one.step(3)
    one.mode("valve", "auto")
    assert (one.registers["valve"], one.registers["relay"]) == (pytest.approx(70), 1)


def test_a_proportional_controller_may_still_work_a_thermostat():
    one = rig(pid(integral_time=None, bias=0) + formula("loop > 0") + coil("f") + 'start = "auto"')
    assert [one.step(3, a=a) and one.registers["relay"] for a in (49, 51, 49)] == [1, 0, 1]


def test_the_examples_in_the_manual_are_sound():
    page = (Path(__file__).parents[2] / "docs/plc.md").read_text("utf-8")
    text = "".join(re.findall(r"```toml\n(.*?)```", page, re.DOTALL))
    plc = '[devices.plc]\nurl = "modbus+tcp://127.0.0.1:5021"\n'
    one = rig(plc + pid("temperature_loop") + text, inputs=["a", "purity", "remote", "steam_flow"])
    one.step(3, a=50, purity=97.5, remote=1, steam_flow=0)
    assert (one.registers["purity_shown"], one.registers["steam_ready"]) == (97.5, 1)
