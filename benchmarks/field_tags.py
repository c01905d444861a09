"""The CPU time to poll, decode and check float32 tags, beside a plain pymodbus loop. Nothing is published."""

import statistics
from contextlib import closing
from time import monotonic, sleep, thread_time

from pymodbus.client import ModbusTcpClient

from benchmarks.field_devices import field_settings, serving
from benchmarks.table import show
from firmware_io.scanner import Scanner

CYCLE_S = 0.1
CYCLES = 40
TAGS_PER_READ = 62


def plain_poll(client, tags):
    values = []
    for first in range(0, tags, TAGS_PER_READ):
        count = 2 * min(TAGS_PER_READ, tags - first)
        registers = client.read_input_registers(2 * first, count=count).registers
        pairs = (registers[at : at + 2] for at in range(0, count, 2))
        values += [client.convert_from_registers(pair, client.DATATYPE.FLOAT32) for pair in pairs]
    return values


def cpu_s(action):
    sleep(CYCLE_S / 2)  # Caches are cold at a real period.
    began = thread_time()
    action()
    return thread_time() - began


def measure(port, tags):
    scanner = Scanner(*field_settings([port], tags), {}, CYCLE_S)
    with closing(scanner), ModbusTcpClient("127.0.0.1", port=port) as client:
        scanner.warm_up(monotonic() + 10)
        actions = (lambda: scanner.scan(monotonic() + 10, monotonic()), lambda: plain_poll(client, tags))
        times_s = [[cpu_s(action) for action in actions] for _ in range(CYCLES)]
        if list(scanner.values) != plain_poll(client, tags):
            raise SystemExit("the two clients read different values")
    ours_s, plain_s = map(statistics.median, zip(*times_s, strict=True))
    return tags, 1e3 * ours_s, 1e3 * plain_s, f"{plain_s / ours_s:.1f}x"


def main():
    with serving(["healthy"]) as (port,):
        rows = [measure(port, tags) for tags in (100, 1_000, 10_000)]
    show("CPU for one poll of every tag", ("Tags", "edgectl, ms", "pymodbus, ms", "Ratio"), rows)


if __name__ == "__main__":
    main()
