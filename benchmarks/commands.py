"""Wall time of the everyday commands, on the sugar pan and on a controller with 10,000 tags."""

import subprocess
import sys
import time
from statistics import median

from benchmarks.rig.contenders import EDGECTL, commands, running, workplace
from benchmarks.rig.devices import devices
from benchmarks.rig.job import write_job
from benchmarks.table import show
from hil.catalog import find_plant

PLANTS = ("sugar_pan", "drum_dryer", "leaf_conditioning", "aluminium_cell", "lumber_kiln")


def wall_s(command, repeats=5):
    def once():
        began_s = time.monotonic()
        subprocess.run(command, check=True, capture_output=True)
        return time.monotonic() - began_s

    return median(once() for _ in range(repeats))


def on_a_controller(tags):
    with workplace() as (folder, broker), devices(1, tags, 0.0) as field:
        write_job(folder, field.ports, tags, 0.1, broker.port)
        lines = {
            "status": [],
            "set": ["b3.setpoint", "51"],
            "mode": ["valve0", "auto"],
            "ack": [],
            "read": [],
            "reload": [],
            "check": [],
            "export": ["-o", folder / "rows.csv"],
            "replay": [],
        }
        with running(commands(folder)["edgectl"], field):
            times_s = {
                verb: wall_s([EDGECTL, verb, folder / "job.toml", *more], 3) for verb, more in lines.items()
            }
        time.sleep(2)
        return times_s | {"safe": wall_s([EDGECTL, "safe", folder / "job.toml"], 3)}


def main():
    small, large = on_a_controller(100), on_a_controller(10_000)
    show(
        "Commands, s, at a 100 ms cycle",
        ["", "100 tags", "10,000 tags"],
        [[key, small[key], large[key]] for key in small],
    )
    rows = [
        ["python -c pass", wall_s([sys.executable, "-c", "pass"])],
        ["--help", wall_s([EDGECTL, "--help"])],
    ]
    rows.append(
        ["check, the sugar pan", wall_s([EDGECTL, "check", find_plant("sugar_pan").config_path()], 3)]
    )
    rows.append(["hil run", wall_s([EDGECTL, "hil", "run", "--no-files"], 1)])
    with workplace() as (folder, _):
        for plant in PLANTS:
            report = ["-o", folder / "campaign.html"]
            rows.append([f"hil campaign {plant}", wall_s([EDGECTL, "hil", "campaign", plant, *report], 1)])
    show("Other commands", ["", "s"], rows)


if __name__ == "__main__":
    main()
