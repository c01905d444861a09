"""The states of an output and the transitions between them, as one table.

`Output` runs this table, and `make docs` copies it into the manual.
"""

from enum import Enum
from functools import cache
from typing import NamedTuple

from edgectl.core.frame import AUTO, MANUAL, MODES, SAFE, SHADOW

TRIPPED = len(MODES)  # The mode is safe, and nobody asked for it.
STATES = (*MODES, "tripped")
DRIVING, AT_SAFE = (MANUAL, AUTO), (SAFE, TRIPPED)
ARMED = DRIVING + AT_SAFE
ANY = (SHADOW, *ARMED)

# Conditions are bits of a plain integer, as they are worked out for every output in every cycle.
(
    MODE_COMMANDED, SAFE_COMMANDED, CONTROL_COMMANDED, LONG_DOWNTIME, NO_PERMIT, NOT_SAVED, INTERLOCK,
    FAULT, FAULT_OVERDUE, SIGNAL_LOST, RECOVERED, SOURCE_NOT_TRACKING, CLEAR_IN_LOCAL,
) = (1 << bit for bit in range(13))  # fmt: skip
CONDITIONS = {
    MODE_COMMANDED: "another mode is commanded",
    SAFE_COMMANDED: "safe is commanded",
    CONTROL_COMMANDED: "manual or auto is commanded",
    LONG_DOWNTIME: "the controller was down or stalled for too long",
    NO_PERMIT: "its permit is false",
    NOT_SAVED: "the state file does not show it as armed yet",
    INTERLOCK: "an interlock is true",
    FAULT: "there is a fault",
    FAULT_OVERDUE: "faults have lasted for `fault_delay`",
    SIGNAL_LOST: "there is a fault, other than failing writes",
    RECOVERED: "it may resume, and has had no fault or interlock for `recovery_delay`",
    SOURCE_NOT_TRACKING: "its source has not tracked the valve for a cycle yet",
    CLEAR_IN_LOCAL: "it may recover, its permit has been false for over a second, and the cause has gone",
}


class Consequence(Enum):
    REFUSE = "The command is refused."
    ENTER = "It goes to that mode."
    STAY_TRIPPED = "It is tripped, and will not resume by itself."
    WATCH = "Nothing is written. A trip is only reported."
    WAIT = "Nothing is written."
    TRIP = "It trips, and the safe value is written at once."
    RESUME = "It goes back to its earlier mode."
    REARM = "It goes back to its earlier mode. Nothing is written."
    WRITE_SAFE = "The safe value is written."
    HOLD = "The last value is written again."
    FOLLOW_OPERATOR = "It moves towards the operator's value, within `limits` and `max_rate`."
    FOLLOW_SOURCE = "It moves towards its source, within `limits` and `max_rate`."


class Rule(NamedTuple):
    states: tuple[int, ...]
    conditions: int  # All of them must hold.
    action: Consequence


# The first row that fits decides.
RULES = (
    Rule((SHADOW,), SAFE_COMMANDED, Consequence.REFUSE),
    Rule((TRIPPED,), SAFE_COMMANDED | INTERLOCK, Consequence.STAY_TRIPPED),
    Rule(ANY, CONTROL_COMMANDED | INTERLOCK, Consequence.REFUSE),
    Rule(ANY, CONTROL_COMMANDED | FAULT, Consequence.REFUSE),
    Rule(ANY, MODE_COMMANDED, Consequence.ENTER),
    Rule((AUTO,), LONG_DOWNTIME, Consequence.STAY_TRIPPED),
    Rule((SHADOW,), 0, Consequence.WATCH),
    Rule((TRIPPED,), CLEAR_IN_LOCAL, Consequence.REARM),
    Rule(ARMED, NO_PERMIT, Consequence.WATCH),
    Rule(ARMED, NOT_SAVED, Consequence.WAIT),
    Rule(DRIVING, INTERLOCK, Consequence.TRIP),
    Rule(DRIVING, FAULT_OVERDUE, Consequence.TRIP),
    Rule((TRIPPED,), RECOVERED, Consequence.RESUME),
    Rule(AT_SAFE, 0, Consequence.WRITE_SAFE),
    # Failing writes do not hold it: only a write of the wanted value can show that they work again.
    Rule(DRIVING, SIGNAL_LOST, Consequence.HOLD),
    Rule((MANUAL,), 0, Consequence.FOLLOW_OPERATOR),
    Rule((AUTO,), SOURCE_NOT_TRACKING, Consequence.WAIT),
    Rule((AUTO,), 0, Consequence.FOLLOW_SOURCE),
)


@cache
def action_for(state: int, conditions: int) -> Consequence:
    return next(
        rule.action
        for rule in RULES
        if state in rule.states and rule.conditions & conditions == rule.conditions
    )
