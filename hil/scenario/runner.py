"""Run one scenario on a bench, and judge it."""

import time
from array import array
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from hashlib import sha256
from math import ceil, inf
from pathlib import Path
from typing import Any

import numpy as np

from edgectl.config.load import load_config
from edgectl.config.problems import ConfigError, Problem, suggestion
from edgectl.config.toml import parse_toml
from edgectl.core.expression import ExpressionError
from edgectl.errors import EdgectlError, InputError
from hil.catalog import find_plant, make_plant
from hil.injector import Injector
from hil.levels import BenchMaker
from hil.plant import Plant
from hil.recording import Recording
from hil.scenario.checks import Verdict, clock, judge
from hil.scenario.format import Expectation, Scenario, read_scenario
from hil.scenario.script import Script, action_problems, commands_of
from hil.virtual import VirtualBench
from hil.watch import Formula, Watch

MOST_NUMBERS = 100_000_000
ROWS_AROUND = (-30, -10, -3, -1, 0, 1, 3, 10)


@dataclass
class Outcome:
    path: Path
    title: str
    plant: str
    level: str
    seed: int
    verdicts: list[Verdict] = field(default_factory=list)
    recording: Recording | None = None
    happened: list[tuple[float, str]] = field(default_factory=list)
    units: dict[str, str] = field(default_factory=dict)
    states: dict[str, tuple[str, ...]] = field(default_factory=dict)
    config: str = ""  # Its path, and the start of its SHA-256.
    plotted: list[str] = field(default_factory=list)
    plant_s: float = 0.0
    wall_s: float = 0.0

    @property
    def name(self) -> str:
        return f"{Path(self.plant.partition(':')[0]).stem}/{self.path.stem}"

    @property
    def result(self) -> str:
        results = {verdict.result for verdict in self.verdicts}
        return next(result for result in ("fail", "pass", "skip") if result in results)

    @property
    def passed(self) -> bool:
        return self.result == "pass"


class Trial:
    """A scenario made ready. Building it finds every error in the file, and starts nothing."""

    def __init__(
        self,
        path: Path,
        make_bench: BenchMaker = VirtualBench,
        seed: int | None = None,
        overrides: Mapping[str, Any] | None = None,
        config_path: Path | None = None,
    ) -> None:
        self.path = path
        self.scenario = scenario = read_scenario(path)
        plant = self._plant(scenario, scenario.seed if seed is None else seed)
        try:
            tested = config_path or (
                path.parent / scenario.config if scenario.config else plant.config_path()
            )
            self.bench = make_bench(
                plant, load_config(tested, scenario.config_changes() | dict(overrides or {}))
            )
        except InputError as error:
            raise ConfigError([("config", str(error).replace("\n", "\n  "))], str(path)) from None
        self.bench.operated = scenario.operator
        self.watch = Watch(self.bench)
        self._problems: list[Problem] = []
        self._needs = {"overrides"} if scenario.overrides or scenario.remove or overrides else set()
        self._broke_down = False
        self.script = self._script()
        self.formulas = [self._formula_of(place, one) for place, one in enumerate(scenario.expect)]
        self._check_size()
        if config_path is None:
            self._check_removals()
        if self._problems:
            raise ConfigError(self._problems, str(path))
        self.bench.needs = self._needs.union(*(formula.needs for formula in self.formulas))

    def run(self) -> Outcome:
        scenario, bench = self.scenario, self.bench
        outcome = Outcome(
            self.path, scenario.title or self.path.stem, scenario.plant, bench.level, bench.plant.seed
        )
        source = bench.config.source
        outcome.config = f"{source.file_name} ({sha256(source.text.encode()).hexdigest()[:12]})"
        if why := self._lack(self._needs):
            outcome.verdicts = [Verdict(one.title, "skip", why) for one in scenario.expect]
            return outcome
        started_s = time.monotonic()
        rows, results = array("d"), array("d")
        try:
            with bench:
                self._play(rows, results)
        except EdgectlError as error:
            outcome.verdicts.append(Verdict("the bench runs to the end", "fail", str(error), bench.time_s))
            self._broke_down = True
        self._judge(outcome, rows, results)
        outcome.plant_s, outcome.wall_s = bench.time_s, time.monotonic() - started_s
        return outcome

    def _plant(self, scenario: Scenario, seed: int) -> Plant:
        try:
            return make_plant(find_plant(scenario.plant, self.path.parent), seed, scenario.options)
        except ConfigError as error:
            raise ConfigError(error.problems, error.file_name or str(self.path)) from None
        except InputError as error:
            raise ConfigError([("plant", str(error))], str(self.path)) from None

    def _script(self) -> Script:
        injector, conditions = Injector(self.bench), {}
        for place, event in enumerate(self.scenario.events):
            self._problems += [
                (f"events.{place}.{key}", why) for key, why in action_problems(event, injector)
            ]
            self._needs |= {event.need, "commands" if commands_of(event) else ""}
            if event.when is not None:
                conditions[place] = self._formula(f"events.{place}.when", event.when)
                self._needs |= conditions[place].needs
        return Script(self.scenario.events, conditions, injector)

    def _formula(self, key: str, text: str) -> Formula:
        try:
            return self.watch.formula(text)
        except ExpressionError as error:
            self._problems.append((key, f"{text[:200]!r}: {error}"))
            return self.watch.formula("0")

    def _formula_of(self, place: int, expectation: Expectation) -> Formula:
        kind, known = expectation.kinds[0], len(self._problems)
        formula = self._formula(f"expect.{place}.{kind}", getattr(expectation, kind))
        if len(self._problems) == known and (
            why := self._why_idle(kind, getattr(expectation, kind), formula)
        ):
            self._problems.append((f"expect.{place}.{kind}", why))
        if kind == "settles":
            self._formula(f"expect.{place}.to", str(expectation.to))
            if len(self._problems) == known:
                return self._formula(f"expect.{place}.to", f"({expectation.settles}) - ({expectation.to})")
        return formula

    def _why_idle(self, kind: str, text: str, formula: Formula) -> str | None:
        """Why an expectation would say nothing about the controller, if so."""
        if not formula.names:
            return f"{text[:200]!r} names nothing, so no run can change it"
        source = self.watch.sources.get(text.strip())
        if source and (source.unit or source.states) and kind not in ("settles", "travel"):
            return f"{text!r} is a value, not a condition: compare it with something"
        fitted = {f"watchdog.{event.device}" for event in self.scenario.events if event.fault == "watchdog"}
        for name in formula.names:
            if self.watch.sources[name].needs.startswith("device.") and name not in fitted:
                return f'{name} cannot trip: no event gives the device one, with fault = "watchdog"'
        return None

    def _check_removals(self) -> None:
        """A misspelt key would leave in place what the scenario claims to do without."""
        source = self.bench.config.source
        for key in self.scenario.remove:
            table: Any = parse_toml(source.text, source.file_name)
            for part in key.split("."):
                table = {str(n): one for n, one in enumerate(table)} if isinstance(table, list) else table
                if not isinstance(table, dict) or part not in table:
                    hint = suggestion(part, table if isinstance(table, dict) else ())
                    self._problems.append(("remove", f"the config has no {key!r}; {hint}"))
                    break
                table = table[part]

    def _check_size(self) -> None:
        for name in self.scenario.plot:
            self._formula("plot", name)
        cycles = self.scenario.duration_s / self.bench.cycle_s
        if cycles * (len(self.watch.table.values) + len(self.formulas)) > MOST_NUMBERS:
            why = f"is {cycles:,.0f} cycles, so more than {MOST_NUMBERS:,} numbers would have to be kept"
            self._problems.append(("duration", why))

    def _lack(self, needs: set[str]) -> str | None:
        return next(filter(None, map(self.bench.lacks, sorted(needs - {""}))), None)

    def _play(self, rows: "array[float]", results: "array[float]") -> None:
        bench, script, scenario, values = self.bench, self.script, self.scenario, self.watch.table.values
        terms = [formula.expression.value for formula in self.formulas]
        while (time_s := bench.time_s) <= min(scenario.duration_s, script.time_of(scenario.end)) + 1e-6:
            script.tick(time_s)
            bench.exchange()
            self.watch.sample()
            rows.extend(values)
            results.extend([term() for term in terms])
            if bench.plant.finished:
                return
            bench.advance()

    def _judge(self, outcome: Outcome, rows: "array[float]", results: "array[float]") -> None:
        names, sources = list(self.watch.table.indices), self.watch.sources
        judged = np.frombuffer(results).reshape(-1, len(self.formulas))
        cycles = np.arange(len(judged))
        columns = dict(zip(names, np.frombuffer(rows).reshape(len(judged), len(names)).T, strict=True))
        outcome.recording = Recording(cycles * self.bench.cycle_s, cycles + 1, columns, self.bench.events)
        outcome.happened = sorted(one for one in self.script.happened if one[0] <= self.bench.time_s)
        judged_names = [name for formula in self.formulas for name in formula.names]
        outcome.plotted = list(
            dict.fromkeys([*(name for name in self.scenario.plot if name in names), *judged_names])
        )
        outcome.units = {name: sources[name].unit for name in names}
        outcome.states = {name: tuple(sources[name].states) for name in names if sources[name].states}
        outcome.verdicts += self.script.verdicts()
        for expectation, formula, values in zip(self.scenario.expect, self.formulas, judged.T, strict=True):
            verdict = self._verdict(expectation, formula, values, outcome.recording)
            outcome.verdicts.append(replace(verdict, criterion=expectation.criterion))

    def _verdict(
        self, expectation: Expectation, formula: Formula, values: Any, recording: Recording
    ) -> Verdict:
        title, time_s = expectation.title, recording.time_s
        if self.bench.level not in expectation.levels:
            return Verdict(title, "skip", f"it is for the level {' or '.join(expectation.levels)}")
        if why := self._lack(formula.needs):
            return Verdict(title, "skip", why)
        opened_s, closed_s = self.script.time_of(expectation.start), self.script.time_of(expectation.until)
        first, end = np.searchsorted(time_s, [opened_s - 1e-6, closed_s - 1e-6]).tolist()
        if opened_s == 0 and expectation.kinds[0] != "at_end":
            first = self._first_known(formula, values[:end])
        if first >= end:
            why = (
                "its window never opened"
                if opened_s == inf or first == len(time_s)
                else "its window is empty"
            )
            return Verdict(title, "fail", why, names=formula.names)
        finding = judge(expectation, time_s[first:end], values[first:end], opened_s)
        # What has come true stays proven, but the other kinds speak of the whole window.
        cut_short = (
            closed_s > time_s[-1] + self.bench.cycle_s + 1e-6 if expectation.until else self._broke_down
        )
        if finding.passed and cut_short and expectation.kinds[0] != "eventually":
            return Verdict(title, "fail", "the run ended before its window closed", names=formula.names)
        verdict = Verdict(title, "pass", finding.detail, names=formula.names)
        if not finding.passed:
            row = first + (finding.row or 0)
            verdict.result, verdict.failed_s = "fail", float(time_s[row])
            verdict.around = self._around(row, formula.names, recording)
        return verdict

    def _first_known(self, formula: Formula, values: Any) -> int:
        """A controller that has just started knows nothing yet, and gets the time that its signals take."""
        table = self.bench.controller.table
        waits_s = [
            table.infos[table.indices[name]].ready_after_s for name in formula.names if name in table.indices
        ]
        known = np.flatnonzero(~np.isnan(values[: ceil(max(waits_s, default=0) / self.bench.cycle_s) + 3]))
        return int(known[0]) if len(known) else 0

    def _around(self, failed: int, names: list[str], recording: Recording) -> list[list[str]]:
        rows = [failed + step for step in ROWS_AROUND if 0 <= failed + step < len(recording)]
        return [["", "time", *names]] + [
            [
                ">" * (row == failed),
                clock(recording.time_s[row]),
                *(self.watch.show(name, recording[name][row]) for name in names),
            ]
            for row in rows
        ]
