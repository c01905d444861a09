from collections import Counter
from math import inf, isnan, nan

import pytest

from edgectl.core.frame import AUTO, SAFE
from edgectl.core.outputs import Output
from edgectl.runtime import recovery, reloader
from edgectl.runtime.keeper import Keeper
from tests.proofs.mischief import WEIGHTS
from tests.proofs.rules import BrokenRuleError
from tests.proofs.simulation import simulate

MUST_HAPPEN = (
    "crashes",
    "stops",
    "stops before the first cycle",
    "reloads",
    "resumes",
    "clock steps",
    "trips by a fault",
    "trips by an interlock",
    "cycles replayed",
)


@pytest.fixture(autouse=True)
def restarting_often(monkeypatch):
    """So that a short run meets what a long one meets by chance."""
    for name in ("restart", "crash_on_a_slow_disk", "reload"):
        monkeypatch.setitem(WEIGHTS, name, 5 * WEIGHTS[name])


def test_no_rule_is_broken():
    counts = Counter()
    for seed in range(1, 50):
        simulate(seed, 2, 2500, counts)
        if seed >= 3 and all(counts[name] for name in MUST_HAPPEN):
            return
    pytest.fail(f"some things never happened: {counts}")


def altered(change):
    """Have each output changed once it is built."""

    def breaking(monkeypatch):
        original = Output.__init__
        monkeypatch.setattr(
            Output, "__init__", lambda self, *arguments: original(self, *arguments) or change(self)
        )

    return breaking


def replaced(owner, name, new):
    return lambda monkeypatch: monkeypatch.setattr(owner, name, new)


def delayed_by(output, change_s):
    delay_s = max(0.0, output.settings.fault_delay_s + change_s)
    output.settings = output.settings.model_copy(update={"fault_delay_s": delay_s})


def resuming_after_a_commanded_safe(output):
    def enter(mode, why):
        Output.enter(output, mode, why)
        output.resume_mode = AUTO if mode == SAFE else None

    output.enter = enter


def guessing_the_position(output, status, known=Output._known_position):
    return 50.0 if isnan(known(output, status)) and output.mode != SAFE else known(output, status)


BREAKAGES = {
    "nothing is written in shadow": replaced(Output, "_write_nothing", lambda self: 50.0),
    "no move leaves the limits": altered(lambda output: setattr(output, "high", output.high + 0.5)),
    "no move is faster": altered(lambda output: setattr(output, "max_rate", output.max_rate * 1.01)),
    "a fault trips after": altered(lambda output: delayed_by(output, 0.02)),
    "nothing trips early": altered(lambda output: delayed_by(output, -0.02)),
    "without a read-back|a mode is refused|a fault trips after|only a trip": replaced(
        Output, "_known_position", guessing_the_position
    ),
    "an interlock trips at once|a mode is refused": replaced(
        Output, "_tripping_interlock", lambda self: None
    ),
    "only numbers are written": replaced(Output, "_safe_demand", lambda self, status: inf),
    "only a trip resumes": altered(resuming_after_a_commanded_safe),
    "a stop or a crash leaves": replaced(Output, "stop_demand", lambda self: nan),
    "a crash leaves every armed output safe": replaced(Keeper, "marked", lambda self, status: status),
    "auto only within resume_within|only a trip resumes": replaced(
        recovery, "_why_not_auto", lambda *arguments: None
    ),
    "a reload is refused": replaced(reloader, "abandoned_outputs", lambda *arguments: []),
}


@pytest.mark.parametrize("rule", BREAKAGES)
def test_a_rule_that_is_broken_on_purpose_is_caught(rule, monkeypatch):
    BREAKAGES[rule](monkeypatch)
    with pytest.raises(BrokenRuleError, match=f"^[^:]*({rule})"):
        for seed in range(1, 200):
            simulate(seed, 2, 2500, Counter())
