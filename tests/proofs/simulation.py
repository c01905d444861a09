"""The real daemon in virtual time, under seeded faults, with every rule for outputs checked in every cycle.

python -m tests.proofs.simulation --cycles 10000000 --jobs 2
"""

import gc
import json
import os
import random
import threading
import time
from collections import Counter, deque
from concurrent.futures import Future
from contextlib import ExitStack, closing, suppress
from itertools import count
from math import nan
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from traceback import format_exc
from unittest.mock import patch

import click

from edgectl.core.frame import MODES
from edgectl.core.stored import encode
from edgectl.errors import EdgectlError, InputError
from edgectl.journal.writer import Journal
from edgectl.runtime.daemon import Daemon
from edgectl.runtime.safe import write_safe
from edgectl.runtime.state.state_file import FILE_NAME as STATE_FILE
from tests.helpers import edgectl
from tests.proofs.design import CYCLE_S, ERRATIC_BLOCK, INPUT_DEVICES, RESUME_WITHIN_S, random_design
from tests.proofs.machine import VirtualClock
from tests.proofs.mischief import Mischief
from tests.proofs.rules import BrokenRuleError, Watch, require
from tests.proofs.world import World

CRASHES_TO_TRIP, STEADY_AFTER_S = 3, 600.0
CHECKPOINT_AGE_S = 2.0  # A crash is dated by the last checkpoint, so it can seem this much longer ago.
ROUNDS, TROUBLED_CYCLES = 10, 4600
# 12 s: a reconnect may take 2.5 s, and the six reads that clear `not_following` up to 1.5 s each.
RECOVERY_CYCLES = 600
REPLAYED_SEEDS = 5  # One in so many.
STALL_S = 1.0  # A demand that has waited for longer must not be sent.


class Simulation:
    def __init__(self, folder, seed, counts):
        self.random, self.counts = random.Random(seed), counts
        self.is_replayed = seed % REPLAYED_SEEDS == 1
        self.design = random_design(f"simulation-{os.getpid()}", self.random)
        self.world = World(self.design, self.random, self._check_write)
        self.watches = [Watch(valve, counts) for valve in self.design.valves]
        self.config_path, self.state_dir = folder / "plant.toml", folder / "plant.state"
        self.config_path.write_text(self.design.toml)
        (folder / "erratic.py").write_text(ERRATIC_BLOCK)
        self.daemon, self.began_s = None, self.world.now_s
        self.answers = []
        self.safe_writes = []  # Those that arrive outside the cycles; None while cycles run.
        self.files = {}  # Nothing reads them while the daemon runs, so they are written when it has ended.
        self.setpoint, self.setpoints_on_disk = self.design.setpoint, {self.design.setpoint}
        self.crashes_in_a_row = 0
        self.state_is_written = self.started_on_an_edit = False
        self.text_on_disk = None  # The config that the state file was last written under.
        self.checkpointed = (None, 0.0)  # The boot and the time of the last checkpoint that reached the disk.

    def patches(self):
        """On top of the machine's: files that can fail, and the real journal if it will be replayed."""
        replacements = {"daemon.Journal": Journal} if self.is_replayed else {}
        replacements |= {
            "state.state_file.replace_file": self._replace_file,
            "state.checkpoints.replace_file": self._replace_file,
            "state.checkpoints.encode": lambda checkpoint: checkpoint,  # Only the last one needs encoding.
        }
        return [patch(f"edgectl.runtime.{name}", new) for name, new in replacements.items()]

    def _replace_file(self, path, data, *, sync):
        works = self.world.now_s >= self.world.disk_fails_until_s
        if path.name == STATE_FILE:
            self.state_is_written = works
        if not works:
            raise OSError(5, "Input/output error")
        if path.name == STATE_FILE:
            self.text_on_disk = self.design.toml
        else:
            # It is as old as its contents, which may have waited through a stall to be written.
            self.checkpointed = (self.world.boot, data["mark"]["uptime_s"])
        self.files[path] = data

    def start(self):
        self.answers.clear()
        self.safe_writes = []
        daemon = Daemon(self.config_path, self.state_dir, clock=VirtualClock(self.world))
        try:
            daemon.start()
        except BaseException:
            daemon.close()
            raise
        self.daemon, self.last_cycle, self.started_s = daemon, None, self.world.now_s
        # Only a start on an edit writes: to the outputs that it disarms.
        require(self.started_on_an_edit or not self.safe_writes, "a start writes nothing", self.safe_writes)
        self._check_made_safe((), self.world.now_s, crashed=True, is_due=False)
        self.safe_writes = self.checked_result = None

    def cycle(self):
        daemon, world = self.daemon, self.world
        world.step()
        self.began_s = world.now_s
        daemon.cycle()
        self._check(daemon.frame, daemon.result)
        if world.now_s >= world.disk_stalls_until_s:
            for one in world.disks.values():
                if one.jobs:
                    one.wait()
            if self.state_is_written:
                self.disk_is_current()
        daemon.rest()
        self._check_arrival(daemon.result.demands)
        self.counts["cycles"] += 1

    def disk_is_current(self):
        self.setpoints_on_disk = {self.setpoint}
        for watch in self.watches:
            watch.disk_is_current()

    def _check_write(self, name, address, value):
        """A write has reached a unit. The watch then says whether the step was right to demand it."""
        if self.safe_writes is not None:
            self.safe_writes.append((name, address, value))
            return
        result = self.daemon.result
        if result is None:
            raise BrokenRuleError("a write is the latest step's demand", f"{name} got {value} before a step")
        if result is not self.checked_result:
            self._follow(result)
        place, its_address = self.places[name]
        demand, age_s = result.demands[place], self.world.now_s - self.began_s
        if not result.modes[place]:
            raise BrokenRuleError("nothing reaches a device in shadow", f"{name} got {value}")
        if value != demand or address != its_address or age_s > STALL_S + 2 * CYCLE_S:
            detail = f"{name} got {value} at holding:{address}, {age_s:.3f} s after a demand of {demand}"
            raise BrokenRuleError("a write is the latest step's demand", detail)
        self.counts["writes"] += 1

    def _check_arrival(self, demands):
        world, earlier, self.demands = self.world, self.demands, demands[:]
        for valve, demand, before in zip(self.design.valves, demands, earlier, strict=False):
            if demand != before and demand == demand and demand != world.registers[valve.name]:
                excused = world.devices[valve.device].was_upset()
                require(excused, "a new demand reaches a sound device within its cycle", valve, demand)

    def _check_readings(self, readings):
        """The watches go by what the scanner shows, so that must be what the sensors showed."""
        world = self.world
        for name, reading in readings.items():
            truth = world.readings[name]
            if reading == truth or (reading != reading and truth != truth):
                continue
            unit = world.devices[INPUT_DEVICES[name]]
            require(unit.was_upset(), "a sound device is read in every cycle", name, reading, truth)
            if reading == reading:
                rule = "a good reading is one that its device gave lately"
                require(unit.gave_lately(name, reading, self.began_s), rule, name, reading)

    def _follow(self, result):
        """The first step of a controller, whose outputs may be in another order than before a reload."""
        self.checked_result, self.demands = result, [nan] * len(self.design.valves)
        self.places = {one.name: (place, one.address) for place, one in enumerate(self.design.valves)}

    def _check(self, frame, result, closing=False):
        if result is not self.checked_result:
            self._follow(result)
        now_s, time_s = self.began_s, frame.time_s
        if self.last_cycle and not closing:
            drift_s = abs(time_s - self.last_cycle[1] - (now_s - self.last_cycle[0]))
            require(
                drift_s <= CYCLE_S and time_s > self.last_cycle[1], "its time follows the monotonic clock"
            )
        self.last_cycle = (now_s, time_s)
        commands = self._commands(frame.commands, result.refusals) if frame.commands else {}
        readings = dict(zip(INPUT_DEVICES, frame.values, strict=False))
        if readings != self.world.readings and not closing:
            self._check_readings(readings)
        if frame.missed_cycles * CYCLE_S >= RESUME_WITHIN_S:
            self.counts["stalls beyond resume_within"] += 1
            for watch in self.watches:
                watch.stalled()
        first = len(readings)
        # There is one NaN for all that are not written, so that two cycles can compare equal.
        demands = [nan if closing or one != one else one for one in result.demands]
        modes = map(MODES.__getitem__, result.modes)
        outputs = zip(
            frame.values[first:], frame.quality[first:], frame.output_status, modes, demands, strict=True
        )
        for watch, shown in zip(self.watches, outputs, strict=True):
            watch.cycle(time_s, readings, shown, commands and commands.get(watch.valve.name, ()), closing)

    def _commands(self, commands, refusals):
        by_target = {}
        for command, refusal in zip(commands, refusals, strict=True):
            own = command.origin != "operator"
            require(not own or set(command.targets.values()) == {"shadow"}, "the daemon only ever disarms")
            for name, value in command.targets.items():
                by_target.setdefault(name, []).append((command.verb, value, refusal is None))
        for _, value, accepted in by_target.get("loop.setpoint", ()):
            require(accepted == (20 <= value <= 40), "a setpoint is taken within its limits", value)
            self.setpoint = value if accepted else self.setpoint
            self.setpoints_on_disk.add(self.setpoint)
        return by_target

    def send(self, verb, targets=None):
        answer = Future()
        self.daemon.submit({"verb": verb, "targets": targets or {}}, "operator", answer)
        self.answers = [*(one for one in self.answers if not one.done()), answer]
        return answer

    def ask(self, question):
        answer = self.send(question)
        self.daemon.inbox.serve()
        return answer.result(0)

    def reload(self, design, text=None):
        """`text` is a broken file in place of the design's."""
        self.config_path.write_text(text or design.toml)
        events, earlier = self.daemon.events, len(self.daemon.events)
        self.send("reload")
        while len(events) == earlier:  # The answer itself waits for the disk, which may be stalled.
            self.daemon.inbox.serve()
            for thread in threading.enumerate():
                if thread.name == "reload":
                    thread.join()
        watches = {watch.valve.name: watch for watch in self.watches}
        pairs = [(watches[valve.name], valve) for valve in design.valves]
        moved = [watch for watch, valve in pairs if valve.address != watch.valve.address]
        allowed = text is None and all(watch.mode == "shadow" for watch in moved)
        require(
            (events[-1].state == "done") == allowed,
            "a reload is refused if it is broken or moves an armed output",
            events[-1],
        )
        self.counts["reloads" if allowed else "reloads refused"] += 1
        if allowed:
            self.setpoint = self.setpoint if design.setpoint == self.design.setpoint else design.setpoint
            self.setpoints_on_disk.add(self.setpoint)
            self.design = design
            self.watches = [watch for watch, _ in pairs]
            for watch, valve in pairs:
                watch.reloaded(valve)
        self.config_path.write_text(self.design.toml)
        require(
            self.ask("signals")["values"]["loop.setpoint"] == self.setpoint,
            "only a changed file beats a setting",
        )

    def end(self, *, crash, power_cut=False):
        """Returns when the daemon ended."""
        daemon, world, began_s = self.daemon, self.world, self.world.now_s
        self.safe_writes = []
        if crash:
            for one in world.disks.values():
                one.jobs.clear()
        else:
            self._stop()
        ended_s = world.now_s
        self.daemon = None
        daemon.close()
        for path, data in self.files.items():
            path.write_bytes(data if isinstance(data, bytes) else encode(data))
        if power_cut:
            world.boot += 1
        elif crash:
            self._check_made_safe(write_safe(self.state_dir).failed, began_s, crashed=True)
        elif self.state_is_written:
            self.disk_is_current()
        require(not self.safe_writes, "nothing is written after the safe values", self.safe_writes)
        return ended_s

    def _stop(self):
        daemon, began_s, outcome = self.daemon, self.world.now_s, ""
        under_way = self.world.writes_under_way()
        try:
            daemon.stop()
        except EdgectlError as error:
            outcome = str(error)
        self.counts["stops before the first cycle"] += self.last_cycle is None
        failed = [one.name for one in self.design.valves if f"could not write safe to {one.name}:" in outcome]
        # The safe values go out before the step that records the stop, which may see the permit change.
        self._check_made_safe(failed, began_s, under_way, crashed=False)
        self._check(daemon.frame, daemon.result, closing=True)

    def _check_made_safe(self, failed, began_s, under_way=(), *, crashed, is_due=True):
        """`failed` are those that it says it could not write. That needs a fault of their device.

        A safe value that was already `under_way` need not be sent again.
        """
        writes, self.safe_writes = self.safe_writes, []
        for watch in self.watches:
            valve = watch.valve
            arrived = {(address, value) for name, address, value in writes if name == valve.name}
            is_sound = began_s >= self.world.devices[valve.device].troubled_until_s
            if valve.name in failed:
                require(not is_sound, "a stop or a crash leaves every armed output safe", valve, "failed")
                self.counts["safe values reported as failed"] += 1
                arrived = arrived or {(valve.address, valve.safe)}
            for address, value in arrived or [(valve.address, None)]:
                require(address == valve.address, "safe writes the safe value", valve, "at", address)
                watch.made_safe(value, crashed, is_due and (valve.name, valve.safe) not in under_way)

    def restart(self, downtime_s, *, crash, power_cut=False):
        stopped_s = self.end(crash=crash, power_cut=power_cut)
        if self.checkpointed[1] - self.started_s >= STEADY_AFTER_S:
            self.crashes_in_a_row = 0
        self.crashes_in_a_row = self.crashes_in_a_row + 1 if crash or not self.state_is_written else 0
        self.counts["power cuts" if power_cut else "crashes" if crash else "stops"] += 1
        # `edgectl safe` takes time, which may be more than was planned.
        self.world.now_s = max(self.world.now_s, stopped_s + downtime_s)
        downtime_s = self.world.now_s - stopped_s
        self.world.disk_fails_until_s = 0.0
        self._try_to_abandon_an_output()
        boot, checkpointed_s = self.checkpointed
        may_be_auto = (
            not power_cut and downtime_s < RESUME_WITHIN_S and self.crashes_in_a_row < CRASHES_TO_TRIP
        )
        lately = boot == self.world.boot and stopped_s - checkpointed_s <= CHECKPOINT_AGE_S
        must_be_auto = may_be_auto and lately and downtime_s + CHECKPOINT_AGE_S < RESUME_WITHIN_S
        # A reload that never reached the disk looks like an edit that nobody reloaded.
        self.started_on_an_edit = edited = self.text_on_disk != self.design.toml
        self.counts["restarts on an edit"] += edited
        self.start()
        outputs = self.ask("status")["outputs"]
        for watch in self.watches:
            output = outputs[watch.valve.name]
            watch.restarted(output["mode"], output["permitted"], may_be_auto, must_be_auto, edited)
        self.setpoint = self.ask("signals")["values"]["loop.setpoint"]
        require(self.setpoint in self.setpoints_on_disk, "a restart keeps settings", self.setpoint)
        self.setpoints_on_disk = {self.setpoint}

    def _try_to_abandon_an_output(self):
        place = self.random.randrange(4 * len(self.watches))
        if place < len(self.watches) and all(state[0] != "shadow" for state in self.watches[place].on_disk):
            self.config_path.write_text(self.design.with_valve(place, address=200).toml)
            with suppress(InputError):
                self.start()
            refused = self.daemon is None and not self.safe_writes
            require(refused, "a start is refused if it moves an armed output")
            self.config_path.write_text(self.design.toml)

    def demand_recovery(self):
        """With the faults gone, an operator who asks for auto gets it, and the plant settles."""
        self.world.calm_down()
        for cycle in range(RECOVERY_CYCLES):
            # Whoever has a valve in shadow must not hold the tank at its interlock.
            self.world.registers |= {one.valve.name: 40.0 for one in self.watches if one.mode == "shadow"}
            if cycle in (100, 150):
                for valve in self.design.valves:
                    self.send("mode", {valve.name: "auto"})
            for watch in self.watches if cycle == 125 else ():
                if watch.doubted and watch.mode == "manual":  # It waits for the operator's value.
                    self.send("set", {watch.valve.name: watch.valve.high})
            self.cycle()
        # These alarms are meant to outlast their causes.
        lasting = {"overrun", "system.recovery"} if self.started_on_an_edit else {"overrun"}
        alarms = [alarm for alarm in self.ask("status")["alarms"] if alarm["name"] not in lasting]
        lingering = ("keeps losing", "has not always kept")
        alarms = [alarm for alarm in alarms if not any(words in alarm["message"] for words in lingering)]
        # These sensors have no noise, so after a long burst of forced readings they truly go flat.
        alarms = [alarm for alarm in alarms if not alarm["name"].endswith(".frozen")]
        standing = [alarm for alarm in alarms if alarm["state"] in ("active", "acknowledged")]
        modes = {watch.mode for watch in self.watches}
        require(modes == {"auto"} and not standing, "it recovers", modes, standing)
        require(abs(self.world.level - self.setpoint) < 0.5, "it recovers", self.world.level, self.setpoint)
        for watch in self.watches:
            held = self.world.registers[watch.valve.name]
            require(held == watch.last_demand, "it recovers", watch.valve, held, watch.last_demand)
        require(all(answer.done() for answer in self.answers), "every command is answered")
        self.counts["recoveries"] += 1

    def check_replay(self):
        replay = edgectl("replay", self.config_path, "--json")
        require(replay.exit_code == 0, "replay gives the same", replay.output)
        self.counts["cycles replayed"] += json.loads(replay.stdout)["cycles"]


def simulate(seed, rounds, troubled_cycles, counts):
    """Rounds of trouble and recovery from a first start. Raises BrokenRuleError."""
    with TemporaryDirectory() as folder, ExitStack() as stack:
        simulation = Simulation(Path(folder), seed, counts)
        mischief = Mischief(simulation)
        stack.enter_context(simulation.world.installed())
        for one in simulation.patches():
            stack.enter_context(one)
        stack.callback(lambda: simulation.daemon and simulation.daemon.close())
        try:
            simulation.start()
            simulation.disk_is_current()
            for _ in range(rounds):
                mischief.run(troubled_cycles)
                simulation.demand_recovery()
            simulation.end(crash=False)
            if simulation.is_replayed:
                simulation.check_replay()
        except Exception as error:
            story = "\n".join(mischief.latest)
            error.add_note(f"Seed {seed}, at {simulation.world.now_s:.2f} s, after:\n{story}")
            raise


def run_seed(seed):
    """Its counts, the rule that it broke with the story or None, and its CPU time."""
    counts, began_s, complaint = Counter(), time.process_time(), None
    try:
        simulate(seed, ROUNDS, TROUBLED_CYCLES, counts)
    except BrokenRuleError as error:
        complaint = error.rule, "\n".join([str(error), *error.__notes__])
    except Exception:
        complaint = "nothing raises an exception", format_exc()
    gc.collect()
    gc.freeze()  # Or every full collection would sweep all that has been imported.
    return counts, complaint, time.process_time() - began_s


def results(seeds, jobs):
    """Each seed with what `run_seed` gives, in order. Closing this ends the seeds that are under way."""
    # A seed that is cut short cannot remove its own folder.
    with (
        TemporaryDirectory() as folder,
        patch("tempfile.tempdir", folder),
        get_context("fork").Pool(jobs) as pool,
    ):
        under_way = deque()
        for seed in seeds:
            under_way.append((seed, pool.apply_async(run_seed, [seed])))
            if len(under_way) == 2 * jobs:
                oldest, result = under_way.popleft()
                yield oldest, *result.get()
        for seed, result in under_way:
            yield seed, *result.get()


@click.command()
@click.option("--cycles", default=1_000_000, show_default=True)
@click.option("--jobs", default=1, show_default=True, help="How many processes share the work.")
@click.option("--first", default=1, show_default=True, help="The first seed.")
@click.option("--seed", "only_seed", type=int, help="Repeat this seed alone.")
def main(cycles, jobs, first, only_seed):
    seeds = count(first) if only_seed is None else [first := only_seed]
    counts, cpu_s, broken = Counter(), 0.0, {}
    with closing(results(seeds, jobs)) as runs:
        for seed, more, complaint, spent_s in runs:
            millions, cpu_s = counts["cycles"] // 1_000_000, cpu_s + spent_s
            counts.update(more)
            if complaint:
                broken.setdefault(complaint[0], []).append(seed)
                click.echo(f"{complaint[1]}\n")
            progress = (
                f"{counts['cycles']:,} cycles from seeds {first} to {seed}, in {cpu_s:.0f} s of CPU; "
                f"{sum(map(len, broken.values()))} broke a rule."
            )
            if counts["cycles"] >= cycles:
                break
            if counts["cycles"] // 1_000_000 > millions:
                click.echo(progress)
    for name, total in sorted(counts.items()):
        click.echo(f"{total:14,}  {name}")
    click.echo(progress)
    if broken:
        raise SystemExit("\n".join(f"Broken with the seeds {its}: {rule}" for rule, its in broken.items()))


if __name__ == "__main__":
    main()
