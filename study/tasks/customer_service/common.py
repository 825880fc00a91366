"""The tools that retail and airline share."""

from typing import Annotated

from pydantic import Field

from study.dialogue.tools import Record, Records, ToolError
from study.tasks.customer_service.arithmetic import evaluate

UserId = Annotated[str, Field(description="In the form jane_doe_1234.")]


def calculate(
    records: Records,
    expression: Annotated[str, Field(description="Only numbers, spaces and + - * / ( ).")],
) -> str:
    """Work out a piece of arithmetic, to two decimal places."""
    return str(round(evaluate(expression), 2))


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
