"""The moves of least cost over the horizon, in the plant's own units.

The unknowns are each valve's distance from where it is now, during each stretch between two planned moves, so
all limits on valves are plain bounds. Soft limits make the cost piecewise quadratic: Newton's method finds
the right piece, and an active set solves each piece exactly.
"""

from math import copysign, isnan, sqrt
from typing import NamedTuple

import numpy as np

from edgectl.blocks.elm_mpc.compiled import Floats, Integers, kernel

# The columns of `Problem.goals`, which has a row per output.
SETPOINT, SLOPE, WEIGHT, FLOOR, CEILING, LIMIT_WEIGHT, OUTPUT_COST = range(7)
# The columns of `Problem.valves`, which has a row per valve.
HELD, LOW, HIGH, REACH, MOVE_COST, COST, REST, REST_COST, DEADBAND, PINNED, MIN_MOVE = range(11)
# The columns of what `weigh_moves` is given.
STATED_COST, RELATIVE_COST, RELATIVE_DEADBAND, RELATIVE_REST_COST, LEAST_EFFECT, LEAST_COST = range(6)

STICTION_DEADBAND = 0.65  # The least worked-out deadband, as a share of the least move.
MOST_PIECES = 40


class Problem(NamedTuple):
    free: Floats  # Output, period: the prediction with every valve held.
    responses: Floats  # Valve, output, period.
    starts: Integers  # The periods at which valves may move; the first is 0.
    goals: Floats
    valves: Floats


@kernel
def _effects(problem: Problem) -> Floats:
    """Unknown by (output, period): what one unit of it adds to the prediction."""
    valves, outputs, horizon = problem.responses.shape
    moves = len(problem.starts)
    effects = np.zeros((valves * moves, outputs * horizon))
    for unknown in range(valves * moves):
        valve, move = divmod(unknown, moves)
        begin = problem.starts[move]
        end = problem.starts[move + 1] if move + 1 < moves else horizon
        for output in range(outputs):
            response = problem.responses[valve, output]
            for period in range(begin, horizon):
                undone = response[period - end] if period >= end else 0.0
                effects[unknown, output * horizon + period] = response[period - begin] - undone
    return effects


@kernel
def _valve_terms(problem: Problem) -> tuple[Floats, Floats, Floats]:
    """The valves' own cost as a Hessian and a gradient at zero, and the bounds of the unknowns."""
    moves, horizon = len(problem.starts), problem.free.shape[1]
    size = len(problem.valves) * moves
    hessian, gradient, bounds = np.zeros((size, size)), np.zeros(size), np.zeros((2, size))
    for unknown in range(size):
        valve, move = problem.valves[unknown // moves], unknown % moves
        end = problem.starts[move + 1] if move + 1 < moves else horizon
        share = (end - problem.starts[move]) / horizon
        hessian[unknown, unknown] += 2.0 * (valve[MOVE_COST] + share * valve[REST_COST])
        if move:
            hessian[unknown - 1, unknown - 1] += 2.0 * valve[MOVE_COST]
            hessian[unknown, unknown - 1] = hessian[unknown - 1, unknown] = -2.0 * valve[MOVE_COST]
        gradient[unknown] = share * (valve[COST] + 2.0 * valve[REST_COST] * (valve[HELD] - valve[REST]))
        if not valve[PINNED]:
            reach = valve[REACH] * (problem.starts[move] + 1)
            low, high = valve[LOW] - valve[HELD], valve[HIGH] - valve[HELD]
            bounds[0, unknown] = min(max(low, -reach), reach)
            bounds[1, unknown] = max(min(max(high, -reach), reach), bounds[0, unknown])
    return hessian, gradient, bounds


@kernel
def _output_cost(problem: Problem, effects: Floats, point: Floats, local: Floats) -> float:
    """The outputs' cost. The rows of `local` get the prediction, and the cost's slope and curvature there."""
    outputs, horizon = problem.free.shape
    path, free = local[0], problem.free.reshape(outputs * horizon)
    for place in range(len(path)):
        path[place] = free[place]
    for unknown in range(len(point)):
        for place in range(len(path)):
            path[place] += point[unknown] * effects[unknown, place]
    total = 0.0
    for output in range(outputs):
        goal = problem.goals[output]
        for period in range(horizon):
            place = output * horizon + period
            error = path[place] - goal[SETPOINT] - goal[SLOPE] * (period + 1)
            excess = max(path[place] - goal[CEILING], 0.0) + min(path[place] - goal[FLOOR], 0.0)
            stiffness = goal[LIMIT_WEIGHT] if excess else 0.0
            total += goal[WEIGHT] * error**2 + stiffness * excess**2 + goal[OUTPUT_COST] * error
            local[1, place] = (
                2.0 * (goal[WEIGHT] * error + stiffness * excess) + goal[OUTPUT_COST]
            ) / horizon
            local[2, place] = 2.0 * (goal[WEIGHT] + stiffness) / horizon
    return total / horizon


@kernel
def _quadratic(hessian: Floats, gradient: Floats, point: Floats) -> float:
    total = 0.0
    for row in range(len(point)):
        total += gradient[row] * point[row]
        for column in range(len(point)):
            total += 0.5 * point[row] * hessian[row, column] * point[column]
    return total


@kernel
def _newton_step(hessian: Floats, slope: Floats, free: Integers, factor: Floats, step: Floats) -> None:
    """Solve hessian @ step = -slope over the unknowns in `free`, by Cholesky."""
    for row in range(len(free)):
        for column in range(row + 1):
            total = hessian[free[row], free[column]]
            for inner in range(column):
                total -= factor[row, inner] * factor[column, inner]
            factor[row, column] = sqrt(total) if row == column else total / factor[column, column]
        total = -slope[free[row]]
        for inner in range(row):
            total -= factor[row, inner] * step[inner]
        step[row] = total / factor[row, row]
    for row in range(len(free) - 1, -1, -1):
        for inner in range(row + 1, len(free)):
            step[row] -= factor[inner, row] * step[inner]
        step[row] /= factor[row, row]


@kernel
def _walk(point: Floats, step: Floats, free: Integers, bounds: Floats) -> int:
    """Follow the step as far as the bounds allow. Returns the place in `free` that stopped it, or -1."""
    length, stop = 1.0, -1
    for place, unknown in enumerate(free):
        room = bounds[int(step[place] > 0.0), unknown] - point[unknown]
        if abs(step[place]) * length > abs(room):
            length, stop = room / step[place], place
    for place, unknown in enumerate(free):
        point[unknown] += length * step[place]
    if stop >= 0:
        point[free[stop]] = bounds[int(step[stop] > 0.0), free[stop]]
    return stop


@kernel
def _most_eager(slope: Floats, point: Floats, bounds: Floats) -> int:
    """The unknown at a bound that would lower the cost fastest by leaving it, or -1."""
    eager, steepest = -1, 1e-10
    for unknown in range(len(point)):
        at_low, at_high = point[unknown] == bounds[0, unknown], point[unknown] == bounds[1, unknown]
        pull = -slope[unknown] if at_low else slope[unknown]
        if at_low != at_high and pull > steepest:
            eager, steepest = unknown, pull
    return eager


@kernel
def _solve_box(hessian: Floats, slope: Floats, bounds: Floats, point: Floats) -> None:
    """Move `point` to the least of a quadratic within bounds, given its slope there."""
    size = len(point)
    factor, step, free, count = np.empty((size, size)), np.empty(size), np.empty(size, np.int64), 0
    for unknown in range(size):
        if bounds[0, unknown] < point[unknown] < bounds[1, unknown]:
            free[count], count = unknown, count + 1
    for _ in range(6 * size):
        _newton_step(hessian, slope, free[:count], factor, step)
        before = point.copy()
        stop = _walk(point, step, free[:count], bounds)
        for unknown in free[:count]:
            for row in range(size):
                slope[row] += hessian[unknown, row] * (point[unknown] - before[unknown])
        if stop >= 0:
            free[stop], count = free[count - 1], count - 1
            continue
        eager = _most_eager(slope, point, bounds)
        if eager < 0 or count == size:
            return
        free[count], count = eager, count + 1


@kernel
def _add_outputs(effects: Floats, local: Floats, hessian: Floats, slope: Floats) -> None:
    weighted = np.empty(effects.shape[1])
    for row in range(len(slope)):
        total = 0.0
        for place in range(len(weighted)):
            weighted[place] = effects[row, place] * local[2, place]
            total += effects[row, place] * local[1, place]
        slope[row] += total
        for column in range(row + 1):
            total = 0.0
            for place in range(len(weighted)):
                total += weighted[place] * effects[column, place]
            hessian[row, column] += total
            hessian[column, row] = hessian[row, column]


@kernel
def _minimise(
    problem: Problem, effects: Floats, terms: tuple[Floats, Floats, Floats], point: Floats, local: Floats
) -> bool:
    own_hessian, own_gradient, bounds = terms
    for unknown in range(len(point)):
        point[unknown] = min(max(point[unknown], bounds[0, unknown]), bounds[1, unknown])
    cost = _output_cost(problem, effects, point, local) + _quadratic(own_hessian, own_gradient, point)
    for _ in range(MOST_PIECES):
        hessian, slope, curvature = own_hessian.copy(), own_gradient.copy(), local[2].copy()
        for row in range(len(point)):
            for column in range(len(point)):
                slope[row] += own_hessian[row, column] * point[column]
        _add_outputs(effects, local, hessian, slope)
        start, before, halvings = point.copy(), cost, 0
        _solve_box(hessian, slope, bounds, point)
        cost = _output_cost(problem, effects, point, local) + _quadratic(own_hessian, own_gradient, point)
        while cost > before and halvings < 30:
            for unknown in range(len(point)):
                point[unknown] = 0.5 * (point[unknown] + start[unknown])
            cost = _output_cost(problem, effects, point, local) + _quadratic(own_hessian, own_gradient, point)
            halvings += 1
        if not np.isfinite(cost):
            return False
        if (halvings == 0 and (curvature == local[2]).all()) or before - cost < 1e-10 * (1.0 + abs(cost)):
            return True
    return False


@kernel
def _possible(valve: Floats, move: float) -> float:
    """What is made of a move that is too small. One that reaches a limit stands, so a valve can shut."""
    down, up = valve[LOW] - valve[HELD], valve[HIGH] - valve[HELD]
    if not (down < move < up and down <= 0.0 <= up):
        return move
    if abs(move) < valve[DEADBAND] or move == 0.0:
        return 0.0
    return min(max(copysign(max(abs(move), valve[MIN_MOVE]), move), down), up)


@kernel
def plan(problem: Problem, moves: Floats, path: Floats) -> bool:
    """Fill each valve's first move and the outputs' predicted path. False if there is no solution."""
    effects, terms = _effects(problem), _valve_terms(problem)
    bounds, stride = terms[2], len(problem.starts)
    point, local = np.zeros(len(effects)), np.empty((3, problem.free.size))
    solved = _minimise(problem, effects, terms, point, local)
    again = False
    for place, valve in enumerate(problem.valves):
        move = _possible(valve, point[place * stride])
        if move != point[place * stride]:
            bounds[:, place * stride], again = move, True
    if solved and again:
        solved = _minimise(problem, effects, terms, point, local)
    for place, valve in enumerate(problem.valves):
        moves[place] = _possible(valve, point[place * stride])
    flat = path.reshape(path.size)
    for place in range(len(flat)):
        flat[place] = local[0, place]
    return solved


@kernel
def weigh_moves(problem: Problem, weights: Floats, tuned: Floats, back_off: float) -> None:
    """Set each valve's move cost, deadband and rest cost from its present effect, unless it was stated.

    The effect is the mean square of its step responses, by the outputs' `weights`. In `tuned`, a row for each
    valve, NaN stands for what was not stated.
    """
    for index, valve in enumerate(problem.valves):
        effect = 0.0
        for output, period in np.ndindex(problem.free.shape):
            if weights[output]:
                effect += weights[output] * problem.responses[index, output, period] ** 2
        effect /= problem.free.shape[1]
        own = tuned[index]
        effect = max(effect, own[LEAST_EFFECT])
        worked_out = max(own[RELATIVE_COST] * effect, own[LEAST_COST])
        cost = worked_out if isnan(own[STATED_COST]) else own[STATED_COST]
        valve[MOVE_COST] = cost * back_off
        if not isnan(own[RELATIVE_DEADBAND]):
            deadband = own[RELATIVE_DEADBAND] / sqrt(effect * back_off)
            valve[DEADBAND] = min(max(deadband, STICTION_DEADBAND * valve[MIN_MOVE]), valve[REACH] / 2)
        if not isnan(own[RELATIVE_REST_COST]):
            valve[REST_COST] = own[RELATIVE_REST_COST] * cost
