"""The console with 5 and 50 sugar pans, each publishing five times a second, watched in Chromium."""

import shutil
import subprocess
import threading
import time
from contextlib import closing
from statistics import median

import orjson
from playwright.sync_api import sync_playwright

from benchmarks.rig.contenders import cpu_s, workplace
from benchmarks.table import show
from benchmarks.timing import EDGECTL
from edgectl.telemetry.rows import Row, RowEncoder, dumps
from hil.catalog import find_plant
from hil.virtual import VirtualBench
from tests.telemetry.broker import Listener

EVERY_S, WATCH_S = 0.2, 8.0
# The longest wait between two frames, and the time of each poll.
WATCH = """seconds => new Promise(done => {
  performance.clearResourceTimings();
  let [began, last, longest] = [performance.now(), performance.now(), 0];
  const frame = now => {
    [longest, last] = [Math.max(longest, now - last), now];
    if (now - began < seconds * 1000) requestAnimationFrame(frame);
    else done([longest, performance.getEntriesByType("resource").map(entry => entry.duration)]);
  };
  requestAnimationFrame(frame);
})"""


def publish(client, count, stop):
    bench = VirtualBench(find_plant("sugar_pan")(1))
    controller, topics = bench.controller, [f"edgectl/pan{number}" for number in range(count)]
    encode = RowEncoder(list(controller.table.indices), list(controller.outputs))
    for topic in topics:
        client.publish(
            f"{topic}/meta", dumps(controller.describe() | {"every_s": EVERY_S, "commands": False}), 0, True
        )
    while not stop.wait(EVERY_S):
        bench.run(60)
        modes = bytes(output.mode for output in controller.outputs.values())
        row = encode(
            Row((1, bench.frame.cycle), time.time(), controller.table.values, controller.table.quality, modes)
        )
        for topic in topics:
            client.publish(f"{topic}/status", orjson.dumps({"state": "online"}))
            client.publish(f"{topic}/telemetry", row)


def measure(page, count):
    with workplace() as (_, broker), closing(Listener(broker.port)) as source:
        source.client.unsubscribe("#")
        command, stop = [EDGECTL, "console", "--broker", broker.url, "--port", "0"], threading.Event()
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as console:
            try:
                threading.Thread(target=publish, args=(source.client, count, stop)).start()
                url = console.stdout.readline().split()[1]
                for screen, address, ready in (
                    ("overview", "", f".card >> nth={count - 1}"),
                    ("one pan", "#/pan0", "canvas"),
                ):
                    page.goto(url + address)
                    page.wait_for_selector(ready)
                    used_s = cpu_s(console)
                    longest_ms, polls_ms = page.evaluate(WATCH, WATCH_S)
                    yield [
                        count,
                        screen,
                        float(median(polls_ms)),
                        longest_ms,
                        f"{(cpu_s(console) - used_s) / WATCH_S:.0%}",
                    ]
            finally:
                stop.set()
                console.terminate()


def main():
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        rows = [row for count in (5, 50) for row in measure(page, count)]
    show("The console", ["Controllers", "Screen", "Poll ms", "Longest frame ms", "Console's CPU"], rows)


if __name__ == "__main__":
    main()
