"""What is known of an output's register: reading it, verifying it, stalls, and what a stop can confirm."""

import math
from itertools import pairwise

import pytest

from firmware_io.quality import ALTERED, READ, RELINQUISHED, WRITTEN
from firmware_io.registry import problems
from tests.firmware_io.rig import settings

VALVE = {"register": "holding:100", "limits": [0, 100]}
WITH_READBACK = VALVE | {"readback": "position"}
LINKS = ["modbus+tcp", "modbus+rtu"]


def reads_valve(request):
    return request[1] == 3 and request[3] >= 100


def times(peer, chosen):
    return [at for at, request in zip(peer.request_times, peer.requests, strict=True) if chosen(request)]


def keep(peer, value):
    def behave(request, frame):
        peer.hold(100, value(peer.held(100)))
        return frame

    peer.behave = behave


def armed(field, scheme="modbus+tcp", cycle_s=0.1, device=None, **valve):
    peer = field.peer(scheme)
    devices = {"unit": {"url": peer.url} | (device or {})}
    rig = field.rig(devices, {"level": "input:0"}, {"valve": VALVE | valve}, cycle_s=cycle_s)
    rig.run(2 * cycle_s)
    rig.demand(valve=40)
    rig.run(max(2, 2 * cycle_s))
    assert rig.status("valve") == WRITTEN
    return peer, rig


def test_the_register_is_read_although_there_is_a_readback(field):
    peer, rig = field.one(outputs={"valve": WITH_READBACK})
    peer.hold(100, 40)
    rig.run(0.2)
    assert (rig["valve"], rig.status("valve")) == (40, READ)
    rig.demand(valve=41)
    rig.run(0.3)
    rig.demand(valve=math.nan)
    peer.hold(100, 7)
    peer.wire.hang_up()
    rig.run(0.5)
    assert (rig["valve"], rig.status("valve")) == (7, READ)


@pytest.mark.parametrize(
    ("scheme", "device"),
    [("modbus+tcp", {}), ("modbus+tcp", {"transaction_id": "ignore"}), ("modbus+rtu", {})],
)
@pytest.mark.parametrize("answer", [2, 4, 0x0B, None])
def test_a_register_that_cannot_be_read_costs_little(field, scheme, device, answer):
    outputs = {f"v{n}": WITH_READBACK | {"register": f"holding:{100 + 2 * n}"} for n in range(3)}
    peer, rig = field.one(scheme, {"level": "holding:0"}, outputs, timeout="250ms", **device)
    peer.behave = lambda request, frame: (
        (answer and peer.exception(request, answer)) if reads_valve(request) else frame
    )
    rig.run(0.6)
    assert {(rig.quality(name), rig.status(name)) for name in outputs} == {("bad", 0)}
    rig.demand(v0=40)
    rig.run(0.6)
    assert set(rig.run(12, lambda: (rig.quality("level"), rig["v0"], rig.status("v0")))) == {
        ("good", 40, WRITTEN)
    }
    assert rig.changes == [("unit", True, "unit is answering")]
    assert [rig.health()[count] for count in ("timeouts", "exceptions", "disconnects")] == [0, 0, 0]
    assert len(times(peer, reads_valve)) <= 8
    assert rig.scanner.flush([0, 0, 0], field.clock() + 2) == [None] * 3
    assert rig.scanner.confirmed == [False] * 3


def test_a_register_that_missed_its_first_read_is_tried_again(field):
    peer, rig = field.one(inputs={"level": "input:0"}, outputs={"valve": WITH_READBACK}, timeout="250ms")
    peer.once(lambda request, frame: None, reads_valve)
    rig.run(3)
    assert rig.status("valve") == READ


def test_one_refused_read_does_not_put_off_the_next(field):
    peer, rig = field.one(inputs={"level": "input:0"}, outputs={"valve": WITH_READBACK})
    rig.run(0.5)
    rig.demand(valve=40)
    rig.run(2)
    peer.behave = lambda request, frame: peer.exception(request, 4) if reads_valve(request) else frame
    rig.run(1.5)
    keep(peer, lambda value: 20)
    assert rig.run(5, lambda: rig.status("valve"))[-1] == WRITTEN | ALTERED


@pytest.mark.parametrize("was_readable", [False, True])
def test_a_spell_of_device_failures_does_not_pass_for_an_unreadable_register(field, was_readable):
    peer, rig = field.one(inputs={"level": "input:0"}, outputs={"valve": WITH_READBACK})
    if was_readable:
        rig.run(0.3)
    peer.behave = lambda request, frame: (
        peer.exception(request, 4) if reads_valve(request) or not was_readable else frame
    )
    assert "bad" not in rig.run(1.5, lambda: rig.quality("valve"))
    peer.behave = lambda request, frame: frame
    rig.run(0.3)
    assert rig.status("valve") == READ


def test_a_write_only_register_is_never_read_and_needs_a_readback(field):
    peer, rig = field.one(outputs={"valve": WITH_READBACK | {"readable": False}})
    rig.run(0.2)
    assert (rig.quality("valve"), rig.status("valve")) == ("bad", 0)
    rig.demand(valve=40)
    rig.run(3)
    assert (rig.status("valve"), rig.scanner.flush([0], field.clock() + 1)) == (WRITTEN, [None])
    assert peer.reads == set()
    tables = settings({"unit": {"url": peer.url}}, {}, {"valve": VALVE | {"readable": False}})
    assert [key for key, _ in problems(*tables, 0.1)] == ["outputs.valve.readable"]


@pytest.mark.parametrize("scheme", LINKS)
@pytest.mark.parametrize("step", [0, 1])
def test_a_device_that_acknowledges_and_keeps_another_value(field, scheme, step):
    peer, rig = armed(field, scheme)
    keep(peer, lambda value: 20)

    def move():
        rig.demand(valve=40 + step * (round(10 * rig.time_s) % 30))
        return rig.status("valve"), rig["valve"]

    assert set(rig.run(8, move)[35:]) == {(WRITTEN | ALTERED, 20)}
    peer.recover()
    assert rig.run(2, move)[-1][0] == WRITTEN | ALTERED
    status, value = rig.run(7, move)[-1]
    assert (status, value >= 40) == (WRITTEN, True)


@pytest.mark.parametrize("cycle_s", [0.01, 1, 4])
def test_the_alarm_comes_in_time_at_any_cycle(field, cycle_s):
    peer, rig = armed(field, cycle_s=cycle_s)
    keep(peer, lambda value: 20)
    rig.run(max(4, 2 * cycle_s))
    assert rig.status("valve") == WRITTEN | ALTERED


@pytest.mark.parametrize("phase", range(0, 9, 2))
def test_a_second_master_is_seen_without_a_break(field, phase):
    peer, rig = armed(field)

    def meddle():
        if round(10 * rig.time_s) % 10 == phase:
            peer.hold(100, 0)
        return rig.status("valve")

    assert set(rig.run(12, meddle)[50:]) == {WRITTEN | ALTERED}


def test_verifications_cannot_stay_in_step_with_another_master(field):
    peer, rig = armed(field, cycle_s=0.25)
    cycles = []

    def move():
        cycle = round(4 * rig.time_s)
        rig.demand(valve=40 + cycle % 2)
        cycles.extend([cycle] * (len(times(peer, reads_valve)) - len(cycles)))

    rig.run(60, move)
    for period in range(2, 7):
        assert {cycle % period for cycle in cycles[5:]} == set(range(period))


def test_a_wearing_register_is_put_right_but_not_worn_out(field):
    peer, rig = armed(field, refresh="never")
    peer.hold(100, 90)
    assert (WRITTEN | ALTERED, 90) in rig.run(4, lambda: (rig.status("valve"), rig["valve"]))
    assert (peer.held(100), len(peer.writes)) == (40, 2)
    keep(peer, lambda value: 90)
    rig.run(45)
    assert 8 <= len(peer.writes) <= 11
    rig.run(60)
    peer.recover()
    rig.run(8)
    assert peer.held(100) == 40


@pytest.mark.parametrize(("held", "keys"), [(41, {}), (45, {"follow_within": 6})])
def test_rounding_is_tolerated(field, held, keys):
    peer, rig = armed(field, **keys)
    keep(peer, lambda value: held)
    assert set(rig.run(5, lambda: rig.status("valve"))) == {WRITTEN}


def test_neither_one_glitch_nor_a_register_that_lags_is_believed(field):
    peer, rig = armed(field)
    glitch = peer.once(lambda request, frame: peer.frame(bytes([1, 3, 2, 0, 0])), reads_valve)
    assert set(rig.run(9, lambda: (rig.status("valve"), rig["valve"]))) == {(WRITTEN, 40)}
    assert glitch
    sent = [40, 40]

    def jump():
        sent.append(10 * (len(sent) % 7))
        rig.demand(valve=sent[-1])
        return rig.status("valve")

    keep(peer, lambda value: sent[-2])
    assert set(rig.run(6, jump)) == {WRITTEN}


def test_verifying_keeps_out_of_the_way_of_a_cycle(field):
    peer, rig = armed(field, "modbus+rtu")
    peer.behave = lambda request, frame: [(0.015, frame)]
    peer.requests.clear(), peer.request_times.clear()
    rig.run(5, lambda: rig.demand(valve=rig.time_s * 10))
    assert 3 <= len(times(peer, reads_valve)) <= 6
    assert max(b - a for a, b in pairwise(times(peer, lambda request: request[1] == 6))) < 0.103


def test_a_bus_with_no_slack_is_still_verified(field):
    peer, rig = armed(field, "modbus+rtu")
    peer.behave = lambda request, frame: peer.hold(100, 20) or [(0.06, frame)]
    assert (
        rig.run(10, lambda: rig.demand(valve=40 + rig.time_s * 10 % 9) or rig.status("valve"))[-1] & ALTERED
    )


@pytest.mark.parametrize("scheme", LINKS)
@pytest.mark.parametrize("where", ["idle", "step", "queued", "unanswered", "reading"])
def test_a_stall_is_a_loss(field, scheme, where):
    outputs = {"a": VALVE, "b": VALVE | {"register": "holding:102"}}
    peer, rig = field.one(scheme, {"level": "input:0"}, outputs, timeout="250ms", heartbeat="holding:9")
    rig.demand(a=40, b=40)
    rig.run(1)
    scanner, clock = rig.scanner, field.clock
    if where == "reading":
        asked = peer.once(lambda request, frame: [(0.2, frame)], reads_valve)
        rig.run_until(lambda: asked)
    elif where != "idle":
        rig.time_s += 0.1
        scanner.scan(clock() + 0.05, rig.time_s)
    if where in ("queued", "unanswered"):
        asked = peer.once(lambda request, frame: [(0.01, frame)] * (where == "queued"))
        scanner.write([41, 41], rig.armed, clock())
        rig.settle(lambda: asked)
    clock.now_s += 6
    peer.hold(100, 0, 0, 0)
    count = len(peer.writes)
    if where == "step":
        scanner.write([41, 41], rig.armed, clock() + 0.05)
    scanner.idle(clock() + 0.6)
    assert peer.writes[count:] == []
    rig.demand(a=math.nan, b=math.nan)
    rig.time_s += 6
    seen = rig.run(2, lambda: (rig.status("a") & (READ | WRITTEN), rig["a"]))
    assert {one for one in seen if one[0]} == {(READ, 0)}


@pytest.mark.parametrize(("cycle_s", "speed", "step_s"), [(0.1, 1, 0.8), (10, 1, 12), (0.1, 100, 0.3)])
def test_an_overrun_is_no_stall(field, cycle_s, speed, step_s):
    peer = field.peer()
    rig = field.rig({"unit": {"url": peer.url}}, {}, {"valve": VALVE}, cycle_s=cycle_s, speed=speed)
    rig.demand(valve=40)
    rig.step(5)
    rig.scanner.scan(field.clock(), rig.time_s + cycle_s)
    field.clock.now_s += step_s
    rig.scanner.write([41], rig.armed, field.clock())
    rig.serve(3)
    assert peer.held(100) == 41


def test_readings_from_the_warm_up_age_during_a_stall_before_the_first_cycle(field):
    peer, rig = field.one(inputs={"level": "input:0"})
    rig.scanner.warm_up(field.clock() + 0.5)
    peer.behave = lambda request, frame: None
    field.clock.now_s += 60
    rig.scanner.scan(field.clock() + 0.05, 0.0)
    assert rig.quality("level") == "stale"


def test_readings_from_the_warm_up_age_while_it_waits_for_another_answer(field):
    level = {"register": "input:0", "stale_after": "10s"}
    peer, rig = field.one(inputs={"level": level, "slow": "input:900"}, timeout="30s")
    answer, asked = peer.behave, []
    peer.behave = lambda *given: None if asked else asked.append(1) or answer(*given)
    rig.scanner.warm_up(field.clock() + 20)
    rig.scanner.scan(field.clock() + 0.05, 0.0)
    assert (asked, rig.quality("level")) == ([1], "stale")


def test_a_machine_that_is_late_in_every_cycle_still_writes(field):
    peer, rig = armed(field)
    for cycle in range(4):
        rig.scanner.scan(field.clock() + 0.05, rig.time_s + 1.5 * (cycle + 1))
        field.clock.now_s += 1.5
        rig.scanner.write([0], rig.armed, field.clock())
        rig.serve(3)
    assert peer.held(100) == 0


def test_a_relinquished_output_stops_the_heartbeat_whatever_else_is_armed(field):
    peer, rig = field.one(outputs={"a": "holding:1", "b": "holding:5"}, heartbeat="holding:9")
    rig.demand(a=1, b=1)
    rig.run(1)
    rig.armed[0] = RELINQUISHED
    beats = peer.held(9)
    rig.run(1)
    assert peer.held(9) == beats > 0
    rig.armed[0] = 1
    rig.run(1)
    assert peer.held(9) > beats


@pytest.mark.parametrize("cycle_s", [0.7, 10])
def test_refresh_and_a_stated_heartbeat_keep_their_periods_in_a_long_cycle(field, cycle_s):
    device = {"heartbeat": "holding:9", "heartbeat_period": "500ms"}
    peer, rig = armed(field, cycle_s=cycle_s, device=device)
    peer.requests.clear(), peer.request_times.clear()
    rig.run(10)
    for address, period_s in ((100, 1), (9, 0.5)):
        sent = times(peer, lambda request, address=address: (request[1], request[3]) == (6, address))
        assert max(b - a for a, b in pairwise(sent)) < 1.3 * period_s
        assert len(sent) == pytest.approx(10 / period_s, rel=0.2)


def test_nothing_is_refreshed_after_a_loss_until_the_next_cycle(field):
    peer, rig = armed(field, cycle_s=10)
    rig.scanner.scan(field.clock() + 1, rig.time_s + 10)
    rig.scanner.write(rig.demands, rig.armed, field.clock() + 1)
    rig.serve(100)
    peer.wire.hang_up()
    count = len(peer.writes)
    rig.serve(3000)
    assert len(peer.writes) == count


@pytest.mark.parametrize("scheme", LINKS)
def test_a_stop_says_what_it_could_confirm(field, scheme):
    outputs = {name: VALVE | {"register": f"holding:{100 + 2 * n}"} for n, name in enumerate("abcd")}
    peer, rig = field.one(scheme, outputs=outputs, timeout="250ms")

    def behave(request, frame):
        peer.hold(100, 20)
        if request[1] == 3 and request[3] > 102:
            return peer.exception(request, 2) if request[3] == 104 else None
        return frame

    peer.behave = behave
    errors = rig.scanner.flush([0, 0, 0, 0], field.clock() + 2.5)
    assert errors == ["unit: it acknowledged 0, but holding:100 holds 20", None, None, None]
    assert rig.scanner.confirmed == [False, True, False, False]


@pytest.mark.parametrize("dead", [0, 24])
def test_a_stop_goes_on_while_acknowledgements_come(field, dead):
    peer = field.peer("modbus+rtu")
    peer.behave = lambda request, frame: [(0.07, frame)]
    devices = {"dead": {"url": peer.url, "unit_id": 2}, "live": {"url": peer.url}}
    outputs = {
        f"v{n}": {"device": "dead" if n < dead else "live", "register": f"holding:{2 * n}"}
        for n in range(dead + 48)
    }
    rig, began, calls = field.rig(devices, outputs=outputs), field.clock(), []
    errors = rig.scanner.flush([1] * len(outputs), began + 2.5, lambda: calls.append(field.clock()))
    assert [error is None for error in errors] == rig.scanner.confirmed == [False] * dead + [True] * 48
    assert max(times(peer, lambda request: request[:2] == b"\1\6")) - began < 4.5
    assert max(b - a for a, b in pairwise(calls)) < 1
