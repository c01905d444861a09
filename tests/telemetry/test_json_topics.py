import json
import signal
import socket
import subprocess
import time
from contextlib import closing
from functools import partial

import jsonschema
import pytest

from edgectl.config.mqtt import BrokerSettings
from edgectl.journal.reader import Reader
from edgectl.runtime.daemon import Daemon
from edgectl.telemetry.connection import Connection
from edgectl.telemetry.connector import Connector, Will, readable
from edgectl.telemetry.packet_limit import PacketLimit
from edgectl.telemetry.payloads import BY_TOPIC
from tests.helpers import edgectl, eventually, free_port
from tests.runtime.station import LEVEL, SPARE, VALVE
from tests.telemetry.broker import Listener, Mosquitto, certificate, dated


def publish_to(station, url, more=""):
    station.append(f'[mqtt]\nurl = "{url}"\nevery = "20ms"\n{more}\n')


def settled(station):
    link = station.status()["mqtt"]["json"]
    return link["connected"] and not link["backfilling"]


def journalled(station):
    reader = Reader(station.state_dir)
    rows = {(chunk.run, int(cycle)) for chunk in reader.chunks() for cycle in chunk.cycles}
    return rows, [(event.run, event.seq) for event in reader.events()]


def names(payloads, counter):
    return list(dict.fromkeys((one["run"], one[counter]) for one in payloads))


def test_payloads_follow_their_schemas_and_the_will_says_offline(station, mosquitto, listener):
    publish_to(station, mosquitto.url)
    station.start()
    station.rack.registers[LEVEL] = 200
    eventually(lambda: any(row["quality"]["level"] == "bad" for row in listener.json("telemetry")))
    row = listener.json("telemetry")[-1]
    assert (row["values"]["level"], row["modes"]) == (
        None,
        {"valve": row["modes"]["valve"], "spare": "shadow"},
    )
    assert row["values"].keys() == row["quality"].keys() == listener.json("meta")[0]["signals"].keys()
    assert row["time"].endswith("Z")

    listener.client.publish(f"edgectl/{station.name}/command", json.dumps(dated(id="a", set={"wanted": 1})))
    station.cycles(10)
    assert listener.json("telemetry")[-1]["values"]["wanted"] == 60
    station.kill()
    eventually(lambda: listener.json("status")[-1] == {"state": "offline"})
    for topic in ("status", "meta", "telemetry", "events"):
        schema = json.loads(edgectl("schema", topic).stdout)
        for data in listener.raw(topic)[:3]:
            BY_TOPIC[topic].model_validate_json(data, extra="forbid")
            jsonschema.validate(json.loads(data) | {"of_a_later_release": 1}, schema)
    with closing(Listener(mosquitto.port)) as late:
        eventually(lambda: late.raw("meta") and late.raw("status"))
        assert not late.raw("telemetry")


def test_commands(station, mosquitto, listener):
    publish_to(station, mosquitto.url, "commands = true")
    stored = dated(id="old", set={"wanted": 11})
    listener.client.publish(f"edgectl/{station.name}/command", json.dumps(stored), 1, retain=True)
    station.start()
    assert "retained" in eventually(lambda: listener.json("reply"))[0]["error"]

    good = dated(id="a1", set={"wanted": 70})
    assert listener.ask(station.name, good) == {"id": "a1", "ok": True}
    station.reaches(VALVE, 70)
    assert "retained" in listener.ask(station.name, dated(id="r", set={"wanted": 12}), retain=True)["error"]
    listener.client.publish(f"edgectl/{station.name}/command", b"", 1, retain=True)
    for payload, command_id, why in [
        (good, "a1", "repeated"),
        (dated(-45, id="b", set={"wanted": 13}), "b", "in the past"),
        (dated(45, id="c", set={"wanted": 13}), "c", "in the future"),
        ({"id": "d", "set": {"wanted": 13}}, "d", "time"),
        ({"id": "e", "time": "2030-01-01T00:00:00", "set": {"wanted": 13}}, "e", "timezone"),
        (dated(id="f", set={"wanted": 101}), "f", "outside its limits"),
        (dated(id="g", set={"wanted": 13, "level": 1}), "g", "edit the config and reload"),
        (dated(id="h", set={"wanted": "13"}), "h", "not a number"),
        (dated(id="i", set={"wanted": float("nan")}), None, "malformed"),
        (dated(id="j", set={"wanted": 13}, mode={"valve": "manual"}), "j", "exactly one"),
        (dated(id="k", mode={"valve": "turbo"}), "k", "malformed"),
        (dated(id={"a": 1}, ack=[]), None, "malformed"),
        (dated(id=2**100, ack=[]), None, "malformed"),
        (json.dumps(dated(id="l", set={"wanted": 13}))[:-1] + ', "set": {"wanted": 14}}', "l", "twice"),
        (json.dumps(good).encode("utf-8-sig"), "a1", "repeated"),
        (b"\xff\x00", None, "malformed"),
        (b"[" * 9000, None, "malformed"),
        (b" " * 100_000, None, "bytes"),
    ]:
        reply = listener.ask(station.name, payload)
        assert (reply["id"], reply["ok"], why in reply["error"]) == (command_id, False, True), reply
    assert set(station.rack.written(VALVE)) == {60, 70}

    for _ in range(1000):
        listener.client.publish(f"edgectl/{station.name}/command", b"noise")
    eventually(lambda: station.status()["mqtt"]["json"]["refused_commands"] > 1000)
    listener.client.publish(
        f"edgectl/{station.name}/command", json.dumps(dated(id="m", mode={"spare": "auto"}))
    )
    station.reaches(SPARE, 70)
    assert len([event for event in listener.json("events") if event["state"] == "refused"]) < 200

    station.stop()
    station.start()
    assert "repeated" in listener.ask(station.name, good)["error"]


def test_a_silent_outage_and_a_restart_lose_nothing(station, cable, listener):
    publish_to(station, cable.url, 'keepalive = "1s"')
    station.start()
    eventually(lambda: listener.raw("telemetry"))
    cable.silent = True
    station.cli("set", "wanted", "70")
    eventually(lambda: cable.connections > 1)
    station.cli("set", "wanted", "71")
    station.stop()
    cable.silent = False
    station.start()
    eventually(lambda: listener.raw("history") and settled(station))
    rows, events = journalled(station)
    eventually(lambda: rows <= set(names(listener.rows(), "cycle")))
    assert names(listener.json("events"), "seq")[: len(events)] == events
    assert not any("gap" in history for history in listener.json("history"))
    live = {(row["run"], row["cycle"]): row for row in listener.json("telemetry")}
    assert all(live.get((row["run"], row["cycle"]), row) == row for row in listener.rows())


@pytest.mark.slow
def test_a_stalled_broker_is_owed_rows_and_not_queued_for(station, mosquitto, listener):
    publish_to(station, mosquitto.url)
    station.start()
    eventually(lambda: listener.raw("telemetry"))
    mosquitto.process.send_signal(signal.SIGSTOP)
    eventually(lambda: "system.mqtt" in station.alarms())
    last = station.status()["cycle"]
    mosquitto.process.send_signal(signal.SIGCONT)
    eventually(lambda: {row["cycle"] for row in listener.rows()} >= set(range(1, last)))
    assert last - 1 not in {row["cycle"] for row in listener.json("telemetry")}


def test_rows_that_the_journal_no_longer_has_are_reported(station, mosquitto, listener):
    publish_to(station, f"mqtt://127.0.0.1:{free_port()}")
    station.start()
    station.stop()
    for path in station.state_dir.glob("journal*"):
        path.unlink()
    station.path.write_text(station.path.read_text().partition("[mqtt]")[0])
    publish_to(station, mosquitto.url)
    station.start()
    gap = eventually(lambda: listener.json("history"))[0]["gap"]
    assert gap == {"after": {"run": 1, "cycle": 0}, "before": {"run": 2, "cycle": 1}}
    eventually(lambda: any(event["state"] == "gap" for event in listener.json("events")))


def test_the_broker_is_not_blamed_for_the_daemons_own_stall(station, mosquitto, monkeypatch):
    publish_to(station, mosquitto.url)
    with closing(Daemon(station.path, station.state_dir)) as daemon:
        daemon.start()
        eventually(
            lambda: daemon.cycle() or daemon.rest() or daemon.view.status()["mqtt"]["json"]["connected"]
        )
        monkeypatch.setattr("edgectl.telemetry.feed.monotonic", lambda: time.monotonic() + 60)
        assert daemon._publisher.problem is None


def test_a_lost_broker_is_noticed_by_a_daemon_whose_cycles_leave_no_slack(station, mosquitto):
    publish_to(station, mosquitto.url)
    with closing(Daemon(station.path, station.state_dir)) as daemon:

        def is_connected(cycles):
            for _ in range(cycles):
                daemon.cycle()
                time.sleep(max(daemon.clock.due_s - daemon.clock.now(), 0))
                daemon.rest()
            return daemon.view.status()["mqtt"]["json"]["connected"]

        daemon.start()
        eventually(lambda: is_connected(20))
        mosquitto.close()
        for _ in range(3):  # Rows are left unsent before the publisher's next turn.
            daemon.cycle()
            time.sleep(0.02)
        assert not is_connected(50)


def test_what_a_strict_broker_refuses_is_alarmed_and_still_owed(station, program, tmp_path):
    rights = tmp_path / "rights"
    rights.write_text("topic read edgectl/#\n")
    strict = f"acl_file {rights}\nmax_packet_size 8000\nmax_inflight_messages 2\n"
    with (
        closing(Mosquitto(program("mosquitto"), tmp_path, strict)) as broker,
        closing(Listener(broker.port)) as seen,
    ):
        publish_to(station, broker.url)
        station.start(cycles=60)
        alarm = eventually(lambda: station.alarms().get("system.mqtt"), within_s=30)
        assert f"edgectl/{station.name}/meta: Not authorized" in alarm["message"]
        rights.write_text("topic readwrite edgectl/#\n")
        broker.process.send_signal(signal.SIGHUP)
        eventually(lambda: {row["cycle"] for row in seen.rows()} >= set(range(1, 61)), within_s=30)
        # The rights may change with an event in flight, which then comes before those that were refused.
        assert seen.raw("meta")
        eventually(lambda: "started" in [event["state"] for event in seen.json("events")])
        assert min(seen.json("events"), key=lambda event: event["seq"])["state"] == "started"
        eventually(lambda: station.alarms()["system.mqtt"]["state"] == "cleared")


def test_no_more_is_in_flight_than_the_broker_allows(program, tmp_path):
    with closing(Mosquitto(program("mosquitto"), tmp_path, "max_inflight_messages 2\n")) as broker:
        connector = Connector(BrokerSettings(url=broker.url), tmp_path, "tester")
        connection = Connection(
            connector, lambda: Will("status", b"", retain=False), [], PacketLimit(None, print)
        )
        eventually(connection.try_to_connect)
        sent, confirmed = [], []
        connection.client.on_log = lambda client, data, level, line: sent.append("Sending PUBLISH" in line)
        for number in range(5):
            connection.deliver("events", b"{}", partial(confirmed.append, number))
        assert sum(sent) == 2
        connection.close(time.monotonic() + 60)
        assert confirmed == [0, 1, 2, 3, 4]


def test_one_read_takes_one_packet_however_many_are_in_flight(mosquitto, tmp_path):
    """With the test above, this guards the private members of paho that the connector uses."""
    connector = Connector(BrokerSettings(url=mosquitto.url), tmp_path, "tester")
    connection = Connection(
        connector, lambda: Will("status", b"", retain=False), [], PacketLimit(None, print)
    )
    eventually(connection.try_to_connect)
    confirmed, link = [], connection.client.socket()
    for number in range(5):
        connection.deliver("events", b"{}", partial(confirmed.append, number))
    eventually(lambda: readable(connection.client) and link.recv(100, socket.MSG_PEEK).count(0x40) == 5)
    assert (connection.read(), confirmed) == (True, [0])
    mosquitto.process.kill()
    eventually(lambda: connection.read() and not connection.client.socket())
    connection.drop("the test is over")


def test_newer_progress_is_refused_at_the_start_and_not_by_a_later_reload(station):
    station.state_dir.mkdir()
    (station.state_dir / "mqtt.json").write_text('{"format": 2}')
    refused = subprocess.run(["edgectl", "run", station.path], capture_output=True, text=True, timeout=30)
    assert (refused.returncode, "newer edgectl" in refused.stderr, station.rack.writes) == (2, True, [])


def test_tls_is_verified_and_the_password_is_kept_nowhere(station, program, tmp_path):
    openssl, port, secret = program("openssl"), free_port(), "correct horse 电池"
    signed = ["-CA", tmp_path / "ca.pem", "-CAkey", tmp_path / "ca.key"]
    certificate(openssl, tmp_path, "ca")
    certificate(openssl, tmp_path, "stranger")
    certificate(openssl, tmp_path, "broker", *signed, "-addext", "subjectAltName=IP:127.0.0.1")
    certificate(openssl, tmp_path, "client", *signed)
    subprocess.run([program("mosquitto_passwd"), "-b", "-c", tmp_path / "users", "pan", secret], check=True)
    secured = (
        f"listener {port} 127.0.0.1\ncafile {tmp_path}/ca.pem\ncertfile {tmp_path}/broker.pem\n"
        f"keyfile {tmp_path}/broker.key\nrequire_certificate true\npassword_file {tmp_path}/users\n"
    )
    keys = 'username = "pan"\npassword_file = "password"\nca_file = "stranger.pem"\n'
    publish_to(
        station,
        f"mqtts://127.0.0.1:{port}",
        keys + 'certificate_file = "client.pem"\nkey_file = "client.key"',
    )
    assert "mqtt.password_file" in station.cli("check").stderr
    (tmp_path / "password").write_text("wrong")

    def fails_with(text):
        return eventually(lambda: text in (station.status()["mqtt"]["json"]["error"] or ""))

    with (
        closing(Mosquitto(program("mosquitto"), tmp_path, secured)) as broker,
        closing(Listener(broker.port)) as seen,
    ):
        station.start()
        fails_with("certificate verify failed")
        station.edit("stranger.pem", "ca.pem")
        station.edit("mqtts://127.0.0.1", "mqtts://localhost")
        station.cli("reload")
        fails_with("mismatch")
        station.edit("mqtts://localhost", "mqtts://127.0.0.1")
        station.cli("reload")
        fails_with("Not authorized")
        (tmp_path / "password").write_text(f"\ufeff{secret}\r\n")
        eventually(lambda: seen.raw("telemetry"))
        station.stop()
    reader = Reader(station.state_dir)
    kept = [path.read_bytes() for path in (station.log_path, *station.state_dir.iterdir())]
    kept += [data for setup in reader.setups() for data in reader.files(setup).values()]
    assert not any(b"horse" in data for data in [*kept, *(one.payload for one in seen.messages)])
