"""The tools that retail and airline share."""

import ast
import operator
import re
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Annotated

from pydantic import Field

from study.dialogue.tools import Record, Records, ToolError

UserId = Annotated[str, Field(description="In the form jane_doe_1234.")]

# The calculator's limits, since a model writes the expression.
MAX_CHARACTERS, MAX_DEPTH, MAX_EXPONENT, MAX_MAGNITUDE = 1000, 50, 1000, 1e100
_OPERATIONS: dict[type[ast.operator], Callable[[float, float], float | complex]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Pow: operator.pow,
}
_BAD_SYNTAX = "the expression is not valid arithmetic"
_TOO_DEEP = f"the expression is nested more than {MAX_DEPTH} deep"
_TOO_LARGE = "a number in the calculation is too large"


def calculate(
    records: Records,
    expression: Annotated[str, Field(description="Only numbers, spaces and + - * / ( ).")],
) -> str:
    """Work out a piece of arithmetic, to two decimal places."""
    if len(expression) > MAX_CHARACTERS:
        raise ToolError(f"the expression is over {MAX_CHARACTERS:,} characters long")
    if not re.fullmatch(r"[0-9 +\-*/().]*", expression):
        raise ToolError("the expression may hold only digits, spaces and + - * / ( ) .")
    text = expression.strip()
    # The tree keeps no brackets, so those that are open at each character are counted here.
    brackets = list(accumulate({"(": 1, ")": -1}.get(character, 0) for character in text))
    if max(brackets, default=0) > MAX_DEPTH:
        raise ToolError(_TOO_DEEP)
    try:
        return str(round(float(_evaluate(ast.parse(text, mode="eval").body, brackets, 0)), 2))
    except SyntaxError:
        raise ToolError(_BAD_SYNTAX) from None
    except (RecursionError, MemoryError):
        # Python's parser raises either when it runs out of stack.
        raise ToolError(_TOO_DEEP) from None
    except ZeroDivisionError:
        raise ToolError("the expression divides by zero") from None
    except OverflowError:
        raise ToolError(_TOO_LARGE) from None


def _evaluate(node: ast.expr, brackets: Sequence[int], depth: int) -> float:
    """`depth` counts the signs and exponents that the node is within."""
    if depth + brackets[node.col_offset] > MAX_DEPTH:
        raise ToolError(_TOO_DEEP)
    value: float | complex
    match node:
        case ast.Constant(value=int() | float() as number):
            value = number
        case ast.UnaryOp(op=sign, operand=operand):
            size = _evaluate(operand, brackets, depth + 1)
            value = -size if isinstance(sign, ast.USub) else size
        case ast.BinOp(op=operation):
            is_power = isinstance(operation, ast.Pow)
            left = _evaluate(node.left, brackets, depth)
            right = _evaluate(node.right, brackets, depth + 1 if is_power else depth)
            if is_power and abs(right) > MAX_EXPONENT:
                raise ToolError(f"an exponent may be at most {MAX_EXPONENT:,}")
            value = _OPERATIONS[type(operation)](left, right)
        case _:
            raise ToolError(_BAD_SYNTAX)
    if isinstance(value, complex):
        raise ToolError("the result is not a real number")
    if abs(value) > MAX_MAGNITUDE:
        raise ToolError(_TOO_LARGE)
    return value


def get_user_details(records: Records, user_id: UserId) -> Record:
    """Show a customer's profile, with their payment methods and the ids of their purchases."""
    return records.read("users", user_id)


def transfer_to_human_agents(records: Records, summary: str) -> str:
    """Hand the customer to a member of staff, with a summary of what they need. Use it only
    where the policy says so."""
    return "Transfer successful"


def payment_method(user: Record, method_id: str) -> Record:
    method: Record | None = user["payment_methods"].get(method_id)
    if method is None:
        raise ToolError(f"{method_id!r:.80} is not one of this customer's payment methods")
    return method
