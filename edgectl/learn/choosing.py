"""Which columns a training run is about, and whether they can serve."""

from dataclasses import replace

import numpy as np

from edgectl.errors import InputError
from edgectl.learn.method import Job, Method, PredictorMethod
from edgectl.learn.preparation import MAX_CATEGORIES, Preparation
from edgectl.learn.table import Table, listed
from edgectl.models.store import StoredModel


def continuing(job: Job, method: Method, earlier: StoredModel) -> Job:
    if not method.updates:
        raise InputError(f"a model from 'train {method.name}' cannot be updated: train it on all the data")
    card = earlier.card_of(method.name)
    targets = tuple(target.name for target in card.targets)
    if job.inputs_given or job.lags not in (None, card.lags) or job.targets not in ((), targets):
        raise InputError("--update keeps the model's inputs, target and lags: leave those options out")
    return replace(
        job, inputs=card.input_names, targets=targets, lags=card.lags, inputs_given=True, earlier=earlier
    )


def choose_columns(method: Method, table: Table, job: Job, preparation: Preparation) -> tuple[Table, Job]:
    targets, others = tuple(table[name].name for name in job.targets), method.other_columns()
    if not targets and method.max_targets:
        if not method.target_optional:
            raise InputError(
                f"name the column to predict with --target: one of {listed(list(table.columns), 30)}"
            )
        targets = tuple(preparation.default_inputs(table, others, method.takes_categories)[0][-1:])
        table = table.noting(f"With no --target, the last column is predicted: {listed(targets)}.")
    if len(targets) > method.max_targets:
        most = f"at most {method.max_targets}" if method.max_targets else "no"
        raise InputError(f"'train {method.name}' takes {most} --target")
    inputs = [table[name].name for name in job.inputs]
    if not job.inputs_given:
        inputs, notes = preparation.default_inputs(table, targets + others, method.takes_categories)
        table = table.noting(*notes)
    names = [*targets, *inputs]
    for name in (*names, *others):
        if not np.isfinite(table[name].values).any():
            raise InputError(f"column {name!r} has no values")
        if names.count(name) > 1:
            raise InputError(f"{name!r} is named twice among the target and the inputs")
    if not inputs and not others:
        raise InputError(" ".join(["no column is left to serve as an input.", *table.notes]))
    if not method.takes_categories:
        table.take(slice(1)).matrix(inputs)
    return _with_typed_targets(method, table, targets), replace(job, inputs=tuple(inputs), targets=targets)


def _with_typed_targets(method: Method, table: Table, targets: tuple[str, ...]) -> Table:
    classifies = isinstance(method, PredictorMethod) and method.classifies
    for name in targets:
        if classifies:
            table = table.with_columns([table[name].as_categories()])
        column = table[name]
        if classifies and len(column.categories) > MAX_CATEGORIES:
            raise InputError(
                f"{name!r} has {len(column.categories):,} different values, too many for classes: try "
                "'train auto'"
            )
        if column.categories and not classifies:
            raise InputError(
                f"{name!r} holds text, such as {column.categories[0]!r}: 'train pnn' predicts classes"
            )
        if np.nanmin(column.values) == np.nanmax(column.values):
            raise InputError(f"{name!r} never changes, so there is nothing to learn")
    return table
