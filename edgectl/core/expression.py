"""Formulas and conditions, parsed once into closures. Only the forms in the tables below exist.

NaN means unknown, and logic has three values: `a or b` is true if either is, even with the other unknown.
So a result is unknown only when a signal that it needed is.
"""

import ast
import math
import operator
import warnings
from collections.abc import Callable
from functools import partial
from math import inf, isnan, nan

from edgectl.config.problems import suggestion
from edgectl.core.signals import SignalTable
from firmware_io.quality import BAD, GOOD, STALE, SUBSTITUTED

Term = Callable[[], float]

LONGEST_TEXT = 4000
DEEPEST_NESTING = 100


class ExpressionError(ValueError):
    """A text is not a formula."""


def _total(function: Callable[..., float]) -> Callable[..., float]:
    """The function, with NaN where it is undefined or an argument is unknown."""

    def total(*arguments: float) -> float:
        try:
            return nan if any(map(isnan, arguments)) else float(function(*arguments))
        except (ArithmeticError, ValueError):
            return nan

    return total


CONSTANTS = {"true": 1.0, "false": 0.0, "pi": math.pi}
ARITHMETIC: dict[type[ast.AST], Callable[[float, float], float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: lambda left, right: left / right if right else nan,
    ast.FloorDiv: _total(operator.floordiv),
    ast.Mod: _total(operator.mod),
    ast.Pow: _total(math.pow),
}
COMPARISONS: dict[type[ast.AST], Callable[[float, float], bool]] = {
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}
# Each with its fewest and most arguments.
FUNCTIONS: dict[str, tuple[Callable[..., float], int, int]] = {
    "abs": (abs, 1, 1),
    "min": (_total(min), 2, 100),
    "max": (_total(max), 2, 100),
    "clip": (_total(lambda value, low, high: min(max(value, low), high)), 3, 3),
    "round": (_total(lambda value, digits=0: round(value, int(digits))), 1, 2),
    **{
        name: (_total(getattr(math, name)), 1, 1)
        for name in ("sqrt", "exp", "log", "log10", "floor", "ceil", "sin", "cos", "tanh")
    },
}


class Expression:
    """A formula over signals. `resolve(name, late)` gives a signal's index; `late` marks `previous(name)`."""

    def __init__(self, text: str, table: SignalTable, resolve: Callable[[str, bool], int]) -> None:
        self.text = " ".join(text.split())
        self._qualities = table.quality
        builder = _Builder(table, resolve)
        self._term = builder.term(_parse(self.text), 0)
        self.indices = tuple(dict.fromkeys(builder.indices))

    def value(self) -> float:
        value = self._term()
        return value if -inf < value < inf else nan

    def holds(self) -> bool:
        """Whether it is known to be true."""
        value = self._term()
        return value > 0 or value < 0

    def quality(self, value: float) -> int:
        """The quality of what `value` has just returned."""
        qualities = self._qualities
        if isnan(value):
            worst = max((qualities[index] for index in self.indices), default=BAD)
            return worst if worst >= STALE else BAD
        for index in self.indices:
            if qualities[index] == SUBSTITUTED:
                return SUBSTITUTED
        return GOOD


def _parse(text: str) -> ast.expr:
    if len(text) > LONGEST_TEXT:
        raise ExpressionError(f"a formula may have {LONGEST_TEXT} characters")
    if "#" in text:
        raise ExpressionError("a formula cannot hold a comment")
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text, mode="eval").body
    except SyntaxError as error:
        place = f" at character {error.offset}" if error.offset else ""
        raise ExpressionError(f"cannot be read{place}; conditions use ==, and, or, not") from None
    except (ValueError, RecursionError, MemoryError):
        raise ExpressionError("cannot be read as a formula") from None


def _signal_name(node: ast.expr) -> str:
    parts = []
    while isinstance(node, ast.Attribute):
        parts.append(node.attr)
        node = node.value
    if not isinstance(node, ast.Name):
        raise ExpressionError("expected a signal's name")
    return ".".join([node.id, *reversed(parts)])


class _Builder:
    def __init__(self, table: SignalTable, resolve: Callable[[str, bool], int]) -> None:
        self.table = table
        self.resolve = resolve
        self.indices: list[int] = []

    def term(self, node: ast.expr, depth: int) -> Term:
        if depth > DEEPEST_NESTING:
            raise ExpressionError(f"a formula may nest {DEEPEST_NESTING} operations deep")
        inner = partial(self.term, depth=depth + 1)
        match node:
            case ast.Constant(value=int() | float() as number):
                return _constant(number)
            case ast.Name() | ast.Attribute():
                return self._signal(_signal_name(node))
            case ast.BinOp(left, sign, right):
                return _arithmetic(sign, inner(left), inner(right))
            case ast.UnaryOp(ast.Not() | ast.USub() | ast.UAdd() as sign, operand):
                return _unary(sign, inner(operand))
            case ast.BoolOp(sign, operands):
                return _logic(isinstance(sign, ast.Or), [inner(operand) for operand in operands])
            case ast.Compare(left, signs, others):
                return _chain(signs, [inner(operand) for operand in (left, *others)])
            case ast.IfExp(test, body, orelse):
                return _choice(inner(test), inner(body), inner(orelse))
            case ast.Call(ast.Name(name), arguments, []):
                return self._call(name, arguments, inner)
        raise ExpressionError("only numbers, signals, arithmetic, comparisons and functions are allowed")

    def _signal(self, name: str) -> Term:
        if name in CONSTANTS and name not in self.table.indices:
            return _constant(CONSTANTS[name])
        values, index = self.table.values, self.resolve(name, False)
        self.indices.append(index)
        return lambda: values[index]

    def _call(self, name: str, arguments: list[ast.expr], inner: Callable[[ast.expr], Term]) -> Term:
        if name == "good":
            _count_arguments(name, arguments, 1, 1)
            qualities, index = self.table.quality, self.resolve(_signal_name(arguments[0]), False)
            return lambda: 1.0 if qualities[index] == GOOD else 0.0
        if name == "previous":
            _count_arguments(name, arguments, 1, 2)
            return self._previous(_signal_name(arguments[0]), inner(arguments[1]) if arguments[1:] else None)
        if name not in FUNCTIONS:
            raise ExpressionError(
                f"no function is named {name!r}; {suggestion(name, [*FUNCTIONS, 'good', 'previous'])}"
            )
        function, fewest, most = FUNCTIONS[name]
        _count_arguments(name, arguments, fewest, most)
        terms = [inner(argument) for argument in arguments]
        return lambda: function(*[term() for term in terms])

    def _previous(self, name: str, otherwise: Term | None) -> Term:
        self.table.keeps_previous = True
        previous, index = self.table.previous, self.resolve(name, True)
        if otherwise is None:
            return lambda: previous[index]
        return lambda: otherwise() if isnan(previous[index]) else previous[index]


def _count_arguments(name: str, arguments: list[ast.expr], fewest: int, most: int) -> None:
    if not fewest <= len(arguments) <= most:
        expected = f"{fewest} to {most} arguments" if fewest < most else f"{most} argument{'s' * (most > 1)}"
        raise ExpressionError(f"{name} takes {expected}")


def _constant(number: float) -> Term:
    if abs(number) > 1e308:
        raise ExpressionError("a number in it is too large")
    value = float(number)
    return lambda: value


def _arithmetic(sign: ast.operator, left: Term, right: Term) -> Term:
    if type(sign) not in ARITHMETIC:
        raise ExpressionError(
            "the operators are + - * / // % and ** for a power; for logic write and, or, not"
        )
    function = ARITHMETIC[type(sign)]
    return lambda: function(left(), right())


def _unary(sign: ast.unaryop, operand: Term) -> Term:
    if isinstance(sign, ast.Not):
        return _choice(operand, lambda: 0.0, lambda: 1.0)
    return (lambda: -operand()) if isinstance(sign, ast.USub) else operand


def _logic(deciding: bool, operands: list[Term]) -> Term:
    """`or`, which one true operand decides, or `and`, which one false operand decides."""
    decided, undecided = float(deciding), float(not deciding)

    def logic() -> float:
        result = undecided
        for operand in operands:
            value = operand()
            if value != value:
                result = nan
            elif (value != 0) is deciding:
                return decided
        return result

    return logic


def _chain(signs: list[ast.cmpop], operands: list[Term]) -> Term:
    links = [_comparison(*link) for link in zip(signs, operands, operands[1:], strict=False)]
    return links[0] if len(links) == 1 else _logic(False, links)


def _comparison(sign: ast.cmpop, left: Term, right: Term) -> Term:
    if type(sign) not in COMPARISONS:
        raise ExpressionError("the comparisons are < <= > >= == and !=")
    compare = COMPARISONS[type(sign)]

    def comparison() -> float:
        first, second = left(), right()
        if first != first or second != second:
            return nan
        return 1.0 if compare(first, second) else 0.0

    return comparison


def _choice(test: Term, if_true: Term, if_false: Term) -> Term:
    def choice() -> float:
        value = test()
        if value != value:
            return nan
        return if_true() if value else if_false()

    return choice
