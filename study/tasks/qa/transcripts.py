"""Scores an episode of question answering from a line of a file."""

from typing import Any

from study.common.errors import UserError
from study.dialogue.chat_files import Line, message_text, read_fields, role_of
from study.tasks.qa.f1 import f1
from study.tasks.qa.prompts import ANSWER, ASK, HEDGE, SEARCH
from study.tasks.qa.rules import read_move

ASKER, HELPER = "asker", "helper"
_ACTIONS = {ASKER: (ASK, ANSWER, HEDGE), HELPER: (SEARCH, ANSWER, HEDGE)}


def score_line(line: Line, *, search_cost: float) -> tuple[dict[str, Any], int]:
    """Return its row of results, and how many of its moves were malformed."""
    fields = read_fields(line, beside="answers")
    accepted, moves = _answers(fields.get("answers")), []
    for position, message in enumerate(fields["messages"], start=1):
        role = role_of(message)
        if role not in (ASKER, HELPER) or "content" not in message:
            raise UserError(f"Message {position}: give `content`, and a `role` of asker or helper.")
        moves.append((role, read_move(message_text(message["content"]), _ACTIONS[role])))
    finals = [move[1] for role, move in moves if role == ASKER and move and move[0] != ASK]
    searches = sum(move is not None and move[0] == SEARCH for _, move in moves)
    score = f1(finals[-1], accepted) if finals else 0.0
    reward = round(score - search_cost * searches, 12)
    row = {"id": fields["id"], "f1": score, "searches": searches, "reward": reward}
    return row, sum(move is None for _, move in moves)


def _answers(given: object) -> list[str]:
    if isinstance(given, str) and given.lstrip().startswith("["):
        raise UserError("`answers` is a list written as text. Give it as a JSON list.")
    listed = given if isinstance(given, list) else [given]
    if not listed or not all(type(one) in (str, int, float) for one in listed):
        raise UserError("Give `answers`, a list of the accepted answers as text.")
    # A spreadsheet's export writes the year 1969 as 1969.0.
    return [str(int(one) if isinstance(one, float) and one.is_integer() else one) for one in listed]
