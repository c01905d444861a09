"""elm_mpc with no hand tuning, beside SIMC or BLT PI from the true model, on the library's simulated plants.

Figures are ratios to that PI. docs/plants/library.md has the method. `--help` has the options.
"""

import json
import shlex
import tempfile
import time
import tomllib
from contextlib import nullcontext
from math import exp, inf, log
from pathlib import Path
from statistics import geometric_mean

import click
import numpy as np
from scipy.optimize import minimize
from threadpoolctl import threadpool_limits

from benchmarks._newcomer import Trial, bench_for, mpc_overrides, train
from benchmarks.table import show
from edgectl.blocks.elm_mpc.tuning import WEIGHTS
from edgectl.errors import EdgectlError
from hil.plants.library import FIRST_SEED_SET_ASIDE, development, library_plant, set_aside
from hil.plants.library.baseline import Pi

DOZEN = 12
LEARNING_STEPS = 8
CHANGES = {
    "gain_0.6": ("gain_factor", 0.6),
    "gain_1.6": ("gain_factor", 1.6),
    "dead_time_1.5": ("dead_time_factor", 1.5),
}
ROWS = ("control", "after_loads", *CHANGES, "optimised")
TITLES = {
    "setpoint": "Setpoint IAE",
    "load": "Load IAE",
    "travel": "Travel",
    "hand_overs": "Hand-overs",
    "after_loads": "After loads",
    "gain_0.6": "Gain × 0.6",
    "gain_1.6": "Gain × 1.6",
    "dead_time_1.5": "Dead time × 1.5",
    "optimised_setpoint": "Best PI: setpoint",
    "optimised_load": "load",
    "optimised_travel": "travel",
    "cpu_s": "CPU, s",
}


def control(trial):
    return trial.step_setpoints(), trial.step_loads()


def ratios(own, pi):
    (setpoint, load), (pi_setpoint, pi_load) = own, pi
    return {
        "setpoint": setpoint.iae / pi_setpoint.iae,
        "load": load.iae / pi_load.iae,
        "travel": (setpoint.travel + load.travel) / (pi_setpoint.travel + pi_load.travel),
    }


def optimised_pi(plant, seed, pi):
    """The least of the cost for which elm_mpc tunes itself, on the very run that is scored."""
    rule, best = np.array(plant.case.baseline.tunings), [inf, {}]

    def cost(changes):
        tunings = tuple(Pi(*row) for row in (rule * np.exp(changes.reshape(-1, 2).clip(-5, 5))).tolist())
        found = ratios(control(Trial(bench_for(plant, seed, tunings=tunings))), pi)
        value = np.log([found["setpoint"], found["load"], found["travel"]]) @ WEIGHTS
        if value < best[0]:
            best[:] = value, found
        return value

    options = {"initial_tr_radius": 0.5, "final_tr_radius": 0.03, "maxfev": 20 * rule.size}
    minimize(cost, np.zeros(rule.size), method="COBYQA", options=options)
    return {f"optimised_{key}": value for key, value in best[1].items()}


def after_change(bench, name, learns):
    """The plant changes, and eight changes of setpoint pass before the scoring."""
    trial = Trial(bench)
    disturbance, factor = CHANGES[name]
    bench.plant.disturbance[disturbance] = factor
    while learns and len(trial.errors) <= LEARNING_STEPS:
        trial.step_setpoints()
    return trial, control(trial)


def judge(plant, seed, rows, mpc_bench, keep):
    """The figures of one plant, and remarks on what went wrong."""
    figures, remarks = {}, []
    if "control" in rows or "after_loads" in rows:
        pi_trial, trial = Trial(bench_for(plant, seed)), Trial(mpc_bench())
        pi, (setpoint, load) = control(pi_trial), control(trial)
        figures = ratios((setpoint, load), pi)
        keep("pi", pi_trial)
        if "after_loads" in rows:
            done = len(trial.errors) - 1 - 2 * max(len(trial.loops), 2)
            if done < DOZEN:
                trial.step_loads(DOZEN - done)
            figures["after_loads"] = trial.step_setpoints().iae / setpoint.iae
        whole = trial.score(len(trial.errors) - 1)
        figures["hand_overs"] = whole.hand_overs
        remarks += [f"in control {whole.in_control:.0%} of the time"] * (whole.in_control < 0.995)
        keep("control", trial)
    for name in filter(rows.__contains__, CHANGES):
        trial, own = after_change(mpc_bench(), name, learns=True)
        pi_trial, pi = after_change(bench_for(plant, seed), name, learns=False)
        found = ratios(own, pi)
        figures[name] = exp((log(found["setpoint"]) + log(found["load"])) / 2)
        if not trial.is_stable():
            remarks.append(f"{name} swings" + ("" if pi_trial.is_stable() else ", as with PI"))
        remarks += [f"{name} handed over"] * bool(trial.score(len(trial.errors) - 1).hand_overs)
        keep(name, trial)
    return figures, remarks


def examine(name, folder, seed, rows, move_cost, settings, train_options):
    plant, began_s = library_plant(name), time.process_time()
    overrides = mpc_overrides(plant.case, move_cost) | settings
    figures, remarks = {}, []
    folder.mkdir(parents=True, exist_ok=True)

    def keep(title, trial):
        parts = {key: np.concatenate(getattr(trial, key)) for key in ("errors", "demands", "modes")}
        np.savez(folder / f"{title}.npz", **parts)
        events = (f"{time_s / trial.hold_s:.2f} holds: {event}\n" for time_s, event in trial.bench.events)
        (folder / f"{title}.txt").write_text("".join(events))

    if set(rows) - {"optimised"}:
        try:
            train(plant, seed, folder, train_options)
            figures, remarks = judge(
                plant, seed, rows, lambda: bench_for(plant, seed, overrides, folder), keep
            )
        except EdgectlError as error:  # Its engineer stays with PI.
            figures = dict.fromkeys(["setpoint", "load", "travel", *filter(rows.__contains__, CHANGES)], 1.0)
            remarks = [f"REFUSED, counted as PI: {error}"]
    if "optimised" in rows:
        figures |= optimised_pi(plant, seed, control(Trial(bench_for(plant, seed))))
    return figures | {"cpu_s": time.process_time() - began_s, "remarks": "; ".join(remarks)}


def table_rows(names, keys, examine_one, results):
    for name in names:
        results[name] = figures = examine_one(name)
        yield name, *(figures.get(key, "") for key in keys), figures["remarks"]
    columns = {key: [each[key] for each in results.values() if key in each] or [1] for key in keys}
    summed = ("hand_overs", "cpu_s")
    yield "**Geometric mean**", *((sum if k in summed else geometric_mean)(columns[k]) for k in keys), ""
    yield "**Worst**", *(max(columns[key]) for key in keys), ""


@click.command()
@click.argument("plants", nargs=-1)
@click.option("--set-aside", "aside", is_flag=True, help="The plants and random seeds that are set aside.")
@click.option("--random", "count", default=0, help="This many random plants instead of the literature's.")
@click.option("--first", type=int, help="The first seed of the random plants.")
@click.option("--rows", default=",".join(ROWS), show_default=True)
@click.option("--quick", is_flag=True, help="Only the row `control`.")
@click.option("--seed", default=1, help="Of the noise and the plant test.")
@click.option(
    "--move-cost", type=float, help="For a move of 1 % of the range, instead of the worked-out one."
)
@click.option("--set", "settings", multiple=True, help="A key of the block, as TOML: learning='\"frozen\"'.")
@click.option("--train", "train_options", default="", help="More options for `train dynamics`.")
@click.option("--keep", type=Path, help="A folder for each plant's test, model, traces, events and figures.")
def main(plants, aside, count, first, rows, quick, seed, move_cost, settings, train_options, keep):
    """PLANTS are the library's names, such as wood_berry or random_7. By default, those to design on."""
    rows = ["control"] if quick else rows.split(",")
    if unknown := set(rows) - set(ROWS):
        raise click.BadParameter(f"there is no row {min(unknown)}; choose from {', '.join(ROWS)}")
    first = FIRST_SEED_SET_ASIDE * aside if first is None else first
    names = [*plants, *(f"random_{first + index}" for index in range(count))]
    names = names or list((set_aside if aside else development).CASES)
    changes = {f"blocks.mpc.{key}": value for key, value in tomllib.loads("\n".join(settings)).items()}
    keys = [key for key in TITLES if key in (*rows, "cpu_s") or key.partition("_")[0] in rows]
    keys = [*list(TITLES)[:4], *keys] if {"control", "after_loads"} & set(rows) else keys
    options, results = (seed, rows, move_cost, changes, shlex.split(train_options)), {}
    with nullcontext(keep) if keep else tempfile.TemporaryDirectory() as folder, threadpool_limits(1):
        show(
            "elm_mpc over rule-tuned PI, simulated",
            ["Plant", *(TITLES[key] for key in keys), "Remarks"],
            table_rows(names, keys, lambda name: examine(name, Path(folder, name), *options), results),
        )
        Path(folder, "figures.json").write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
