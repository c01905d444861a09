"""Brokers that limit a packet's size, withhold retained messages, or answer out of order."""

import json
import sys
import time
from array import array
from contextlib import closing
from pathlib import Path

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.rig.devices import devices
from edgectl.config.mqtt import BrokerSettings
from edgectl.console.controller_view import ControllerView
from edgectl.console.history import History
from edgectl.console.hub import Hub
from edgectl.telemetry.parts import MOST_OPEN, Joiner
from edgectl.telemetry.rows import Row, RowEncoder, RowSplitter
from tests.helpers import edgectl, eventually, running
from tests.telemetry import large
from tests.telemetry.broker import Listener, Mosquitto, dated
from tests.telemetry.host import Host, by_name
from tests.telemetry.tap import PUBLISH, Tap, hanging_up_over, nothing_retained_for_wildcards

SUBSCRIBER = Path(__file__).parents[2] / "examples/subscriber.py"


def add_settings(station, count, label=""):
    block = '[blocks.s{0}]\nkind = "setting"\nvalue = {0}\nlabel = "{1}"\n'
    station.append("".join(block.format(number, label) for number in range(count)))


def publish_to(station, url, more=""):
    station.append(f'[mqtt]\nurl = "{url}"\nevery = "100ms"\nsparkplug.group = "mill"\n{more}\n')


def born(messages):
    return {name for one in messages if "BIRTH/" in one.topic for name in by_name(one.payload)}


def described(hub, station):
    view = hub.controllers.get(station.name)
    return view and view.layout and view.row and view.condition == "live" and view


@pytest.fixture
def shown(monkeypatch):
    """The values of each row that reaches the console's view, by cycle."""
    rows, take = {}, ControllerView.take

    def watched(view, kind, data, retained):
        take(view, kind, data, retained)
        if kind in ("telemetry", "history"):
            payload = json.loads(data)
            rows.update({row["cycle"]: row["values"] for row in payload.get("rows", [payload])})

    monkeypatch.setattr(ControllerView, "take", watched)
    return rows


@pytest.mark.slow
def test_10000_signals_pass_a_128_kb_broker_live_and_after_an_outage(station, program, node, tmp_path, shown):
    codec, stored = node("sparkplug-payload"), tmp_path / "rows.sqlite"
    with (
        closing(Mosquitto(program("mosquitto"), tmp_path, "max_packet_size 128000\n")) as broker,
        running(sys.executable, SUBSCRIBER, stored, "127.0.0.1", broker.port),
        closing(Hub(BrokerSettings(url=broker.url), History(None, 10**8))) as hub,
        closing(Listener(broker.port)) as seen,
        closing(Tap(broker.port).open()) as tap,
        devices(1, 10_000, 0.0) as field,
    ):
        station.edit('cycle = "20ms"', 'cycle = "1s"')
        large.add_tags(station, *field.ports, 10_000)
        publish_to(station, tap.url)
        station.start(cycles=2)
        eventually(lambda: seen.raw("telemetry") and described(hub, station))
        tap.close()
        station.cycles(2)
        last_cycle = station.status()["cycle"] + 1
        tap.open()
        eventually(lambda: last_cycle in shown and large.caught_up(station))
        assert len(described(hub, station).layout.meta.signals) > 10_000 and not hub.ignored_messages
        station.stop()
        eventually(lambda: Host(station, seen).heard("NDEATH")[1:])
        rows = large.journalled(station, last_cycle)
        assert len(rows) == last_cycle and len({values["t9999"] for _, values in rows.values()}) > 2
        assert large.lost_in_json(rows, shown) == []
        assert large.lost_in_sparkplug(rows, codec, seen.messages) == []
        eventually(lambda: not large.lost_in_json(rows, large.stored_by_the_example(stored)), within_s=30)


@pytest.mark.slow
def test_what_fits_goes_whole_and_what_fits_nowhere_is_alarmed(station, program, tmp_path):
    with (
        closing(Mosquitto(program("mosquitto"), tmp_path, "max_packet_size 6000\n")) as broker,
        closing(Listener(broker.port)) as seen,
    ):
        publish_to(station, broker.url, "commands = true")
        small, root = station.path.read_text(), f"edgectl/{station.name}"
        station.start()
        eventually(lambda: seen.raw("telemetry") and Host(station, seen).heard("NBIRTH"))
        assert not any(b'"parts"' in one.payload or "/part" in one.topic for one in seen.messages)

        before = len(seen.messages)
        station.edit('unit = "m3"', f'unit = "m3"\nlabel = "{"long " * 1500}"')
        spare = '[outputs.o{0}]\ndevice = "rio"\nregister = "coil:{0}"\nsource = "remote"\nsafe = 0\n'
        station.append("".join(map(spare.format, range(120))))
        station.cli("reload")
        alarm = eventually(lambda: station.alarms().get("system.mqtt"))["message"]
        assert f"signals.level.label in {root}/meta is not sent" in alarm and "6000 bytes" in alarm
        with closing(Hub(BrokerSettings(url=broker.url), History(None, 10**8))) as hub:
            view = eventually(lambda: described(hub, station))
            assert len(view.status.outputs) == len(view.row.modes) == len(view.layout.meta.outputs) == 122
            assert view.row.values["level"] == 30
        for topic in ("meta", "meta/2", "status", "status/2", "telemetry"):
            part = seen.json(topic)[-1]
            assert part["parts"] > 1
            jsonschema.validate(part, json.loads(edgectl("schema", topic.partition("/")[0]).stdout))
        eventually(lambda: {"remote", "o119/mode"} <= born(seen.messages[before:]))
        assert "level" not in born(seen.messages[before:])

        station.path.write_text(small)
        station.cli("reload")
        eventually(lambda: station.alarms()["system.mqtt"]["state"] == "cleared")
        with closing(Listener(broker.port)) as late:
            eventually(lambda: late.raw("telemetry"))
            assert {one.topic for one in late.messages if one.retain} == {f"{root}/meta", f"{root}/status"}

        # The event that records this command is too large. Those after it still come.
        seen.ask(station.name, dated(id="a", ack=[f"{number:0190}" for number in range(30)]))
        eventually(
            lambda: f"a message to {root}/events is not sent" in station.alarms()["system.mqtt"]["message"]
        )
        seen.ask(station.name, dated(id="b", set={"wanted": 70}))
        eventually(lambda: any("wanted = 70" in event["message"] for event in seen.json("events")))
        assert len(Host(station, seen).heard("NDEATH")) == 0


@pytest.mark.parametrize("how", ["hangs up", "refuses"])
@pytest.mark.slow
def test_a_limit_that_is_not_announced_is_found(station, program, tmp_path, how):
    setting = "message_size_limit 100000\n" if how == "refuses" else ""
    with (
        closing(Mosquitto(program("mosquitto"), tmp_path, setting)) as broker,
        closing(Listener(broker.port)) as seen,
        closing(Tap(broker.port, hanging_up_over(100_000 if how == "hangs up" else 10**9)).open()) as tap,
    ):
        station.edit('cycle = "20ms"', 'cycle = "100ms"')
        add_settings(station, 150, label="long " * 200)
        publish_to(station, tap.url)
        station.start()
        event = eventually(lambda: [one for one in seen.json("events") if one["state"] == "limited"])[0]
        assert "under 64000" in event["message"]
        last_cycle = station.status()["cycle"]
        eventually(lambda: {row["cycle"] for row in seen.rows()} >= set(range(1, last_cycle)))
        eventually(lambda: born(seen.messages) >= {f"s{number}" for number in range(150)})


@pytest.mark.parametrize("ends", ["as small packets are tried", "later"])
@pytest.mark.slow
def test_a_fault_that_is_no_limit_leaves_payloads_whole(station, tap, listener, ends):
    def faulty(packet):
        if packet.topic.endswith("/meta/2"):
            tried.append(packet)
        if tried and (ends != "later" or len(packet.raw) > 64_000):
            tap.habit = lambda packet: [packet]
            return [packet]
        return hanging_up_over(200)(packet)

    add_settings(station, 40, label="long " * 200)
    station.append(f'[mqtt]\nurl = "{tap.url}"\n')
    tried, tap.habit = [], faulty
    station.start()
    eventually(lambda: any("parts" not in meta for meta in listener.json("meta")), within_s=30)
    eventually(lambda: listener.json("events") and large.caught_up(station))
    assert tried and "parts" not in listener.json("meta")[-1]
    assert "limited" not in [event["state"] for event in listener.json("events")]


@pytest.mark.parametrize("limit", ["4kB", "1MB"])
def test_a_late_console_gets_meta_though_wildcards_get_nothing_retained(
    station, mosquitto, listener, tap, limit
):
    add_settings(station, 60)
    publish_to(station, mosquitto.url, f'max_packet_size = "{limit}"')
    station.start()
    eventually(lambda: listener.raw("meta"))
    tap.habit = nothing_retained_for_wildcards()
    with closing(Hub(BrokerSettings(url=tap.url), History(None, 10**8))) as hub:
        assert "s59" in eventually(lambda: described(hub, station), within_s=30).layout.meta.signals


def test_no_row_is_lost_when_an_answer_overtakes_it(station, tap, listener):
    """The broker answers a `status`, and fails before it has passed on the row that came before."""
    held, overtaken = [], []

    def habit(packet):
        if packet.kind == PUBLISH and packet.topic.endswith("/telemetry"):
            held.append(packet)
            return [held.pop(0)] if len(held) > 3 else []
        if packet.topic.endswith("/status") and len(listener.raw("telemetry")) > 20:
            overtaken.append(json.loads(held[-1].payload)["cycle"])
            tap.habit = answering
        return [packet]

    def answering(packet):
        if packet.from_client and len(overtaken) > 5:
            tap.habit = lambda packet: [packet]
            raise ConnectionError
        overtaken.append(overtaken[0])
        return [] if packet.from_client else [packet]

    tap.habit = habit
    station.append(f'[mqtt]\nurl = "{tap.url}"\nevery = "20ms"\n')
    station.start()
    eventually(lambda: listener.raw("history") and large.caught_up(station))
    station.cycles(5)
    assert {row["cycle"] for row in listener.rows()} >= set(range(1, overtaken[0] + 1))


names = st.lists(st.text(min_size=1, max_size=12), min_size=1, max_size=40, unique=True)


@settings(max_examples=25)
@given(names, st.integers(700, 2000), st.data())
def test_the_parts_of_a_row_fit_and_join_in_any_order(names, room_bytes, data):
    def each(strategy, count):
        return data.draw(st.lists(strategy, min_size=count, max_size=count))

    first, last = sorted(each(st.integers(0, len(names)), 2))
    outputs, longest = names[first:last], st.just(-2.2250738585072014e-308)
    quality, modes = (bytes(each(st.integers(0, 3), len(some))) for some in (names, outputs))
    row = Row((1, 2), time.time(), array("d", each(longest | st.floats(), len(names))), quality, modes)
    whole, parts = RowEncoder(names, outputs)(row), list(RowSplitter(names, outputs, room_bytes)(row))
    assert max(map(len, parts)) <= room_bytes and (parts == [whole]) == (len(whole) <= room_bytes)
    joiner = Joiner()
    *early, joined = (joiner.take("telemetry", part) for part in data.draw(st.permutations(parts)))
    assert not any(early) and json.loads(joined) == json.loads(whole)


def test_rows_that_stay_incomplete_are_forgotten():
    def part(cycle, number):
        tables = {"values": {}, "quality": {}, "modes": {}}
        return json.dumps({"run": 1, "cycle": cycle, "part": number, "parts": 2} | tables).encode()

    joiner = Joiner()
    assert not any(joiner.take("telemetry", part(cycle, 1)) for cycle in range(MOST_OPEN + 1))
    assert joiner.take("telemetry", part(MOST_OPEN, 2)) and not joiner.take("telemetry", part(0, 2))
