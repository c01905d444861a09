"""Sample-to-actuate latency and CPU per cycle, beside the plain script, with journal, alarms and MQTT on."""

from benchmarks.rig.contenders import commands, compare, workplace
from benchmarks.rig.devices import devices
from benchmarks.rig.job import write_job
from benchmarks.table import show

TAGS = 32
# The plain script could not keep a shorter cycle with eight devices.
CASES = {
    "One instant device, 10 ms cycle": (1, 0.0, 0.01),
    "Eight 2 ms devices, 50 ms cycle": (8, 0.002, 0.05),
}


def main():
    for title, (count, delay_s, cycle_s) in CASES.items():
        with workplace() as (folder, broker), devices(count, TAGS, delay_s) as field:
            write_job(folder, field.ports, TAGS, cycle_s, broker.port)
            figures = compare(commands(folder), field)
        plain = figures["plain script"]
        header = ["", "Latency µs", "p99 µs", "CPU µs a cycle", "MiB", "Start s", "Latency gain", "CPU gain"]
        rows = [
            [name, *one, plain.latency_us / one.latency_us, plain.cpu_us / one.cpu_us]
            for name, one in figures.items()
        ]
        show(title, header, rows)


if __name__ == "__main__":
    main()
