"""The normative statements of Sparkplug 3.0 for an edge node. Each test is named by a statement's id.

They judge the packets of two lives: one over MQTT 5, and one over MQTT 3.1.1 with so small a packet limit
that the node needs devices. `pytest -k payloads-nbirth-qos` picks one statement.

These do not apply:
- Statements for hosts and brokers, among them all on the form of NCMD, DCMD and STATE messages.
- Those on templates and data sets, which are not used.
- Those on DDEATH: a device here is a share of the metrics, and lives as long as its node.
- Those that ask for ids to be unique across a plant, which is the user's part.

One is broken on purpose: `payloads-metric-datatype-not-req`, a SHOULD NOT. See `ChangeEncoder`.
"""

import time
from contextlib import closing
from itertools import pairwise

import pytest
from paho.mqtt.client import MQTTMessage
from pydantic import ValidationError

from edgectl.config.mqtt import SparkplugSettings
from edgectl.runtime.daemon import Daemon
from tests.helpers import eventually
from tests.telemetry.broker import Mosquitto
from tests.telemetry.host import (
    ALIAS,
    BOOLEAN,
    DATATYPE,
    HISTORICAL,
    LONG,
    NAME,
    NULL,
    PROPERTIES,
    TIMESTAMP,
    Host,
    by_name,
    fields,
    metrics,
    packed,
)
from tests.telemetry.node_life import (
    BIRTHS,
    DATA,
    METRIC,
    PROPERTY_FIELDS,
    REBIRTH,
    SENT_AT,
    SEQ,
    TOTAL,
    birth_number,
    live,
    value,
    verb,
)
from tests.telemetry.tap import CONNECT, DISCONNECT, PUBLISH, SUBSCRIBE


@pytest.fixture(scope="module")
def lives(program, tmp_path_factory):
    made = {}
    for version in (5, 4):
        folder = tmp_path_factory.mktemp("life")
        with closing(Mosquitto(program("mosquitto"), folder)) as mosquitto:
            made[version] = live(folder, mosquitto, version)
    return made


STATEMENTS = {}


def states(ids, *, only=None):
    """Make a function the test of some statements, on both lives or `only` that of one protocol level."""

    def register(check):
        for one in ids.split():
            assert one not in STATEMENTS
            STATEMENTS[one] = check, only
        return check

    return register


WITH_DEVICES = 4


@states(
    """topic-structure topic-structure-namespace-a
    topic-structure-namespace-device-id-non-associated-message-types"""
)
@states(
    """topics-nbirth-topic topics-ndata-topic topics-ndeath-topic
    message-flow-edge-node-birth-publish-nbirth-topic"""
)
def node_topics(life):
    topics = {packet.topic for packet in life.packets if (verb(packet) or "D")[0] != "D"}
    assert topics == {f"spBv1.0/mill/{one}/{life.node}" for one in ("NBIRTH", "NDATA", "NDEATH")}


@states(
    """topics-dbirth-topic topics-ddata-topic message-flow-device-birth-publish-dbirth-topic
    message-flow-device-birth-publish-dbirth-match-edge-node-topic
    topic-structure-namespace-valid-device-id
    topic-structure-namespace-device-id-associated-message-types
    topic-structure-namespace-unique-device-id intro-device-id-string intro-device-id-chars""",
    only=WITH_DEVICES,
)
def device_topics(life):
    for session in life.sessions():
        born = [packet.topic for packet in session if verb(packet) == "DBIRTH"]
        assert born == [f"spBv1.0/mill/DBIRTH/{life.node}/part{number}" for number in (1, 2)]
        assert {packet.topic.replace("DDATA", "DBIRTH") for packet in life.sent("DDATA")} <= set(born)


@states("topic-structure-namespace-valid-group-id topic-structure-namespace-valid-edge-node-id", only=5)
@states(
    """intro-group-id-string intro-group-id-chars intro-edge-node-id-string intro-edge-node-id-chars""",
    only=5,
)
def reserved_characters(_life):
    for character in "+/#\0\ud800":
        for ids in ({"group": f"a{character}"}, {"group": "a", "node": f"a{character}"}):
            with pytest.raises(ValidationError):
                SparkplugSettings(**ids)


@states("principles-persistence-clean-session-311", only=4)
@states("principles-persistence-clean-session-50", only=5)
def clean_sessions(life):
    for connect, *_ in life.connections():
        # The one property is the packet limit, so the session expiry is 0.
        assert (connect.version, connect.flags & 2, connect.properties[:1], len(connect.properties)) in (
            (4, 2, b"", 0),
            (5, 2, b"\x27", 5),
        )


@states(
    """message-flow-edge-node-birth-publish-will-message
    message-flow-edge-node-birth-publish-will-message-topic
    message-flow-edge-node-birth-publish-will-message-qos payloads-ndeath-will-message
    message-flow-edge-node-birth-publish-will-message-will-retained payloads-ndeath-will-message-qos
    payloads-ndeath-will-message-retain"""
)
def wills(life):
    wills = {(packet.topic, packet.qos, packet.retain) for packet in life.of_kind(CONNECT)}
    assert wills == {(f"spBv1.0/mill/NDEATH/{life.node}", 1, False)}


@states("topics-ndeath-payload topics-ndeath-seq payloads-ndeath-seq")
@states("message-flow-edge-node-birth-publish-will-message-payload")
def deaths(life):
    for packet in life.of_kind(CONNECT) + life.sent("NDEATH"):
        [metric] = metrics(packet.payload)
        assert (metric[NAME], metric[DATATYPE], SEQ in dict(fields(packet.payload))) == (b"bdSeq", 4, False)


@states("topics-nbirth-bdseq-increment message-flow-edge-node-birth-publish-will-message-payload-bdSeq")
def birth_numbers_count_connect_packets(life):
    numbers = list(map(birth_number, life.of_kind(CONNECT)))
    assert numbers == [
        (life.first_birth_number + step) % 256 for step in range(2 if life.version == 5 else 4)
    ]


@states(
    """topics-nbirth-bdseq-included topics-nbirth-bdseq-matching payloads-nbirth-bdseq
    payloads-nbirth-bdseq-repeat payloads-ndeath-bdseq
    message-flow-edge-node-birth-publish-nbirth-payload-bdSeq
    operational-behavior-data-commands-rebirth-action-3"""
)
def birth_numbers_match_the_will(life):
    for connect, *rest in life.connections():
        found = [by_name(one.payload)["bdSeq"] for one in rest if verb(one) in ("NBIRTH", "NDEATH")]
        assert {(one[DATATYPE], one[LONG]) for one in found} == {(4, birth_number(connect))}


@states("message-flow-edge-node-birth-publish-connect principles-birth-certificates-order")
def the_birth_comes_first(life):
    assert [next(filter(None, map(verb, one))) for one in life.connections()] == ["NBIRTH", "NBIRTH"]


def subscribes_before(life, wanted, topic):
    for connection in life.connections():
        early = connection[: list(map(verb, connection)).index(wanted)]
        assert (f"spBv1.0/{topic}", 1) in {(one.topic, one.qos) for one in early if one.kind == SUBSCRIBE}


@states("message-flow-edge-node-ncmd-subscribe")
def node_commands(life):
    subscribes_before(life, "NBIRTH", f"mill/NCMD/{life.node}")


@states("message-flow-device-dcmd-subscribe", only=WITH_DEVICES)
def device_commands(life):
    subscribes_before(life, "DBIRTH", f"mill/DCMD/{life.node}/+")


@states("operational-behavior-primary-application-state-with-multiple-servers-state-subs")
@states("message-flow-edge-node-birth-publish-phid-wait-id")
def only_the_primary_host_is_heard(life):
    subscribes_before(life, "NBIRTH", "STATE/scada")
    assert {one.topic for one in life.packets if "/STATE/" in one.topic} == {"spBv1.0/STATE/scada"}


@states(
    """message-flow-edge-node-birth-publish-phid-wait message-flow-edge-node-birth-publish-phid-wait-online"""
)
@states("operational-behavior-edge-node-birth-sequence-wait")
def the_birth_waits_for_the_host(life):
    first = life.packets.index(life.sent("NBIRTH")[0])
    assert [one.payload[:16] for one in life.packets[:first] if one.kind == PUBLISH] == [
        b'{"online": false',
        b'{"online": "yes"',
        b'{"online": true,',
    ]


@states("message-flow-edge-node-birth-publish-phid-wait-timestamp")
def an_old_online_is_ignored(life):
    assert "NBIRTH" not in life.after(1500, "true") and "NBIRTH" in life.after(3000, "true")


@states("operational-behavior-edge-node-termination-host-offline-timestamp")
def an_old_offline_is_ignored(life):
    sent = set(life.after(1000, "false"))
    assert sent & set(DATA) and not sent & {"NDEATH", DISCONNECT}


@states(
    """message-flow-edge-node-birth-publish-phid-offline
    operational-behavior-edge-node-termination-host-offline
    operational-behavior-edge-node-termination-host-offline-reconnect
    operational-behavior-primary-application-state-with-multiple-servers-walk
    operational-behavior-primary-application-state-with-multiple-servers-single-server"""
)
def it_leaves_with_the_host_and_only_then_connects_again(life):
    sent = life.after(2000, "false")
    assert sent[sent.index("NDEATH") :][:3] == ["NDEATH", DISCONNECT, CONNECT]


@states("payloads-ndeath-will-message-publisher-disconnect-mqtt311", only=4)
@states("payloads-ndeath-will-message-publisher-disconnect-mqtt50", only=5)
@states(
    """operational-behavior-edge-node-intentional-disconnect-ndeath payloads-ndeath-will-message-publisher
    operational-behavior-edge-node-intentional-disconnect-packet"""
)
def goodbyes(life):
    for connection in life.connections():
        *_, death, last = (packet for packet in connection if packet.from_client)
        reason = b"\x04" if life.version == 5 else b""
        assert (verb(death), last.kind, last.payload) == ("NDEATH", DISCONNECT, reason)


@states(
    """topics-nbirth-mqtt topics-ndata-mqtt topics-dbirth-mqtt topics-ddata-mqtt payloads-nbirth-qos
    payloads-nbirth-retain payloads-ndata-qos payloads-ndata-retain payloads-dbirth-qos
    payloads-dbirth-retain payloads-ddata-qos payloads-ddata-retain
    message-flow-edge-node-birth-publish-nbirth-qos message-flow-edge-node-birth-publish-nbirth-retained
    message-flow-device-birth-publish-dbirth-qos message-flow-device-birth-publish-dbirth-retained"""
)
def at_most_once_and_not_retained(life):
    assert {(packet.qos, packet.retain) for packet in life.sent(*BIRTHS, *DATA)} == {(0, False)}


@states(
    """topics-nbirth-seq-num topics-ndata-seq-num topics-dbirth-seq topics-ddata-seq-num
    payloads-nbirth-seq payloads-ndata-seq payloads-ndata-seq-inc payloads-dbirth-seq
    payloads-dbirth-seq-inc payloads-ddata-seq payloads-ddata-seq-inc
    payloads-sequence-num-always-included payloads-sequence-num-req-nbirth
    payloads-sequence-num-incrementing message-flow-edge-node-birth-publish-nbirth-payload-seq
    message-flow-device-birth-publish-dbirth-payload-seq"""
)
def sequence_numbers(life):
    assert len(life.sessions()[0]) > 256
    for session in life.sessions():
        assert [dict(fields(one.payload))[SEQ] for one in session] == [
            step % 256 for step in range(len(session))
        ]


@states(
    """topics-nbirth-timestamp topics-ndata-timestamp topics-dbirth-timestamp topics-ddata-timestamp
    payloads-nbirth-timestamp payloads-ndata-timestamp payloads-dbirth-timestamp
    payloads-ddata-timestamp payloads-timestamp-in-UTC"""
)
def payloads_say_when_they_were_sent(life):
    for packet in life.sent(*BIRTHS, *DATA):
        assert -0.001 < packet.wall_s - dict(fields(packet.payload))[SENT_AT] / 1e3 < 10


@states("payloads-name-birth-data-requirement payloads-metric-timestamp-in-UTC")
def metrics_have_times(life):
    first_s, last_s = life.packets[0].wall_s, life.packets[-1].wall_s
    assert all(first_s - 120 < one[TIMESTAMP] / 1e3 < last_s + 0.001 for one in life.metrics(*BIRTHS, *DATA))


@states("operational-behavior-data-publish-nbirth-order operational-behavior-data-publish-dbirth-order")
def live_values_are_in_order(life):
    for session in life.sessions():
        stamps = [
            one[TIMESTAMP] for packet in session for one in metrics(packet.payload) if HISTORICAL not in one
        ]
        assert stamps == sorted(stamps)


@states(
    """payloads-dbirth-order payloads-ndata-order payloads-ddata-order
    message-flow-device-birth-publish-nbirth-wait operational-behavior-data-commands-rebirth-action-2"""
)
def all_births_come_before_any_data(life):
    births = ["NBIRTH"] + ["DBIRTH"] * (2 if life.version == WITH_DEVICES else 0)
    for session in life.sessions():
        verbs = list(map(verb, session))
        assert verbs[: len(births)] == births and set(verbs[len(births) :]) <= set(DATA)


@states(
    """topics-nbirth-rebirth-metric payloads-nbirth-rebirth-req
    operational-behavior-data-commands-rebirth-name
    operational-behavior-data-commands-rebirth-name-aliases
    operational-behavior-data-commands-rebirth-datatype operational-behavior-data-commands-rebirth-value"""
)
def the_rebirth_metric(life):
    for packet in life.sent("NBIRTH"):
        metric = by_name(packet.payload)[REBIRTH.decode()]
        assert (metric[DATATYPE], metric[BOOLEAN], ALIAS in metric) == (11, 0, False)


@states(
    """message-flow-edge-node-birth-publish-nbirth-payload message-flow-device-birth-publish-dbirth-payload"""
)
def births_are_protobuf(life):
    for packet in life.sent(*BIRTHS):
        assert {number for number, _ in fields(packet.payload)} == {SENT_AT, METRIC, SEQ}


@states(
    """topics-nbirth-metrics topics-dbirth-metrics payloads-metric-datatype-req
    payloads-metric-datatype-value payloads-metric-datatype-value-type payloads-name-requirement
    operational-behavior-data-publish-nbirth-values operational-behavior-data-publish-dbirth-values"""
)
def births_have_names_types_and_present_values(life):
    for metric in life.metrics(*BIRTHS):
        assert metric[NAME] and (value(metric) is None) == (metric.get(NULL) == 1)
    for name, expected in ((b"level", [30, 32, 32]), (b"wanted", [60, 70, 70])):
        assert [value(one) for one in life.metrics(*BIRTHS) if one[NAME] == name] == expected
    assert any(NULL in one for one in life.metrics(*BIRTHS))


@states("payloads-alias-birth-requirement payloads-alias-uniqueness case-sensitivity-metric-names")
def names_and_aliases_are_unique(life):
    for session in life.sessions():
        born = [one for packet in session if verb(packet) in BIRTHS for one in metrics(packet.payload)]
        own = [one for one in born if one[NAME] not in (b"bdSeq", REBIRTH)]
        assert len({one[NAME].lower() for one in own}) == len({one[ALIAS] for one in own}) == len(own)


@states(
    """topics-nbirth-metric-reqs topics-dbirth-metric-reqs operational-behavior-data-publish-nbirth
    operational-behavior-data-publish-dbirth payloads-alias-data-cmd-requirement"""
)
def data_has_only_the_aliases_of_its_birth(life):
    born = {}
    for packet in life.sent(*BIRTHS, *DATA):
        device, found = tuple(packet.topic.split("/")[4:]), metrics(packet.payload)
        if verb(packet) in BIRTHS:
            born[device] = {one[ALIAS] for one in found if ALIAS in one}
        else:
            assert all(one[ALIAS] in born[device] and NAME not in one for one in found)


@states(
    """topics-ndata-payload topics-ddata-payload operational-behavior-data-publish-nbirth-change
    operational-behavior-data-publish-dbirth-change principles-rbe-recommended"""
)
def data_has_every_change_and_nothing_else(life):
    series, begun = {}, set()
    for packet in life.sessions()[0]:
        assert metrics(packet.payload)
        for metric in (live := [one for one in metrics(packet.payload) if HISTORICAL not in one]):
            earlier = series.setdefault(metric.get(ALIAS, metric.get(NAME)), [])
            # If a cycle passes during the births, its row goes as history, and the first data is whole.
            if packet.topic in begun or not earlier or value(earlier[-1]) != value(metric):
                earlier.append(metric)
        if live:
            begun.add(packet.topic)
    values = {ones[0][NAME]: list(map(value, ones)) for ones in series.values()}
    assert (values[b"level"], values[b"wanted"]) == ([30, 31, None, 32], [60, 70])
    readings = ([(value(one), one.get(PROPERTIES)) for one in ones] for ones in series.values())
    assert all(earlier != later for ones in readings for earlier, later in pairwise(ones))


def property_sets(life):
    for data in {one[PROPERTIES] for one in life.metrics(*BIRTHS, *DATA) if PROPERTIES in one}:
        keys, values = ([part for number, part in fields(data) if number == wanted] for wanted in (1, 2))
        yield dict(zip(keys, (dict(fields(one)) for one in values), strict=True))


@states(
    """payloads-propertyset-keys-array-size payloads-propertyset-values-array-size
    payloads-metric-propertyvalue-type-req payloads-metric-propertyvalue-type-type
    payloads-metric-propertyvalue-type-value"""
)
def each_property_has_a_key_a_type_and_a_value(life):
    found = [one for properties in property_sets(life) for one in properties.values()]
    assert found and all(one.keys() == {1, PROPERTY_FIELDS[one[1]]} for one in found)


@states("payloads-propertyset-quality-value-type payloads-propertyset-quality-value-value")
def quality_codes(life):
    found = {(one[b"Quality"][1], one[b"Quality"][3]) for one in property_sets(life) if b"Quality" in one}
    assert {(3, 0), (3, 192)} <= found <= {(3, 0), (3, 192), (3, 500)}


@pytest.mark.parametrize("statement", sorted(STATEMENTS))
def test_statement(statement, lives):
    check, only = STATEMENTS[statement]
    for version in [only] if only else lives:
        check(lives[version])


def test_operational_behavior_data_commands_rebirth_action_1(station, mosquitto, listener):
    """Here the test steps the daemon, so that a cycle surely comes between the request and the birth."""
    station.rack.registers[1] = 1
    station.append(f'{TOTAL}[mqtt]\nurl = "{mosquitto.url}"\nevery = "20ms"\nsparkplug.group = "mill"\n')
    host = Host(station, listener)
    with closing(Daemon(station.path, station.state_dir)) as daemon:
        daemon.start()
        eventually(lambda: daemon.cycle() or daemon.rest() or host.heard("NDATA"))
        request = MQTTMessage(topic=f"spBv1.0/mill/NCMD/{station.name}".encode())
        request.payload = packed({METRIC: packed({NAME: REBIRTH, BOOLEAN: 1})})
        daemon._publisher._feeds["sparkplug"].receive(request)
        time.sleep(0.002)
        asked_ms = time.time() * 1e3
        eventually(lambda: daemon.cycle() or daemon.rest() or host.heard("NBIRTH")[1:])
    heard = host.heard("NBIRTH", "NDATA")
    before = heard[: heard.index(host.heard("NBIRTH")[1])]
    assert max(dict(fields(data))[SENT_AT] for data in before) < asked_ms
