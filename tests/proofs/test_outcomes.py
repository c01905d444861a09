from array import array
from dataclasses import replace
from functools import cache, partial
from itertools import count
from math import isnan, nan

import pytest

from edgectl.core.controller import Controller
from edgectl.runtime.commands import requests
from firmware_io.scanner import Scanner
from tests.proofs.outcomes.design import VALVE, Design
from tests.proofs.outcomes.faults import NOTICE_LOSS_S, Gap, Local, OtherMaster, Restart, Surge, Wrong
from tests.proofs.outcomes.run import SEEDS_PER_TWIN, run_seed


@pytest.mark.parametrize("family", range(4))
def test_the_owner_has_no_complaint(family):
    for seed in range(family * SEEDS_PER_TWIN, family * SEEDS_PER_TWIN + 2):
        run, complaint = run_seed(seed, 2000)
        if complaint:
            raise complaint
        assert run.spells


def in_the_config(old, new):
    """The product does not do as the owner wrote."""

    def breaking(monkeypatch):
        toml = Design.toml
        monkeypatch.setattr(Design, "toml", lambda *given, **keys: toml(*given, **keys).replace(old, new))

    return breaking


def in_status(change):
    def breaking(monkeypatch):
        def status(view):
            change(shown := view.status())
            return shown

        monkeypatch.setitem(requests.QUESTIONS, "status", status)

    return breaking


def after_a_bad_level(step):
    """For 400 cycles, `step` stands in for the controller's own."""

    def breaking(monkeypatch):
        decide, until = Controller.decide, {}

        def deciding(controller, frame):
            if isnan(frame.values[0]):
                until[controller] = frame.cycle + 400
            own = partial(decide, controller)
            return step(own, frame) if frame.cycle < until.get(controller, 0) else own(frame)

        monkeypatch.setattr(Controller, "decide", deciding)

    return breaking


def misreading(decide, frame):
    return decide(replace(frame, values=array("d", [frame.values[0] + 2, *frame.values[1:]])))


def abandoning(decide, frame):
    return replace(decide(frame), demands=array("d", [nan]))


def writing_nothing_at_a_stop(monkeypatch):
    flush = Scanner.flush
    monkeypatch.setattr(Scanner, "flush", lambda self, _, *rest: flush(self, array("d", [nan]), *rest))


def renaming_alarms(shown):
    shown["alarms"] = [one | {"name": "trouble", "message": "something is wrong"} for one in shown["alarms"]]


def wrong_level(value, length_s):
    def fault(run, random):
        wrong = Wrong(run, random, length_s, "level")
        wrong.value = value
        return wrong

    return fault


def gap(length_s):
    return lambda run, random: Gap(run, random, length_s, "level")


def lasting(kind, length_s, detail=""):
    def fault(run, random):
        one = kind(run, random, length_s)
        one.detail = detail
        return one

    return fault


def other_master(run, random):
    one = OtherMaster(run, random, 25)
    one.raw, one.every_s, one.length_s, one.notice_s = 2000, 0.1, 25, NOTICE_LOSS_S
    return one


CASES = {
    "the valve is astray": (gap(0.1), after_a_bad_level(misreading)),
    "the valve is astray, abandoned": (gap(0.1), after_a_bad_level(abandoning)),
    "a demand jumps": (wrong_level(0, 1), in_the_config("max_rate = 5.0", "max_rate = 5.5")),
    "a demand is past its limits": (wrong_level(0, 9), in_the_config("[0, 65]", "[0, 66]")),
    "an overfull tank is still fed": (lasting(Surge, 9), in_the_config("> 45.0", "> 49.9")),
    "a trifle takes the valve out of auto": (
        gap(0.1),
        in_the_config("start =", "fault_delay = '0s'\nstart ="),
    ),
    "a valve is written that is not ours": (lasting(Local, 2), in_the_config("permit = 'remote'", "")),
    "a stop leaves the valve open": (lasting(Restart, 1, "stop"), writing_nothing_at_a_stop),
    "a lasting fault has no alarm": (gap(12), in_status(renaming_alarms)),
    "the valve leaves auto with no alarm": (gap(9), in_status(lambda shown: shown.update(alarms=[]))),
    "status is untrue": (gap(15), in_status(lambda shown: shown["outputs"][VALVE].update(value=40.0))),
    "status is untrue, beside another master": (
        other_master,
        in_the_config("start =", "follow_within = 100\nstart ="),
    ),
}


@cache
def suitable_seed():
    def suits(design):
        is_plain = design.structure == "single" and not (design.holds or design.path)
        is_quick = design.signals["level"].poll_s == 0.1
        has_all = (design.max_rate, design.limits) == (5.0, (0, 65)) and "remote" in design.signals
        return is_plain and is_quick and has_all and design.guard == "gauge"

    return SEEDS_PER_TWIN * next(number for number in count() if suits(Design(number, 0)))


@pytest.mark.parametrize("case", CASES)
def test_a_product_that_is_broken_on_purpose_draws_a_complaint(case, monkeypatch):
    fault, breakage = CASES[case]

    def complaint():
        spell = lambda run, random: [(fault(run, random), None, 0.0)]  # noqa: E731
        return run_seed(suitable_seed(), 1200, draw=spell)[1]

    assert complaint() is None
    breakage(monkeypatch)  # The twin is kept from the sound product.
    assert complaint().kind == case.split(",")[0]
