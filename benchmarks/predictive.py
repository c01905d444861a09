"""The elm_mpc block's control step, beside OSQP on the same plans, and the time to train its model."""

import time
from typing import Any

import numpy as np
import osqp
from scipy import sparse

from benchmarks.table import show
from edgectl.blocks.elm_mpc import planner
from edgectl.config.load import parse_config
from edgectl.config.source import ConfigSource
from edgectl.learn import Table, Trained, train
from edgectl.learn.methods.dynamics.method import Dynamics
from hil.plant import Plant, Sensor, Valve
from hil.plants.sugar_pan.people import WatchedPan
from hil.virtual import VirtualBench

# Outputs, valves, lags, horizon. The second has ten times the first's step responses.
SIZES = ((3, 4, 12, 24), (6, 8, 20, 60))
STEPS = 2000


class Coupled(Plant):
    """Lags that every valve acts on, with a drifting load on each."""

    def __init__(self, outputs: int, valves: int) -> None:
        self.truths = {f"y{row}": "" for row in range(outputs)}
        self.sensors = dict.fromkeys(self.truths, Sensor(noise=0.02))
        self.valves = {f"u{place}": Valve(initial=50.0, lag_s=2.0) for place in range(valves)}
        super().__init__()

    def start(self) -> None:
        self.chance, shape = self.random("plant"), (len(self.truths), len(self.valves))
        self.gains = np.eye(*shape) + self.chance.uniform(0.1, 0.3, shape)
        self.truth.array[:] = self.load = np.zeros(shape[0])

    def advance(self, dt_s: float) -> None:
        self.load = 0.98 * self.load + self.chance.normal(0, 0.2, len(self.load))
        settled = self.gains @ (20 * np.tanh((self.valve.array - 50) / 20)) + self.load
        self.truth.array[:] += (settled - self.truth.array) * dt_s / 6


def trained_for(outputs: int, valves: int, lags: int) -> tuple[Trained, float]:
    plant, rows = Coupled(outputs, valves), []
    for _ in range(5000):
        jumps = plant.chance.random(valves) < 0.15
        plant.valve.array[jumps] = plant.chance.uniform(40, 60, jumps.sum())
        rows.append(plant.values.array.copy())
        plant.advance(1.0)
    table = Table.from_arrays(dict(zip(plant.values.indices, np.transpose(rows), strict=True)), period_s=1.0)
    method = Dynamics.model_validate(
        {"valves": tuple(plant.valves), "control_period": "1s", "structure": "elm"}
    )
    began_s = time.perf_counter()
    return train(method, table, target=list(plant.truths), lags=lags), time.perf_counter() - began_s


def bench_for(plant: Coupled, model: bytes, horizon: int) -> VirtualBench:
    keys: dict[str, Any] = {
        "controller": {"name": "coupled", "cycle": "1s"},
        "devices.rio.url": "modbus+tcp://127.0.0.1:5020",
        "blocks.middle": {"kind": "setting", "value": 50},
        "blocks.mpc": {"kind": "elm_mpc", "model": "model.npz", "horizon": f"{horizon}s"},
    }
    gains = dict.fromkeys(plant.valves, "+")
    for row, name in enumerate(plant.truths):
        keys[f"inputs.{name}"] = {"device": "rio", "register": f"input:{row}"}
        goal = {"pv": name, "setpoint": 0, "tolerance": 0.2, "prediction_limit": 5, "gains": gains}
        keys[f"blocks.mpc.controlled.{name}"] = goal
    for place, name in enumerate(plant.valves):
        point = {"device": "rio", "register": f"holding:{place}", "scale": 0.01, "limits": [0, 100]}
        keys[f"outputs.{name}"] = point | {"source": f"mpc.{name}", "safe": 0, "start": "auto"}
        valve = {"position": name, "fallback": "middle", "move_cost": 0.5, "max_move": 0.5}
        keys[f"blocks.mpc.valves.{name}"] = valve | {"rest": 50, "rest_cost": 0.01}
    return VirtualBench(plant, parse_config(ConfigSource("", files={"model.npz": model}, overrides=keys)))


class Peer:
    """The same quadratic programme, built in numpy and solved by a warm-started OSQP."""

    def __init__(self, problem: planner.Problem) -> None:
        valves, _, horizon = problem.responses.shape
        self.problem, moves = problem, len(problem.starts)
        self.ago = np.maximum(np.arange(horizon) - problem.starts[:, None] + 1, 0)
        self.differences = np.kron(np.eye(valves), np.eye(moves) - np.eye(moves, k=-1))
        shares = np.diff(problem.starts, append=horizon) / horizon
        self.rests = np.outer(problem.valves[:, planner.REST_COST], shares).ravel()
        move_costs = np.repeat(problem.valves[:, planner.MOVE_COST], moves)
        self.own = self.differences.T @ (move_costs[:, None] * self.differences) + np.diag(self.rests)
        self.weights = np.repeat(problem.goals[:, planner.WEIGHT], horizon) / horizon
        self.upper = np.tril_indices(len(self.own))[::-1]
        reach = np.outer(problem.valves[:, planner.REACH], problem.starts + 1).ravel()
        self.solver = osqp.OSQP()
        pattern, bounds = (
            sparse.triu(np.ones_like(self.own) + self.own, format="csc"),
            sparse.identity(len(reach), format="csc"),
        )
        self.solver.setup(
            pattern, 0 * reach, bounds, -reach, reach, verbose=False, eps_abs=1e-4, eps_rel=1e-4
        )

    def first_moves(self) -> np.ndarray:
        problem, moves = self.problem, len(self.ago)
        steps = np.concatenate([0 * problem.responses[:, :, :1], problem.responses], axis=2)[:, :, self.ago]
        effects = self.differences.T @ steps.transpose(0, 2, 1, 3).reshape(len(self.own), -1)
        weighted = effects * self.weights
        away = np.repeat(problem.valves[:, planner.HELD] - problem.valves[:, planner.REST], moves)
        hessian = weighted @ effects.T + self.own
        self.solver.update(Px=hessian[self.upper], q=weighted @ problem.free.ravel() + self.rests * away)
        return np.asarray(self.solver.solve(raise_error=True).x[::moves])


def timed(function: Any, *arguments: Any, clock: Any = time.perf_counter) -> tuple[Any, float]:
    began_s = clock()
    return function(*arguments), 1e6 * (clock() - began_s)


def time_steps(bench: VirtualBench, clock: Any = time.perf_counter) -> list[float]:
    """A list that gains the microseconds of each step from now on."""
    step, step_us = bench.controller.step, []

    def timed_step(frame: Any) -> Any:
        result, taken_us = timed(step, frame, clock=clock)
        step_us.append(taken_us)
        return result

    bench.controller.step = timed_step  # type: ignore[method-assign]
    return step_us


def measure(outputs: int, valves: int, lags: int, horizon: int) -> list[object]:
    trained, training_s = trained_for(outputs, valves, lags)
    bench = bench_for(Coupled(outputs, valves), trained.content, horizon)
    bench.run(100)
    block: Any = bench.controller.blocks["mpc"]
    step_us, plan_us, peer_us = time_steps(bench), [], []
    goals, peer = block.objective, Peer(block.objective.problem)
    for _ in range(STEPS):
        bench.step()
        plan_us.append(timed(planner.plan, goals.problem, goals.moves, goals.path)[1])
        theirs, taken_us = timed(peer.first_moves)
        peer_us.append(taken_us)
        if bench.panel.state("mpc.learning") != "learning" or np.abs(theirs - goals.moves).max() > 0.05:
            raise SystemExit("the block was not learning, or the two plans differ")
    size = f"{outputs} × {valves}, {lags} lags, horizon {horizon}"
    times_us = (np.median(step_us), np.quantile(step_us, 0.99), np.median(plan_us), np.median(peer_us))
    return [size, *map(float, times_us), training_s]


def pan_row(seed: int) -> list[object]:
    """One strike. The cycles that plan are those in which the block's next sample moves on."""
    bench = VirtualBench(WatchedPan(seed))
    bench.run(60)
    block: Any = bench.controller.blocks["boiler"]
    step_us, planning_us, others_us = time_steps(bench), [], []
    while not bench.plant.finished:
        due_s = block.due_s
        bench.step()
        if bench.panel.state("boiler") == "in control":
            (others_us if block.due_s == due_s else planning_us).append(step_us[-1])
    return [seed, *map(float, (*np.quantile(planning_us, [0.5, 0.99]), np.median(others_us)))]


def main() -> None:
    trained_for(2, 2, 4)  # Loads the kernels.
    show(
        "Predictive control: a whole controller step that learns, predicts and plans",
        ["Outputs × valves", "Step, µs", "99th percentile", "Plan alone, µs", "OSQP plan, µs", "Training, s"],
        [measure(*size) for size in SIZES],
    )
    show(
        "The sugar pan's whole controller step, while elm_mpc is in control",
        ["Seed", "A cycle that plans, µs", "99th percentile", "Any other, µs"],
        [pan_row(seed) for seed in (1, 2, 3)],
    )


if __name__ == "__main__":
    main()
