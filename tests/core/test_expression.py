import contextlib
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgectl.core.expression import Expression, ExpressionError
from edgectl.core.signals import SignalTable
from firmware_io.quality import BAD, GOOD, STALE, SUBSTITUTED


def parsed(text):
    table = SignalTable()
    for name, value, quality in [
        ("a", 2, GOOD),
        ("clean.b", 3, SUBSTITUTED),
        ("lost", 0, STALE),
        ("液位", 5, GOOD),
        *((name, 7, GOOD) for name in ("values", "x0", "nan")),
    ]:
        table.put(table.index(name), value, quality)
    return Expression(text, table, lambda name, late: table.index(name))


@pytest.mark.parametrize(
    ("text", "value", "quality"),
    [
        ("-a ** 2 + 7 % 4 / 2", -2.5, GOOD),
        ("clip(液位 *\n clean.b, 0, 10)", 10, SUBSTITUTED),
        ("1 < a <= 2 and not false", 1, GOOD),
        ("a > 1 or lost > 1", 1, GOOD),
        ("a > 5 and lost > 1", 0, GOOD),
        ("lost if good(lost) else a", 2, GOOD),
        ("previous(a, 9)", 9, GOOD),
        ("values + x0 + nan", 21, GOOD),  # Signals may have the names that its translation uses.
    ],
)
def test_values(text, value, quality):
    expression = parsed(text)
    assert (expression.value(), expression.quality(value)) == (value, quality)


@pytest.mark.parametrize(
    ("text", "quality"),
    [
        *[
            (text, STALE)
            for text in ("not lost > 1", "min(a, lost)", "max(a, lost)", "lost ** 0", "lost != 1")
        ],
        *[
            (text, BAD)
            for text in ("a / 0", "sqrt(-a)", "exp(9999)", "9 ** 9 ** 9", "(-a) ** 0.5", "1e308 * 10")
        ],
    ],
)
def test_the_unknown_never_becomes_a_number(text, quality):
    expression = parsed(text)
    assert math.isnan(expression.value())
    assert expression.quality(math.nan) == quality


@pytest.mark.parametrize(
    "text",
    [
        *("", "open('x')", "a[0]", "'text'", "lambda: 1", "(1).real", "a ^ 2", "a = 1", "a in a", "~a"),
        *("abs()", "1j", "a # note", "min(*a)", "9" * 400, "a\0", "good(1)", "previous(a + 1)"),
        *("-" * 3000 + "a", "(" * 1500 + "a" + ")" * 1500),
    ],
)
def test_anything_else_is_refused(text):
    with pytest.raises(ExpressionError):
        parsed(text)


WORDS = ["a", "lost", "0", "1e308", "**", "==", "not", "or", "if", "else", "min(", "round(", *"(),+-*/%<"]


@given(st.lists(st.sampled_from(WORDS)))
def test_what_parses_always_evaluates(words):
    with contextlib.suppress(ExpressionError):
        assert not math.isinf(parsed(" ".join(words)).value())
