"""Arithmetic on exact fractions, read by a small parser of its own."""

import decimal
import math
import operator
import re
import statistics
import unicodedata
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from functools import partial
from typing import Any

from toolrig.tools.definition.tool import Tool, tool
from toolrig.tools.errors import ToolArgumentError

MAX_LENGTH = 20_000
MAX_NESTING = 100
MAX_DIGITS = 10_000
_MAX_BITS = math.ceil(MAX_DIGITS * math.log2(10))
_DECIMAL_DIGITS, _FLOAT_DIGITS = 28, 14  # shown of a rounded result; more are carried

_TRAPS = [decimal.Overflow, decimal.Underflow, decimal.InvalidOperation, decimal.DivisionByZero]
_CONTEXT = decimal.Context(60, decimal.ROUND_HALF_UP, -MAX_DIGITS, MAX_DIGITS, traps=_TRAPS)
_PI = Fraction("3.14159265358979323846264338327950288419716939937510582097494")
_CONSTANTS = {"pi": _PI, "π": _PI, "tau": 2 * _PI, "e": Fraction(_CONTEXT.exp(1))}

_SYMBOLS = str.maketrans({"×": "*", "·": "*", "÷": "/", "−": "-", "–": "-", "^": "**", "[": "(", "]": ")"})
_SUPERSCRIPT = re.compile("⁻?[⁰¹²³⁴-⁹]+")
_GROUPED = re.compile(r"(?<![\d.,])[1-9]\d{0,2}(?:,\d{3})+(?!,?\d)")
_PERCENT = re.compile(r"%(?= ?(?:[*/),]|$))|(?<! )%(?= ?[+-])")
_TOKEN = re.compile(r"(?:\d[\d_]*\.?\d*|\.\d+)(?:e[+-]?\d+)?|[a-z][a-z\d_]*|\*\*|//|\S", re.ASCII)
_SUFFIXES = {"％": Fraction(1, 100), "万": Fraction(10**4), "亿": Fraction(10**8)}
_OPERATORS: dict[str, tuple[int, Callable[..., Any]]] = {
    "+": (1, operator.add), "-": (1, operator.sub), "*": (2, operator.mul), "/": (2, operator.truediv),
    "//": (2, operator.floordiv), "%": (2, operator.mod),
}  # fmt: skip


def calculator() -> list[Tool]:
    """`calculate`: exact arithmetic."""

    @tool(
        category="math",
        read_only=True,
        untrusted=False,
        keywords="math sum times divide percent interest sqrt 计算 算术 等于 乘 除 百分比",
    )
    def calculate(expression: str) -> str:
        """Use for exact arithmetic on an `expression`: round(9*1.2**3, 2)."""
        try:
            with decimal.localcontext(_CONTEXT):
                return _Calculation(expression).result()
        except ZeroDivisionError:
            raise ToolArgumentError("The expression divides by zero.") from None
        except (OverflowError, decimal.Overflow, decimal.Underflow):
            raise ToolArgumentError(
                f"A number is too large or too small: the limit is {MAX_DIGITS:,} digits."
            ) from None
        except (ValueError, decimal.InvalidOperation):
            raise ToolArgumentError("The expression is undefined in real numbers, as sqrt(-1) and ln(0) are.") from None

    return [calculate]


class _Calculation:
    """Evaluates as it parses. `digits` falls from None once a step has had to round."""

    def __init__(self, expression: str) -> None:
        self.tokens = ["", *reversed(_tokens(expression))]
        self.digits: int | None = None

    def result(self) -> str:
        value = self.expression(0, 0)
        self.expect("")
        ends = pow(10, value.denominator.bit_length(), value.denominator) == 0
        digits = self.digits or (_MAX_BITS + MAX_DIGITS if ends else _DECIMAL_DIGITS)
        whole_digits = 0 if self.digits else _decimal(value).adjusted()
        with decimal.localcontext(prec=max(digits, whole_digits + 5)):
            number = _decimal(value).normalize()
        return format(number, "f" if -30 < number.adjusted() < (self.digits or MAX_DIGITS + 1) else "e")

    def expect(self, wanted: str) -> None:
        if (found := self.tokens.pop()) != wanted:
            raise _unexpected(found)

    def expression(self, above: int, depth: int) -> Fraction:
        if depth > 2 * MAX_NESTING:
            raise ToolArgumentError(f"The expression is nested more than {MAX_NESTING} levels deep.")
        value = self.operand(depth + 1)
        while self.tokens[-1] in _SUFFIXES or self.tokens[-1] == "!":
            suffix = self.tokens.pop()
            value = self.call("factorial", [value]) if suffix == "!" else self.bounded(value * _SUFFIXES[suffix])
        if self.tokens[-1] == "**":
            self.tokens.pop()
            value = self.power(value, self.expression(2, depth + 1))
        while (found := _OPERATORS.get(self.tokens[-1])) and found[0] > above:
            self.tokens.pop()
            value = self.bounded(found[1](value, self.expression(found[0], depth + 1)))
        return value

    def operand(self, depth: int) -> Fraction:
        token = self.tokens.pop()
        if token in ("+", "-"):
            return self.expression(2, depth) * (-1 if token == "-" else 1)
        if token == "(":
            value = self.expression(0, depth)
            self.expect(")")
            return value
        if token in _CONSTANTS:
            self.rounded(_DECIMAL_DIGITS)
            return _CONSTANTS[token]
        if re.match(r"\.?[0-9]", token):
            if abs(Decimal(token).adjusted()) > MAX_DIGITS:
                raise OverflowError
            return self.bounded(Fraction(Decimal(token)))
        if token not in _FUNCTIONS:
            raise _unexpected(token)
        self.expect("(")
        arguments = [self.expression(0, depth)]
        while self.tokens[-1] == ",":
            self.tokens.pop()
            arguments.append(self.expression(0, depth))
        self.expect(")")
        return self.call(token, arguments)

    def call(self, name: str, arguments: list[Fraction]) -> Fraction:
        if sum(map(_bits, arguments)) > 4 * _MAX_BITS:
            raise OverflowError
        if name == "radians":  # it keeps every digit of pi, for sin to cancel
            self.rounded(_DECIMAL_DIGITS)
        try:
            return self.bounded(self.power(*arguments) if name == "pow" else _FUNCTIONS[name](*arguments))
        except (TypeError, statistics.StatisticsError):
            raise ToolArgumentError(f"{name} cannot take these {len(arguments)} arguments.") from None

    def power(self, base: Fraction, exponent: Fraction) -> Fraction:
        if not base or (exponent.denominator == 1 and (_bits(base) - 1) * abs(exponent) <= _MAX_BITS):
            return self.bounded(base**exponent)
        # An odd root of a negative number is real.
        sign = -1 if base < 0 and exponent.denominator % 2 else 1
        size = _decimal(base * sign) ** _decimal(exponent)
        return self.bounded(size * sign ** (exponent.numerator % 2))

    def bounded(self, value: Fraction | Decimal | float) -> Fraction:
        """A step's result as a fraction of limited size. A Decimal or a float has been rounded already."""
        if isinstance(value, float):
            self.rounded(_FLOAT_DIGITS)
            return Fraction(f"{value:.15e}")
        if not isinstance(value, Decimal) and _bits(value := Fraction(value)) <= _MAX_BITS:
            return value
        self.rounded(_DECIMAL_DIGITS)
        number = value if isinstance(value, Decimal) else _decimal(value)
        if not number.is_finite():
            raise ValueError
        return Fraction(Decimal(f"{number:.49e}"))  # dropping the last digits makes log(8, 2) exactly 3

    def rounded(self, digits: int) -> None:
        self.digits = min(digits, self.digits or digits)


def _tokens(expression: str) -> list[str]:
    if len(expression) > MAX_LENGTH:
        raise ToolArgumentError(f"The expression is longer than {MAX_LENGTH:,} characters.")
    text = unicodedata.normalize("NFKC", _SUPERSCRIPT.sub(r"**(\g<0>)", expression))
    text = " ".join(text.lower().split()).strip("= ").replace("math.", "")
    text = re.sub(r"\( ?\[([^\[\]]*)\] ?\)", r"(\1)", text).translate(_SYMBOLS)
    if not re.search(r"[a-z]\d* ?\(", text):
        text = _GROUPED.sub(lambda number: number[0].replace(",", ""), text)
    elif (grouped := _GROUPED.search(text)) and (", " in text or ",0" in grouped[0]):
        raise ToolArgumentError(
            f"{grouped[0]} is ambiguous: it may be one number or several.",
            hint="Leave out thousands separators, and put a space after each comma between arguments.",
        )
    return _TOKEN.findall(_PERCENT.sub("％", text))


def _unexpected(token: str) -> ToolArgumentError:
    return ToolArgumentError(
        f"The expression has an unexpected {token[:40]!r}." if token else "The expression ends too early.",
        hint=f"Use numbers without units, + - * / // % **, brackets, pi, e and the functions {', '.join(_FUNCTIONS)}.",
    )


def _bits(value: Fraction) -> int:
    return max(value.numerator.bit_length(), value.denominator.bit_length())


def _decimal(value: Fraction) -> Decimal:
    return Decimal(value.numerator) / value.denominator


def _whole(function: Callable[..., int], limit: float, *values: Fraction) -> int:
    """Apply a function of integers, whose cost grows with the last one."""
    if any(value.denominator != 1 for value in values):
        raise ToolArgumentError(f"{function.__name__} takes whole numbers.")
    size = min(values[-1], abs(values[0] - values[-1])) if function is math.comb else values[-1]
    if size * _bits(values[0]) > limit:
        raise OverflowError
    return function(*map(int, values))


def _round(value: Fraction, places: Fraction = Fraction(0)) -> Fraction:
    if places.denominator != 1 or abs(places) > MAX_DIGITS:
        raise ToolArgumentError(f"round takes a whole number of decimal places, up to {MAX_DIGITS:,}.")
    scale = Fraction(10) ** int(places)
    return math.floor(abs(value) * scale + Fraction(1, 2)) / scale * (-1 if value < 0 else 1)


def _sqrt(value: Fraction) -> Fraction | Decimal:
    root = Fraction(math.isqrt(value.numerator), math.isqrt(value.denominator))
    return root if root * root == value else _decimal(value).sqrt()


def _log(value: Fraction, base: Fraction | None = None) -> Decimal:
    if base is not None and base <= 0:
        raise ValueError
    return _decimal(value).ln() / (1 if base is None else _decimal(base).ln())


def _sin(angle: Fraction) -> float:
    """Half turns are taken off exactly, so that sin(pi) is 0."""
    if abs(angle) > 10**40:
        raise ToolArgumentError("An angle above 1e40 is too large to give a right answer.")
    turns = round(angle / _PI)
    return math.sin(angle - turns * _PI) * (-1 if turns % 2 else 1)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "abs": abs, "round": _round, "floor": math.floor, "ceil": math.ceil, "trunc": math.trunc, "int": math.trunc,
    "pow": pow, "sqrt": _sqrt, "cbrt": math.cbrt, "hypot": lambda *xs: _sqrt(sum((x * x for x in xs), Fraction())),
    "min": lambda *xs: min(xs), "max": lambda *xs: max(xs), "sum": lambda *xs: sum(xs),
    "mean": lambda *xs: statistics.mean(xs), "median": lambda *xs: statistics.median(xs),
    "stdev": lambda *xs: _sqrt(statistics.variance(xs)),
    "exp": lambda x: _decimal(x).exp(), "ln": lambda x: _log(x), "log": _log,
    "log10": lambda x: _log(x, Fraction(10)), "log2": lambda x: _log(x, Fraction(2)),
    "sin": _sin, "cos": lambda x: _sin(x + _PI / 2), "tan": lambda x: _sin(x) / _sin(x + _PI / 2),
    "radians": lambda x: x * _PI / 180, "degrees": lambda x: _decimal(x * 180 / _PI),
    **{name: getattr(math, name) for name in ("asin", "acos", "atan", "atan2", "sinh", "cosh", "tanh")},
    **{name: partial(_whole, getattr(math, name), 3 * _MAX_BITS) for name in ("factorial", "comb", "perm")},
    **{name: partial(_whole, getattr(math, name), math.inf) for name in ("gcd", "lcm")},
}  # fmt: skip
