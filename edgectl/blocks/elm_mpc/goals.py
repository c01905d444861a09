"""From the settings to the planner's problem, and from its answer to each valve's move."""

from collections.abc import Callable, Sequence
from math import inf, isfinite

import numpy as np

from edgectl.blocks.elm_mpc import planner
from edgectl.blocks.elm_mpc.model import SIGNS, Forecaster
from edgectl.blocks.elm_mpc.predictor import Floats
from edgectl.blocks.elm_mpc.settings import Amount, ControlledSettings, ElmMpcSettings
from edgectl.blocks.elm_mpc.valve import Valve
from edgectl.config.problems import SettingError
from edgectl.core.wiring import Wiring

NOISE_MULTIPLE = 6.0


def _weight(tolerance: float) -> float:
    return 1.0 / tolerance**2 if tolerance > 1e-100 else inf


def _positive(cost: float) -> float:
    return cost if cost > 0 else inf


class Controlled:
    """A controlled variable's signals. `row` is its place among the model's outputs."""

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
        self.formula = None
        if isinstance(settings.setpoint, str):
            self.formula = wiring.expression(f"{self.key}.setpoint", settings.setpoint)
            self.setpoint = wiring.writes(f"{name}.setpoint")
        elif settings.setpoint is not None:
            self.setpoint = wiring.parameter(f"{name}.setpoint", settings.setpoint)

    def prepare(self, wiring: Wiring, noise: float) -> None:
        pv, settings = wiring.info(self.pv), self.settings
        tolerance = 0.0 if isinstance(settings.tolerance, str) else settings.tolerance
        self.prediction_limit = settings.prediction_limit or max(NOISE_MULTIPLE * noise, tolerance, 1e-12)
        wiring.info(self.predicted).unit = pv.unit
        if self.setpoint is None:
            return
        info = wiring.info(self.setpoint)
        info.unit, info.limits = pv.unit, settings.setpoint_limits or pv.limits
        low, high = self.setpoint_limits = info.limits or (-inf, inf)
        if isinstance(settings.setpoint, float) and not low <= settings.setpoint <= high:
            reason = f"{settings.setpoint:g} is outside its limits, {low:g} to {high:g}"
            raise SettingError(f"{self.key}.setpoint", reason)


class Goals:
    """The planner's problem. Numbers are entered once, and formulas before each plan."""

    def __init__(
        self, settings: ElmMpcSettings, forecaster: Forecaster, period_s: float, wiring: Wiring
    ) -> None:
        outputs, horizon = forecaster.free.shape
        starts = settings.moves
        if starts[0] != 0 or list(starts) != sorted(set(starts)):
            raise SettingError("moves", "must start at 0 and rise, such as [0, 2, 6]")
        self.wiring, self.period_s = wiring, period_s
        self.problem = planner.Problem(
            forecaster.free,
            forecaster.responses,
            np.array([start for start in starts if start < horizon]),
            goals=np.zeros((outputs, 7)),
            valves=np.zeros((len(forecaster.responses), 11)),
        )
        self.problem.goals[:, planner.FLOOR], self.problem.goals[:, planner.CEILING] = -inf, inf
        self.problem.valves[:, planner.PINNED] = self.problem.valves[:, planner.MOVE_COST] = 1.0
        self.signs = forecaster.model.signs.copy()
        self.formulas: list[tuple[str, Floats, int, Callable[[], float], Callable[[float], float]]] = []
        self.moves, self.path = np.zeros(len(forecaster.responses)), np.zeros((outputs, horizon))

    def add_controlled(self, controlled: Controlled, valve_rows: dict[str, int]) -> None:
        settings, key, row = controlled.settings, controlled.key, self.problem.goals[controlled.row]
        if settings.setpoint is not None:
            self._enter(f"{key}.tolerance", settings.tolerance, row, planner.WEIGHT, _weight)
        softness = settings.limit_tolerance or settings.tolerance
        self._enter(f"{key}.limit_tolerance", softness, row, planner.LIMIT_WEIGHT, _weight)
        self._enter(f"{key}.setpoint_rate", settings.setpoint_rate, row, planner.SLOPE, self.period_s.__mul__)
        self._enter(f"{key}.low", settings.low, row, planner.FLOOR)
        self._enter(f"{key}.high", settings.high, row, planner.CEILING)
        self._enter(f"{key}.cost", settings.cost, row, planner.OUTPUT_COST)
        for name, sign in settings.gains.items():
            if name not in valve_rows:
                raise SettingError(
                    f"{key}.gains.{name}", f"is not one of the valves: {', '.join(valve_rows)}"
                )
            self.signs[valve_rows[name], controlled.row] = SIGNS[sign]

    def add_valve(self, valve: Valve, place: int) -> None:
        settings, key, row = valve.settings, valve.key, self.problem.valves[place]
        row[planner.LOW], row[planner.HIGH], row[planner.DEADBAND] = -inf, inf, settings.deadband
        row[planner.MIN_MOVE] = settings.min_move
        for limit, column in zip(settings.limits or (), (planner.LOW, planner.HIGH), strict=False):
            self._enter(f"{key}.limits", limit, row, column)
        self._enter(f"{key}.move_cost", settings.move_cost, row, planner.MOVE_COST, _positive)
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
            self.formulas.append((key, row, column, self.wiring.expression(key, amount).value, convert))
        elif amount is not None:
            row[column] = convert(amount)

    def update(self, controlled: Sequence[Controlled]) -> str | None:
        """Work out the formulas. Returns the key of one that has no usable value."""
        for key, row, column, formula, convert in self.formulas:
            row[column] = value = convert(formula())
            if not isfinite(value):
                return key
        for variable in controlled:
            if variable.setpoint is not None:
                value = self.wiring.table.values[variable.setpoint]
                if not isfinite(value):
                    return f"{variable.key}.setpoint"
                self.problem.goals[variable.row, planner.SETPOINT] = value
        return None

    def solve(self, valves: dict[int, Valve], available: Sequence[int]) -> bool:
        """Give each available valve its move. False, with nothing changed, if there is no solution.

        Those that are obeyed are planned with the others held. The others are shown the plan for all.
        """
        rows, frames = self.problem.valves, {}
        for place in available:
            valve, row = valves[place], rows[place]
            low, high = (
                min(max(row.item(end), valve.stops[0]), valve.stops[1]) for end in (planner.LOW, planner.HIGH)
            )
            frames[place] = valve.held(), min(low, high), high
            row[planner.HELD : planner.REACH + 1] = *frames[place], valve.max_move
        obeyed = [place for place in available if valves[place].obeyed]
        moves: dict[int, float] = {}
        for moving in (available, obeyed) if 0 < len(obeyed) < len(available) else (available,):
            for place in valves:
                rows[place, planner.PINNED] = place not in moving
            if not planner.plan(self.problem, self.moves, self.path):
                return False
            moves |= {place: self.moves.item(place) for place in moving}
        for place, (held, low, high) in frames.items():
            valves[place].take(held, moves[place], low, high)
        return True
