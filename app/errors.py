"""How a service says no."""

from study.common.errors import UserError


class Refusal(Exception):
    """Answered with a page that says what is wrong and what to do."""

    def __init__(self, status: int, title: str, advice: str) -> None:
        self.status, self.title, self.advice = status, title, advice


class InvalidForm(UserError):
    """Its messages are by the name of the box that each belongs to."""

    def __init__(self, errors: dict[str, str]) -> None:
        super().__init__(" ".join(errors.values()))
        self.errors = errors
