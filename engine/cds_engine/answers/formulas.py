"""Closed forms in LaTeX, Unicode or Python notation, compared by evaluating them at fixed points.

The text is parsed here and never executed. Each intermediate value is bounded, so the time is too.
"""

import functools
import random
import re
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

lazy import mpmath

from cds_engine.answers.numbers import Comparison, Number

# Values stay within 10^±120, so at this precision a rounding error is far below any true difference.
_MAX_EXPONENT = 120
_PRECISION = 420
_TOLERANCE_EXPONENT = -270
_MAX_TOKENS = 80
_SIGNS = ((1, 1), (-1, -1), (1, -1), (-1, 1))
_FUNCTIONS = {name: name for name in ("sin", "cos", "tan", "exp", "ln", "sqrt")} | {"abs": "fabs", "√": "sqrt"}
_BRACKETS = {"(": ")", "{": "}"}
_TOKEN = re.compile(rf"\\?(?:{'|'.join(_FUNCTIONS)})|\\frac|\\binom|\\div|\d+(?:\.\d+)?|\*\*|\S")
_NOT_A_FORMULA = re.compile(
    r"^\d+(?: ?- ?\d+)+$|^\d+(?:/\d+){2,}$"  # a range, a score or a date
    r"|^[^\W\d](?: ?[^\W\d])+$|^[A-Za-z](?: ?- ?[A-Za-z]){2,}$"  # a sequence of letters
    r"|^[A-Za-z/-]*[A-Za-z]{2}$|[A-Za-z]{3}|[A-Z][A-Za-z]|\w [A-Za-z]{2}"  # words
)


@dataclass(frozen=True, slots=True)
class Formula:
    variables: frozenset[str]
    values: tuple[Any, ...]
    """The mpmath value at each sample point."""
    has_decimals: bool

    def to_number(self) -> Number | None:
        """Return the value of a real constant."""
        value = self.values[0]
        if self.variables or value.imag:
            return None
        decimal = Fraction(_create_context().nstr(value.real, _PRECISION))
        return Number(decimal.limit_denominator(10 ** (_MAX_EXPONENT + 10)))  # exact for a rational value


@functools.lru_cache(maxsize=128)
def parse_formula(text: str) -> Formula | None:
    """Evaluate normalized `text`. Return None if it is not a formula, is ambiguous or is out of bounds."""
    tokens = [token.lstrip("\\") or token for token in _TOKEN.findall(text)]
    without_names = re.sub(rf"\\[a-z]+|{'|'.join(_FUNCTIONS)}", "#", text)
    if len(tokens) > _MAX_TOKENS or _NOT_A_FORMULA.search(without_names):
        return None
    try:
        evaluators = [_Evaluator(tokens, 0)]
        if evaluators[0].variables:
            evaluators += [_Evaluator(tokens, index) for index in range(1, len(_SIGNS))]
    except ValueError, ArithmeticError:
        return None
    return Formula(frozenset(evaluators[0].variables), tuple(evaluator.result for evaluator in evaluators), "." in text)


def compare_formulas(first: Formula, second: Formula) -> Comparison:
    if first.variables != second.variables:
        return "unknown"
    tolerance = _create_context().mpf(10) ** _TOLERANCE_EXPONENT
    pairs = list(zip(first.values, second.values, strict=True))
    if all(abs(left - right) < tolerance for left, right in pairs):
        return "equal"
    # The first point is positive. Agreement there may be a rounded coefficient or an identity on part of the domain.
    left, right = pairs[0]
    is_rounded = first.has_decimals or second.has_decimals
    is_close = abs(left - right) <= (max(abs(left), abs(right)) / 20 if is_rounded else tolerance)
    # C is a constant of integration and O an order of growth.
    return "unknown" if is_close or first.variables & {"C", "O"} else "different"


@functools.cache
def _create_context() -> Any:
    context = mpmath.mp.clone()
    context.dps = _PRECISION
    return context


class _Evaluator:
    """A recursive-descent parser that computes `result` at one sample point, or raises ValueError."""

    def __init__(self, tokens: list[str], point_index: int) -> None:
        self._tokens = ["", *reversed(tokens)]
        self._point_index = point_index
        self._math = _create_context()
        self.variables: set[str] = set()
        self.result = self._read_sum()
        self._expect_token("")

    def _accept_token(self, *tokens: str) -> str | None:
        return self._tokens.pop() if self._tokens[-1] in tokens else None

    def _expect_token(self, token: str) -> None:
        if self._accept_token(token) is None:
            raise ValueError(f"expected {token!r}, got {self._tokens[-1]!r}")

    def _is_at_operand(self) -> bool:
        return (self._tokens[-1][:1].isalnum() and self._tokens[-1] != "div") or self._tokens[-1] in ("(", "{", "√")

    def _read_sum(self) -> Any:
        value = self._read_product()
        while self._tokens[-1] in ("+", "-"):
            value = self._check_bounds(value + self._read_product())
        return value

    def _read_product(self) -> Any:
        is_whole_number = self._tokens[-1].isdecimal()
        value, is_after_division = self._read_power(), False
        while (operator := self._accept_token("*", "/", "÷", "div")) or self._is_at_operand():
            following = self._tokens[-1]
            # 1/2x, 3x4 and 2\frac{1}{3} each have two readings.
            if not operator and (is_after_division or following[0].isdecimal()):
                raise ValueError(f"ambiguous implicit product before {following!r}")
            if not operator and is_whole_number and following == "frac":
                raise ValueError("mixed number inside a formula")
            is_after_division = operator not in (None, "*")
            operand = self._read_power()
            value = self._check_bounds(value / operand if is_after_division else value * operand)
            is_whole_number = self._tokens[-1] == "frac"
        return value

    def _read_power(self) -> Any:
        if sign := self._accept_token("+", "-"):
            value = self._read_power() * (-1 if sign == "-" else 1)
        else:
            value = self._read_atom()
            if self._accept_token("!"):
                value = self._compute_factorial(value)
            if self._accept_token("^", "**"):
                value = self._compute_power(value, self._read_power())
        return self._check_bounds(value)

    def _read_atom(self) -> Any:
        if not self._is_at_operand():
            raise ValueError(f"expected an operand, got {self._tokens[-1]!r}")
        token = self._tokens.pop()
        if token in _BRACKETS:
            value = self._read_sum()
            self._expect_token(_BRACKETS[token])
            return value
        if token[0].isdecimal():
            return self._math.mpf(token)
        if token == "frac":
            return self._read_atom() / self._read_atom()
        if token == "binom":
            total, chosen = self._read_atom(), self._read_atom()
            factorial = self._compute_factorial
            return factorial(total) / factorial(chosen) / factorial(total - chosen)
        if token in _FUNCTIONS:
            return self._read_call(_FUNCTIONS[token])
        if token in "πei":
            return {"π": +self._math.pi, "e": +self._math.e, "i": self._math.j}[token]
        if not re.fullmatch("[A-Za-zα-ω]", token):
            raise ValueError(f"unknown symbol {token!r}")
        self.variables.add(token)
        size = random.Random(f"{token}{self._point_index}").uniform(0.5, 3 + 10 * self._point_index)
        return self._math.mpf(size) * _SIGNS[self._point_index][ord(token) % 2]

    def _read_call(self, function: str) -> Any:
        is_bracketed = self._tokens[-1] in _BRACKETS
        argument = self._check_bounds(self._read_atom())
        if not is_bracketed and (self._is_at_operand() or self._tokens[-1] in ("^", "**")):
            raise ValueError(f"ambiguous argument of {function}")
        if function in ("sin", "cos", "tan", "exp") and abs(argument) > 2 * _MAX_EXPONENT:
            raise OverflowError(f"argument of {function} is out of bounds")
        return getattr(self._math, function)(argument)

    def _compute_power(self, base: Any, exponent: Any) -> Any:
        if abs(exponent) > 10**4 or (base and abs(exponent * self._math.log10(base)) > 2 * _MAX_EXPONENT):
            raise OverflowError("power is out of bounds")
        return base**exponent

    def _compute_factorial(self, value: Any) -> Any:
        if not self._math.isint(value) or not 0 <= value.real <= _MAX_EXPONENT:
            raise OverflowError("factorial is out of bounds")
        return self._math.factorial(int(value.real))

    def _check_bounds(self, value: Any) -> Any:
        if not self._math.isfinite(value):
            raise OverflowError("value is not finite")
        exponent = self._math.mag(value) * 0.30103 if value else 0
        if exponent < _TOLERANCE_EXPONENT:  # the rounding error of an exact zero, as in sin(π)
            return self._math.zero
        if abs(exponent) > _MAX_EXPONENT:
            raise OverflowError(f"magnitude exceeds 10^±{_MAX_EXPONENT}")
        return value
