"""CPU to poll and publish 1,000 tags, beside the plain script and modpoll. edgectl also journals them."""

from benchmarks import PEERS
from benchmarks.rig.contenders import commands, compare, workplace
from benchmarks.rig.devices import devices
from benchmarks.rig.job import write_job
from benchmarks.table import show
from benchmarks.timing import EDGECTL

TAGS_PER_READ = 61  # The most that modpoll takes.
MODPOLL = PEERS / "modpoll/bin/modpoll"


def modpoll(folder, tags, cycle_s, port, broker_port):
    lines = ["device,d0,1"]
    for tag in range(tags):
        if tag % TAGS_PER_READ == 0:
            lines.append(f"poll,input_register,{2 * tag},{2 * min(TAGS_PER_READ, tags - tag)},BE_BE")
        lines.append(f"ref,t{tag},{2 * tag},float32,r")
    (folder / "modpoll.csv").write_text("\n".join(lines))
    device = f"-d -r {cycle_s} --interval 0 --tcp 127.0.0.1 --tcp-port {port}"
    broker = f"--mqtt-version 5.0 --mqtt-host 127.0.0.1 --mqtt-port {broker_port}"
    return [MODPOLL, "-f", folder / "modpoll.csv", *device.split(), *broker.split()]


def variant(folder, table, line):
    path = folder / f"{table}.toml"
    path.write_text((folder / "job.toml").read_text().replace(f"[{table}]", f"[{table}]\n{line}"))
    return [EDGECTL, "run", path]


def main():
    rows = []
    for tags, cycle_s, duration_s in ((1_000, 0.1, 5.0), (1_000, 0.2, 8.0), (10_000, 0.5, 8.0)):
        with workplace() as (folder, broker), devices(1, tags, 0.0) as field:
            write_job(folder, field.ports, tags, cycle_s, broker.port, controls=False)
            contenders = commands(folder) | {
                "modpoll": modpoll(folder, tags, cycle_s, *field.ports, broker.port)
            }
            contenders["edgectl, max_pending = 16"] = variant(folder, "devices.d0", "max_pending = 16")
            contenders["edgectl, with Sparkplug too"] = variant(folder, "mqtt", 'sparkplug.group = "mill"')
            figures = compare(contenders, field, duration_s, rounds=2)
        case, ours = f"{tags:,} every {cycle_s} s", figures["edgectl"].cpu_us
        rows += [
            [case, name, one.cpu_us / tags, one.cpu_us / ours, one.memory_mib, one.start_s]
            for name, one in figures.items()
        ]
    show("Polled and published", ["Tags", "", "CPU ms per 1,000", "Times edgectl's", "MiB", "Start s"], rows)


if __name__ == "__main__":
    main()
