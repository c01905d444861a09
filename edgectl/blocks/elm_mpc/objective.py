"""From the settings to the planner's problem, and from its answer to each valve's move."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from math import inf, isnan, nan

import numpy as np

from edgectl.blocks.elm_mpc import planner
from edgectl.blocks.elm_mpc.compiled import Floats, Integers
from edgectl.blocks.elm_mpc.formulas import Formula
from edgectl.blocks.elm_mpc.model import SIGNS, Forecaster, Model
from edgectl.blocks.elm_mpc.settings import Amount, ControlledSettings
from edgectl.blocks.elm_mpc.tuning import Tuning
from edgectl.blocks.elm_mpc.valve import Valve
from edgectl.config.problems import SettingError
from edgectl.core.signals import SignalTable
from edgectl.core.wiring import Wiring
from firmware_io.quality import SUBSTITUTED

NOISE_MULTIPLE = 6.0
# Unless its cost is stated, being away from `rest` costs as much as each move of a return in this share of a
# horizon.
REST_HORIZONS = 0.25
# A move never costs less than it would at this share of the trained gain.
LEAST_GAIN = 0.2


def _weight(tolerance: float) -> float:
    return 1.0 / tolerance**2 if tolerance > 1e-100 else inf


def _positive(cost: float) -> float:
    return cost if cost > 0 else inf


class Controlled:
    """A controlled variable's signals. `row` is its index among the model's outputs."""

    def __init__(self, name: str, settings: ControlledSettings, row: int, wiring: Wiring) -> None:
        self.name, self.key, self.settings, self.row = name, f"controlled.{name}", settings, row
        if settings.setpoint is None and settings.low is None and settings.high is None and not settings.cost:
            raise SettingError(self.key, "needs a setpoint, a low or high limit, or a cost")
        if (
            isinstance(settings.low, float)
            and isinstance(settings.high, float)
            and settings.low > settings.high
        ):
            raise SettingError(f"{self.key}.low", f"{settings.low:g} is above high, {settings.high:g}")
        self.pv = wiring.reads(f"{self.key}.pv", settings.pv)
        self.predicted = wiring.writes(f"{name}.predicted")
        self.setpoint: int | None = None
        self.formula: Formula | None = None
        if isinstance(settings.setpoint, str):
            key = f"{self.key}.setpoint"
            self.formula = Formula(key, wiring.expression(key, settings.setpoint))
            self.setpoint = wiring.writes(f"{name}.setpoint")
        elif settings.setpoint is not None:
            self.setpoint = wiring.parameter(f"{name}.setpoint", settings.setpoint)

    def prepare(self, wiring: Wiring, noise: float) -> None:
        pv, settings = wiring.info(self.pv), self.settings
        # Tuning needs a number before any formula has a value.
        self.tolerance = NOISE_MULTIPLE * noise if isinstance(settings.tolerance, str) else settings.tolerance
        self.prediction_limit = settings.prediction_limit or max(
            NOISE_MULTIPLE * noise, self.tolerance, 1e-12
        )
        wiring.info(self.predicted).unit = pv.unit
        if self.setpoint is None:
            return
        info = wiring.info(self.setpoint)
        info.unit, info.limits = pv.unit, settings.setpoint_limits or pv.limits
        low, high = self.setpoint_limits = info.limits or (-inf, inf)
        if isinstance(settings.setpoint, float) and not low <= settings.setpoint <= high:
            reason = f"{settings.setpoint:g} is outside its limits, {low:g} to {high:g}"
            raise SettingError(f"{self.key}.setpoint", reason)

    def show_setpoint(self, table: SignalTable) -> None:
        assert self.formula is not None and self.setpoint is not None
        (low, high), value = self.setpoint_limits, self.formula.value
        quality = (
            SUBSTITUTED
            if self.formula.missing_s and value == value
            else self.formula.expression.quality(value)
        )
        table.put(self.setpoint, min(max(value, low), high), quality)


class Objective:
    """What a plan should achieve. Numbers are entered once, and formulas before each plan."""

    def __init__(self, model: Model, period_s: float, wiring: Wiring) -> None:
        valves, outputs = model.signs.shape
        self.model, self.wiring, self.period_s, self.signs = model, wiring, period_s, model.signs.copy()
        self.goals, self.valves, self.tuned = (
            np.zeros((outputs, 7)),
            np.zeros((valves, 11)),
            np.full((valves, 6), nan),
        )
        self.goals[:, planner.FLOOR], self.goals[:, planner.CEILING] = -inf, inf
        self.valves[:, planner.PINNED] = self.tuned[:, planner.STATED_COST] = 1.0
        self.weights = np.zeros(outputs)  # By the tolerances, whether or not there is a setpoint.
        self.formulas: list[tuple[Formula, Floats, int]] = []
        self.controlled: list[Controlled] = []

    def add_controlled(self, controlled: Controlled, valve_rows: dict[str, int]) -> None:
        settings, key, row = controlled.settings, controlled.key, self.goals[controlled.row]
        self.controlled.append(controlled)
        self._enter(f"{key}.tolerance", settings.tolerance, self.weights, controlled.row, _weight)
        if settings.setpoint is not None:
            self._enter(f"{key}.tolerance", settings.tolerance, row, planner.WEIGHT, _weight)
        softness, straightened = (
            settings.limit_tolerance or settings.tolerance,
            partial(self.model.straightened, controlled.row),
        )
        self._enter(f"{key}.limit_tolerance", softness, row, planner.LIMIT_WEIGHT, _weight)
        self._enter(f"{key}.setpoint_rate", settings.setpoint_rate, row, planner.SLOPE, self.period_s.__mul__)
        self._enter(f"{key}.low", settings.low, row, planner.FLOOR, straightened)
        self._enter(f"{key}.high", settings.high, row, planner.CEILING, straightened)
        self._enter(f"{key}.cost", settings.cost, row, planner.OUTPUT_COST)
        for name, sign in settings.gains.items():
            if name not in valve_rows:
                raise SettingError(
                    f"{key}.gains.{name}", f"is not one of the valves: {', '.join(valve_rows)}"
                )
            self.signs[valve_rows[name], controlled.row] = SIGNS[sign]

    def add_valve(self, valve: Valve, index: int) -> None:
        settings, key, row = valve.settings, valve.key, self.valves[index]
        row[planner.LOW], row[planner.HIGH], row[planner.DEADBAND] = -inf, inf, settings.deadband or 0.0
        row[planner.MIN_MOVE], self.tuned[index, planner.STATED_COST] = settings.min_move, nan
        for limit, column in zip(settings.limits or (), (planner.LOW, planner.HIGH), strict=False):
            self._enter(f"{key}.limits", limit, row, column)
        self._enter(f"{key}.move_cost", settings.move_cost, self.tuned[index], planner.STATED_COST, _positive)
        self._enter(f"{key}.cost", settings.cost, row, planner.COST)
        self._enter(f"{key}.rest", settings.rest, row, planner.REST)
        self._enter(f"{key}.rest_cost", settings.rest_cost, row, planner.REST_COST, abs)

    def _enter(
        self,
        key: str,
        amount: Amount | None,
        row: Floats,
        column: int,
        convert: Callable[[float], float] = float,
    ) -> None:
        if isinstance(amount, str):
            self.formulas.append((Formula(key, self.wiring.expression(key, amount), convert), row, column))
        elif amount is not None:
            row[column] = convert(amount)

    def prepare(
        self, forecaster: Forecaster, starts: Integers, tuning: Tuning, valves: dict[int, Valve]
    ) -> None:
        self.problem = planner.Problem(
            forecaster.free, forecaster.responses, starts, self.goals.copy(), self.valves
        )
        self.moves, self.path = np.zeros(len(self.valves)), np.zeros_like(forecaster.free)
        self.tuned[:, planner.RELATIVE_COST] = tuning.move_costs
        self.tuned[:, planner.LEAST_EFFECT] = LEAST_GAIN**2 * tuning.effects
        self.tuned[:, planner.LEAST_COST] = tuning.least_costs
        for index, valve in valves.items():
            if valve.tunes_deadband:
                self.tuned[index, planner.RELATIVE_DEADBAND] = tuning.deadbands[index]
            if valve.settings.rest is not None and valve.settings.rest_cost is None:
                self.tuned[index, planner.RELATIVE_REST_COST] = (REST_HORIZONS * self.path.shape[1]) ** -2

    def update(self, lost: Collection[int]) -> str | None:
        """Take the formulas' values, and leave out the `lost` outputs. Returns a key with no value."""
        for formula, row, column in self.formulas:
            if isnan(formula.value):
                return formula.key
            row[column] = formula.value
        for variable in self.controlled:
            if variable.setpoint is not None and variable.row not in lost:
                value = self.wiring.table.values[variable.setpoint]
                if isnan(value):
                    return f"{variable.key}.setpoint"
                self.goals[variable.row, planner.SETPOINT] = self.model.straightened(variable.row, value)
        goals = self.problem.goals
        goals[:] = self.goals
        for output in lost:
            # Nothing is pushed to a limit while a variable that might have stopped it cannot be seen.
            goals[output, planner.WEIGHT] = goals[output, planner.LIMIT_WEIGHT] = goals[
                :, planner.OUTPUT_COST
            ] = 0.0
        return None

    def solve(self, valves: dict[int, Valve], available: Sequence[int], back_off: float) -> bool:
        """Give each available valve its move. False, with nothing changed, if there is no solution.

        Those that are obeyed are planned with the others held. The others are shown the plan for all.
        """
        rows, frames = self.valves, {}
        for index in available:
            valve, row = valves[index], rows[index]
            low, high = (
                min(max(row.item(end), valve.stops[0]), valve.stops[1]) for end in (planner.LOW, planner.HIGH)
            )
            frames[index] = valve.held(), min(low, high), high
            row[planner.HELD : planner.REACH + 1] = *frames[index], valve.max_move
        planner.weigh_moves(self.problem, self.weights, self.tuned, back_off)
        obeyed = [index for index in available if valves[index].obeyed]
        moves: dict[int, float] = {}
        for moving in (available, obeyed) if 0 < len(obeyed) < len(available) else (available,):
            for index in valves:
                rows[index, planner.PINNED] = index not in moving
            if not planner.plan(self.problem, self.moves, self.path):
                return False
            moves |= {index: self.moves.item(index) for index in moving}
        for index, (held, low, high) in frames.items():
            valves[index].take(held, moves[index], low, high)
        return True

    def errors(self, levels: list[float]) -> list[float]:
        """How far each variable is from its setpoint, or else beyond its limits, in tolerances."""
        errors, goals = [], self.problem.goals.tolist()
        for variable in self.controlled:
            setpoint, _, weight, floor, ceiling, limit_weight, _ = goals[variable.row]
            level = levels[variable.row]
            wanted = min(max(setpoint if weight else level, floor), ceiling)
            errors.append((level - wanted) * self.weights.item(variable.row) ** 0.5 if limit_weight else nan)
        return errors
