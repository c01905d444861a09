"""Devices that work by default only because their habits are found out."""

import random

import pytest

from firmware_io.quality import READ, WRITTEN

VALVES = {"a": "holding:1", "b": "holding:5"}


def close_after_each_reply(peer):
    peer.behave = lambda request, frame: peer.wire.write(frame) or peer.wire.hang_up()


def driven(field, scheme="modbus+tcp", **device):
    """Two valves on a device that closes after each reply. Several of its replies look the same."""
    peer, rig = field.one(scheme, {"x": "holding:20", "y": "input:0"}, VALVES, timeout="250ms", **device)
    close_after_each_reply(peer)
    rig.until(lambda: rig.status("a") == rig.status("b") == READ and rig["x"] == rig["y"] == 0)
    rig.demand(a=1, b=2)
    rig.until(lambda: rig.status("a") == rig.status("b") == WRITTEN)
    return peer, rig


@pytest.mark.parametrize(
    ("scheme", "device"),
    [("modbus+tcp", {}), ("modbus+tcp", {"transaction_id": "ignore"}), ("modbus+rtu+tcp", {})],
)
def test_closing_after_every_reply_is_no_loss(field, scheme, device):
    peer, rig = driven(field, scheme, **device)
    peer.hold(20, 77)
    for step in range(30):
        rig.demand(a=10 + step)
        rig.step()
        rig.serve(20)
        assert rig.status("a") == rig.status("b") == WRITTEN
    assert (peer.held(1), peer.held(5), rig.seen["x"], rig.seen["y"]) == (39, 2, {0, 77}, {0})
    assert [ok for _, ok, _ in rig.changes] == [True]
    assert rig.scanner.flush([3, 4], field.clock() + 5) == [None, None]
    assert (peer.held(1), peer.held(5)) == (3, 4)


@pytest.mark.parametrize("sign", ["refuses", "resets", "is slow to accept"])
def test_a_restart_of_a_device_that_closes_after_every_reply_is_still_a_loss(field, sign):
    peer, rig = driven(field)
    rig.settle(lambda: not rig.scanner.busy_devices())
    rig.serve(2)
    if sign == "resets":
        peer.wire.hang_up(reset=True)
    elif sign == "refuses":
        peer.once(lambda request, frame: peer.wire.write(frame) or peer.wire.unplug())
    else:
        rig.scanner.scan(field.clock(), rig.time_s + rig.cycle_s)
        rig.settle(lambda: rig.link.connection._opening)
        field.clock.now_s += 1
    rig.until(lambda: not rig.status("a") & WRITTEN)


def test_a_device_with_one_socket_may_refuse_for_a_moment_after_closing(field):
    peer, rig = driven(field)
    done = peer.once(lambda request, frame: peer.wire.write(frame) or peer.wire.unplug())
    rig.until(lambda: done)
    rig.serve(30)
    peer.wire.plug_in()
    rig.demand(a=9)
    while rig["a"] != 9:
        rig.step()
        assert rig.status("a") == WRITTEN
    assert [ok for _, ok, _ in rig.changes] == [True]


def test_a_device_that_stops_closing_keeps_its_connection_and_the_next_close_is_a_loss(field):
    peer, rig = driven(field)
    peer.recover()
    rig.step(100)
    connections, requests = peer.wire.connections, len(peer.requests)
    rig.step(10)
    assert (peer.wire.connections, len(peer.requests) > requests + 10) == (connections, True)
    peer.once(lambda request, frame: peer.wire.write(frame) or peer.wire.hang_up())
    rig.until(lambda: not rig.status("a") & WRITTEN)


@pytest.mark.parametrize("share_closed", [0.5, 1])
@pytest.mark.parametrize("scheme", ["modbus+tcp", "modbus+rtu+tcp"])
def test_closing_among_lost_late_and_repeated_replies_gives_no_wrong_value(field, scheme, share_closed):
    chance, addresses = random.Random(1), (10, 20, 30)
    peer, rig = field.one(scheme, {f"x{at}": f"holding:{at}" for at in addresses}, VALVES, timeout="50ms")
    for at in addresses:
        peer.hold(at, at)

    def behave(request, frame):
        if chance.random() < 0.08:
            return chance.choice([None, [(chance.uniform(0.04, 0.12), frame)]])
        peer.wire.write(frame * (2 if chance.random() < 0.05 else 1))
        return peer.wire.hang_up() if chance.random() < share_closed else None

    peer.behave = behave
    for step in range(100):
        rig.demand(a=step)
        rig.step()
        rig.serve(20)
    assert [rig.seen[f"x{at}"] for at in addresses] == [{at} for at in addresses]
    peer.recover()
    assert rig.scanner.flush([3, 4], field.clock() + 5) == [None, None]


def refuse(peer, codes):
    """`codes` gives the exception for each function that is refused. Such a write changes nothing."""
    reply = peer._reply
    peer._reply = lambda request: (
        bytes([request[0], request[1] | 0x80, codes[request[1]]]) if request[1] in codes else reply(request)
    )


def test_a_spell_in_local_mode_does_not_end_writing_to_a_device_without_function_6(field):
    peer, rig = field.one(outputs={"a": "holding:1", "b": "holding:2"})
    refuse(peer, codes := {6: 1, 16: 4})
    rig.demand(a=1, b=2)
    rig.step(10)
    assert not rig.status("a") & WRITTEN
    del codes[16]
    rig.until(lambda: rig.status("a") == rig.status("b") == WRITTEN)
    assert (peer.held(1), peer.held(2), rig.health()["problem"]) == (1, 2, None)


@pytest.mark.parametrize(("register", "function"), [("holding:1", 6), ("coil:1", 5)])
def test_a_lone_safe_value_reaches_a_device_that_only_writes_several(field, register, function):
    peer, rig = field.one(outputs={"a": register})
    refuse(peer, {function: 1})
    assert rig.scanner.flush([1], field.clock() + 5) == [None]
    assert peer.held(1, register.partition(":")[0]) == 1


def test_a_stated_write_function_is_the_only_one_used(field):
    peer, rig = field.one(outputs={"a": "holding:1"}, write_function=6)
    refuse(peer, {6: 1})
    assert "exception 01" in rig.scanner.flush([1], field.clock() + 5)[0]
    assert peer.writes == ["06 00 01 00 01"]


def test_a_device_that_refused_both_functions_for_a_while_gets_function_6_again(field):
    peer, rig = field.one(outputs={"a": "holding:1"})
    refuse(peer, codes := {6: 1, 16: 1})
    assert "exception 01" in rig.scanner.flush([1], field.clock() + 5)[0]
    del codes[6]
    assert rig.scanner.flush([1], field.clock() + 5) == [None]


@pytest.mark.parametrize("scheme", ["modbus+tcp", "modbus+rtu+tcp"])
@pytest.mark.parametrize("dying", [1, 3])
def test_units_that_die_together_cost_a_neighbour_one_timeout_each(field, scheme, dying):
    peer = field.peer(scheme)
    peer.units = set(units := range(1, dying + 2))
    rig = field.rig(
        {f"u{unit}": {"url": peer.url, "unit_id": unit} for unit in units},
        {f"i{u}_{at}": {"device": f"u{u}", "register": f"input:{at}"} for u in units for at in (0, 5, 9)},
        {f"o{u}_{at}": {"device": f"u{u}", "register": f"holding:{at}"} for u in units for at in (0, 5)},
    )
    for cycle in range(50):
        if cycle == 5:
            peer.units = {units[-1]}
        rig.demand(**dict.fromkeys(rig.outputs, cycle))
        rig.step()
        rig.serve(97)
    for function in (4, 6):
        wanted = bytes([units[-1], function, 0, 5])
        asked = [at for body, at in zip(peer.requests, peer.request_times, strict=True) if body[:4] == wanted]
        gaps_s = [after - before for before, after in zip(asked, [*asked[1:], field.clock()], strict=True)]
        assert max(gaps_s) < dying * 0.25 + 0.2


def changes_with_hang_ups(field, every_s, for_s):
    """Whether the device was well at each change, while it hangs up and for ten seconds after."""
    peer, rig = field.one("modbus+tcp", {"x": "holding:20", "y": "input:0"}, VALVES, timeout="250ms")
    rig.until_good()
    rig.demand(a=1, b=2)
    for _ in range(round(for_s / every_s)):
        rig.run(every_s)
        peer.wire.hang_up(reset=True)
    rig.run(10)
    return rig.changes


def test_a_connection_that_keeps_breaking_is_reported_once_though_every_new_one_works(field):
    changes = changes_with_hang_ups(field, every_s=0.5, for_s=20)
    assert [ok for _, ok, _ in changes] == [True, False, True]
    assert "its connection keeps breaking" in changes[1][2]


@pytest.mark.parametrize(("every_s", "for_s"), [(0.5, 4), (2, 20)])
def test_a_short_burst_of_hang_ups_or_a_regular_one_is_no_problem(field, every_s, for_s):
    assert [ok for _, ok, _ in changes_with_hang_ups(field, every_s, for_s)] == [True]
