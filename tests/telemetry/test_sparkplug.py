"""The payloads are read and written here byte by byte, with no protobuf library."""

import json
import struct
import time
from itertools import pairwise

from tests.helpers import eventually
from tests.runtime.station import LEVEL, SPARE, VALVE

NAME, ALIAS, TIMESTAMP, DATATYPE, HISTORICAL, NULL, PROPERTIES = 1, 2, 3, 4, 5, 7, 9
INT, LONG, DOUBLE, BOOLEAN, STRING = 10, 11, 13, 14, 15


def read_varint(data, place):
    number = shift = 0
    while data[place] & 128:
        number, shift, place = number | (data[place] & 127) << shift, shift + 7, place + 1
    return number | data[place] << shift, place + 1


def fields(data):
    place = 0
    while place < len(data):
        key, place = read_varint(data, place)
        if key & 7 == 1:
            value, place = struct.unpack_from("<d", data, place)[0], place + 8
        else:
            value, place = read_varint(data, place)
            if key & 7 == 2:
                value, place = data[place : place + value], place + value
        yield key >> 3, value


def metrics(data):
    return [dict(fields(value)) for number, value in fields(data) if number == 2]


def by_name(data):
    return {metric[NAME].decode(): metric for metric in metrics(data)}


def properties(metric):
    parts = list(fields(metric[PROPERTIES]))
    keys, values = ([value for number, value in parts if number == wanted] for wanted in (1, 2))
    return {key.decode(): list(fields(value))[-1][1] for key, value in zip(keys, values, strict=True)}


def varint(number):
    return bytes([number & 127 | 128]) + varint(number >> 7) if number > 127 else bytes([number])


def packed(parts):
    def one(number, value):
        if isinstance(value, float):
            return varint(number << 3 | 1) + struct.pack("<d", value)
        if isinstance(value, int):
            return varint(number << 3) + varint(value)
        return varint(number << 3 | 2) + varint(len(value)) + value

    return b"".join(one(*part) for part in parts.items())


class Host:
    def __init__(self, station, listener):
        self.node, self.listener = station.name, listener

    def heard(self, *verbs):
        topics = [f"spBv1.0/mill/{verb}/{self.node}" for verb in verbs]
        return [one.payload for one in self.listener.messages if one.topic in topics]

    def data(self, alias):
        return [metric for data in self.heard("NDATA") for metric in metrics(data) if metric[ALIAS] == alias]

    def write(self, metric, off_s=0):
        payload = packed({1: int((time.time() + off_s) * 1000), 2: packed(metric)})
        self.listener.client.publish(f"spBv1.0/mill/NCMD/{self.node}", payload)

    def state(self, online, stamp_ms):
        self.listener.client.publish(
            "spBv1.0/STATE/scada", json.dumps({"online": online, "timestamp": stamp_ms}), 1, True
        )


def test_an_edge_nodes_life(station, mosquitto, listener):
    station.append(
        f'[mqtt]\nurl = "{mosquitto.url}"\nevery = "20ms"\ncommands = true\nsparkplug.group = "mill"\n'
    )
    host = Host(station, listener)
    station.start()
    first = eventually(lambda: host.heard("NBIRTH"))[0]
    birth = by_name(first)
    assert (dict(fields(first))[3], birth["bdSeq"][LONG], birth["bdSeq"][DATATYPE]) == (0, 0, 4)
    assert (birth["Node Control/Rebirth"][BOOLEAN], ALIAS in birth["Node Control/Rebirth"]) == (0, False)
    assert (birth["level"][DATATYPE], birth["valve/mode"][STRING]) == (10, b"auto")
    assert properties(birth["level"]).items() >= {"engUnit": b"m3", "engHigh": 100.0, "readOnly": 1}.items()

    station.rack.registers[LEVEL] = 31
    changed = eventually(lambda: [one for one in host.data(birth["level"][ALIAS]) if one.get(DOUBLE) == 31])
    assert (NAME in changed[0], properties(changed[0])["Quality"]) == (False, 192)
    host.write({ALIAS: birth["wanted"][ALIAS], DOUBLE: 12.0}, off_s=-60)
    host.write({ALIAS: birth["wanted"][ALIAS], DATATYPE: 3, INT: 2**32 - 5})
    host.write({ALIAS: birth["level"][ALIAS], DOUBLE: 12.0})
    host.write({ALIAS: birth["wanted"][ALIAS], DOUBLE: 70.0})
    host.write({NAME: b"spare/mode", STRING: b"auto"})
    station.reaches(SPARE, 70)
    assert set(station.rack.written(VALVE)) <= {60, 70}
    eventually(lambda: any("-5 is outside" in event["message"] for event in listener.json("events")))
    station.rack.registers[LEVEL] = 200
    lost = eventually(lambda: [one for one in host.data(birth["level"][ALIAS]) if one.get(NULL)])
    assert properties(lost[-1])["Quality"] in (0, 500)
    numbers = [dict(fields(data))[3] for data in host.heard("NBIRTH", "NDATA")]
    assert all(later == (earlier + 1) % 256 for earlier, later in pairwise(numbers))

    host.write({NAME: b"Node Control/Rebirth", BOOLEAN: 1})
    assert by_name(eventually(lambda: host.heard("NBIRTH")[1:])[0])["bdSeq"][LONG] == 0
    station.kill()
    death = eventually(lambda: host.heard("NDEATH"))[0]
    assert (by_name(death)["bdSeq"][LONG], 3 in dict(fields(death))) == (0, False)


def test_rows_wait_in_the_journal_for_the_primary_host(station, mosquitto, listener):
    station.append(f'[mqtt]\nurl = "{mosquitto.url}"\nevery = "20ms"\n')
    station.append('sparkplug = { group = "mill", primary_host = "scada" }\n')
    host = Host(station, listener)
    station.start()
    station.rack.registers[LEVEL] = 44
    eventually(lambda: any(row["values"]["level"] == 44 for row in listener.rows()))
    station.rack.registers[LEVEL] = 45
    station.cycles(5)
    assert not host.heard("NBIRTH", "NDATA")

    host.state(True, 2000)
    birth = by_name(eventually(lambda: host.heard("NBIRTH"))[0])
    past = eventually(lambda: [one for one in host.data(birth["level"][ALIAS]) if one.get(DOUBLE) == 44])
    assert past[0][HISTORICAL] and past[0][TIMESTAMP] < birth["level"][TIMESTAMP]
    host.write({ALIAS: birth["wanted"][ALIAS], DOUBLE: 70.0})
    host.state(False, 1000)
    eventually(lambda: any("commands are off" in event["message"] for event in listener.json("events")))
    station.cycles(10)
    assert not host.heard("NDEATH")

    host.state(False, 2000)
    eventually(lambda: host.heard("NDEATH"))
    host.state(True, 3000)
    assert by_name(eventually(lambda: host.heard("NBIRTH")[1:])[0])["bdSeq"][LONG] == 1
    station.stop()
    assert [by_name(data)["bdSeq"][LONG] for data in eventually(lambda: host.heard("NDEATH")[1:])] == [1]
