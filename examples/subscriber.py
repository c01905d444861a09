"""Stores every controller's live and backfilled rows in SQLite, each once.

python subscriber.py rows.sqlite [HOST [PORT]]
"""

import json
import sqlite3
import sys

from paho.mqtt.client import CallbackAPIVersion, Client


def subscribe(client, *_):
    client.subscribe([("edgectl/+/telemetry", 1), ("edgectl/+/history", 1)])


def store(_client, database, message):
    _, controller, kind = message.topic.split("/")
    payload = json.loads(message.payload)
    readings = [
        (controller, row["run"], row["cycle"], row["time"], signal, value, row["quality"][signal])
        for row in (payload["rows"] if kind == "history" else [payload])
        for signal, value in row["values"].items()
    ]
    with database:
        database.executemany("INSERT OR IGNORE INTO readings VALUES (?, ?, ?, ?, ?, ?, ?)", readings)


def main(path, host="127.0.0.1", port="1883"):
    database = sqlite3.connect(path)
    database.execute(
        "CREATE TABLE IF NOT EXISTS readings (controller, run, cycle, time, signal, value, quality, "
        "PRIMARY KEY (controller, run, cycle, signal))"
    )
    # A fixed id and a kept session, so that the broker holds `history` while this program is away.
    client = Client(CallbackAPIVersion.VERSION2, "row-store", clean_session=False, userdata=database)
    client.on_connect, client.on_message = subscribe, store
    client.connect(host, int(port))
    client.loop_forever()


if __name__ == "__main__":
    main(*sys.argv[1:])
