"""Store what a release writes: a model of every method, a state folder from mid-run, and the console's files.

Run it once for each release, after the version is set: `python -m tests.stored.make`.
"""

import math
import random
import time
from concurrent.futures import Future
from contextlib import closing
from pathlib import Path

from click.testing import CliRunner

from edgectl import __version__
from edgectl.cli.main import main
from edgectl.console.history import History
from edgectl.console.operators import set_operator
from edgectl.runtime.clock import Clock
from edgectl.runtime.daemon import Daemon
from edgectl.telemetry.payloads import EventPayload
from tests.rack import Rack

REGRESSION = "--target purity --inputs level,draw"
DYNAMICS = "--target temperature --inputs draw --valves heat --lags 6 --gains temperature:heat=+"
TRAINED = {
    "auto.onnx": f"auto {REGRESSION}",
    "elm.onnx": f"elm {REGRESSION} --lags 2 --hidden 6",
    "mlp.onnx": f"mlp {REGRESSION} --hidden 3",
    "stepwise.onnx": f"stepwise {REGRESSION}",
    "bayesnet.onnx": f"bayesnet {REGRESSION}",
    "pnn.onnx": "pnn --target grade --inputs level,draw --patterns 100",
    "filter.npz": "filter --inputs level,draw --hidden 8",
    "dynamics.npz": f"dynamics {DYNAMICS} --control-period 2s --structure elm --layers 4",
    "low_order.npz": f"dynamics {DYNAMICS} --control-period 2s --structure low-order",
}
COMMANDS = {
    5: {"tested": 40},
    10: {"wanted": 70},  # It trips the vent.
    15: {"loop.setpoint": 53},
    20: {"mpc_low_order.temperature.setpoint": 54},  # It learns only from such a change.
    25: {"advised.command": "accept"},
    30: {"tested": 44},
    35: {"soft.lab": 52},
}
RELOAD_AT, CYCLES = 80, 110
OPERATOR = ("王芳", "a stored password")
# So many writes that the console has thinned its trends twice.
TREND_ROWS, TREND_EVERY_S = 1500, 5.0


class Plant:
    def __init__(self):
        self.chance, self.seconds = random.Random(1), 0
        self.level = self.temperature = 50.0

    def step(self, feed, heat):
        self.seconds += 1
        draw = 40 + 6 * math.sin(self.seconds / 9) + 3 * math.sin(self.seconds / 3.7)
        self.level += (50 + 0.8 * (feed - draw) - self.level) / 10
        self.temperature += (30 + 0.7 * heat - 0.2 * draw - self.temperature) / 5
        return [
            round(value + self.chance.gauss(0, 0.05), 2) for value in (self.level, self.temperature, draw)
        ]


class Unhurried(Clock):
    def begin_cycle(self, frame):
        self.due_s = self.now()
        began_s = super().begin_cycle(frame)
        self.due_s, self.read_deadline_s, self.write_deadline_s = began_s + 0.03, began_s + 5, began_s + 10
        return began_s


def edgectl(*words):
    result = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == 0, result.output


def models_in(folder):
    return sorted([*folder.glob("*.onnx"), *folder.glob("*.npz")])


def history_lines():
    plant, rows = Plant(), ["time,feed,heat,level,temperature,draw,purity,grade"]
    feed = heat = 40
    for second in range(900):
        level, temperature, draw = plant.step(feed, heat)
        if second % 14 == 0:
            feed, heat = plant.chance.randint(28, 52), plant.chance.randint(30, 55)
        purity = round(0.5 * level + 0.5 * draw + 0.02 * (draw - 40) ** 2 + plant.chance.gauss(0, 0.1), 2)
        moment, grade = time.strftime("2026-01-01T%H:%M:%S", time.gmtime(second)), "AB"[purity < 45]
        rows.append(",".join(map(str, (moment, feed, heat, level, temperature, draw, purity, grade))))
    return rows


def make_models(folder):
    rows = history_lines()
    (data := folder / "training.csv").write_text("\n".join(rows) + "\n")
    (folder / "rows.csv").write_text("\n".join(rows[:61]) + "\n")
    for name, words in TRAINED.items():
        method, *options = words.split()
        source = folder / "rows.csv" if name == "auto.onnx" else data  # Its size grows with the rows.
        edgectl("train", method, source, "-o", folder / name, "--no-report", *options)
    edgectl("formula", "loss = 100 - purity + 0.1 * draw", "-o", formula := folder / "formula.onnx")
    edgectl("chain", folder / "stepwise.onnx", formula, "-o", folder / "chain.onnx")
    for model in models_in(folder):
        edgectl("predict", model, folder / "rows.csv", "-o", model.with_suffix(".csv"))
    data.unlink()


def make_state(folder):
    rack, plant, twin = Rack(size=17), Plant(), Plant()
    rack.registers[10:] = [4000] * 7
    text = Path(__file__).with_name("plant.toml").read_text().partition("\n")[2]
    (config := folder / "plant.toml").write_text(text.replace(":5020", f":{rack.port}"))
    daemon, answers = Daemon(config, folder / "state", clock=Unhurried()), {}
    requests = {cycle: {"verb": "set", "targets": values} for cycle, values in COMMANDS.items()}
    requests[40] = {"verb": "mode", "targets": {"drain": "manual"}}
    requests[45] = {"verb": "set", "targets": {"drain": 33}}
    requests[50] = {"verb": "shelve", "targets": {"draw_high": 3600}}
    requests[RELOAD_AT] = {"verb": "reload"}  # So that the journal has a snapshot from mid-run.
    for cycle in range(CYCLES):
        readings = plant.step(rack.registers[10] / 100, rack.registers[11] / 100)
        rack.registers[:4] = [*(round(100 * value) for value in readings), 20_000 * (cycle > 55)]
        rack.registers[4] = round(100 * twin.step(40, rack.registers[16] / 100)[1])
        if not cycle:
            daemon.start()
        daemon.cycle()
        if cycle in requests:
            daemon.submit(requests[cycle], "test", answers.setdefault(cycle, Future()))
        daemon.rest()
        while cycle == RELOAD_AT and not answers[cycle].done():
            daemon.rest()
        if cycle == CYCLES - 4:
            daemon.save_checkpoint(30, whole=True)
    daemon.save_checkpoint(30)
    daemon.close()  # With no stop, as in a crash.
    rack.close()
    assert all(answer.result(0)["ok"] for answer in answers.values())
    edgectl("export", "--held", config, "--state-dir", folder / "state", "-o", folder / "export.csv")


def make_console_files(folder):
    set_operator(folder / "operators", *OPERATOR)
    with closing(History(folder / "console.sqlite", 10**8)) as history:
        for row in range(TREND_ROWS):
            history.add_row("stored-plant", row * TREND_EVERY_S, {"level": row, "spare": None})
            history.write(everything=True)
        alarm = {"kind": "alarm", "name": "draw_high", "state": "active", "message": "draw is above 5"}
        history.add_event("stored-plant", EventPayload(time=60, run=1, seq=1, priority="high", **alarm))
        history.add_command("stored-command")


if __name__ == "__main__":
    (target := Path(__file__).with_name(__version__) / "plant").mkdir(parents=True)
    make_models(target)
    make_state(target)
    make_console_files(target)
    for leftover in (*target.glob("state/.*"), *target.glob("state/*lock*")):
        leftover.unlink()
