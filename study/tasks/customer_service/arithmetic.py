"""Arithmetic with Python's precedence, within bounds, since a model writes the expression."""

import operator
import re
from collections import deque
from collections.abc import Callable

from study.dialogue.tools import ToolError

MAX_CHARACTERS = 1000
MAX_DEPTH = 50
MAX_EXPONENT = 1000
MAX_MAGNITUDE = 1e100

_TOKEN = re.compile(r"\d+\.\d*|\.\d+|[1-9]\d*|0+|\*\*|//|\S")
_OPERATIONS: dict[str, Callable[[float, float], float | complex]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "**": operator.pow,
}
_BAD_SYNTAX = "the expression is not valid arithmetic"
_TOO_LARGE = "a number in the calculation is too large"


def evaluate(expression: str) -> float:
    if len(expression) > MAX_CHARACTERS:
        raise ToolError(f"the expression is over {MAX_CHARACTERS:,} characters long")
    if not re.fullmatch(r"[0-9 +\-*/().]*", expression):
        raise ToolError("the expression may hold only digits, spaces and + - * / ( ) .")
    tokens = deque(_TOKEN.findall(expression))
    value = _sum(tokens, 0)
    if tokens:
        raise ToolError(_BAD_SYNTAX)
    return float(value)


def _sum(tokens: deque[str], depth: int) -> float:
    value = _product(tokens, depth)
    while sign := _take(tokens, "+", "-"):
        value = _apply(sign, value, _product(tokens, depth))
    return value


def _product(tokens: deque[str], depth: int) -> float:
    value = _factor(tokens, depth)
    while sign := _take(tokens, "*", "/", "//"):
        value = _apply(sign, value, _factor(tokens, depth))
    return value


def _factor(tokens: deque[str], depth: int) -> float:
    if depth > MAX_DEPTH:
        raise ToolError(f"the expression is nested more than {MAX_DEPTH} deep")
    if sign := _take(tokens, "+", "-"):
        value = _factor(tokens, depth + 1)
        return -value if sign == "-" else value
    if _take(tokens, "("):
        value = _sum(tokens, depth + 1)
        if not _take(tokens, ")"):
            raise ToolError(_BAD_SYNTAX)
    else:
        value = _number(tokens.popleft() if tokens else "")
    return _apply("**", value, _factor(tokens, depth + 1)) if _take(tokens, "**") else value


def _take(tokens: deque[str], *wanted: str) -> str | None:
    return tokens.popleft() if tokens and tokens[0] in wanted else None


def _number(token: str) -> float:
    try:
        return _bounded(float(token) if "." in token else int(token))
    except ValueError:
        raise ToolError(_BAD_SYNTAX) from None


def _apply(sign: str, left: float, right: float) -> float:
    if sign == "**" and abs(right) > MAX_EXPONENT:
        raise ToolError(f"an exponent may be at most {MAX_EXPONENT:,}")
    try:
        value = _OPERATIONS[sign](left, right)
    except ZeroDivisionError:
        raise ToolError("the expression divides by zero") from None
    except OverflowError:
        raise ToolError(_TOO_LARGE) from None
    if isinstance(value, complex):
        raise ToolError("the result is not a real number")
    return _bounded(value)


def _bounded(value: float) -> float:
    if abs(value) > MAX_MAGNITUDE:
        raise ToolError(_TOO_LARGE)
    return value
