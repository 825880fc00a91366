"""How a service says no. The web layer chooses an HTTP status for each kind of refusal."""

from study.common.errors import UserError


class Refusal(Exception):
    """A request that is turned down, with a heading that says why and advice on what to do."""

    def __init__(self, title: str, advice: str) -> None:
        self.title, self.advice = title, advice


class BadRequest(Refusal):
    """What was sent is incomplete or damaged."""


class Forbidden(Refusal):
    """This person may not do it."""


class NotFound(Refusal):
    """What was asked for does not exist."""


class WrongState(Refusal):
    """The study is not in a state that allows it."""


class Gone(Refusal):
    """It was possible once, and never will be again."""


class TooMany(Refusal):
    """It has been asked for too often, and can be tried again later."""


class Unavailable(Refusal):
    """It is not possible just now, and can be tried again later."""


class InvalidForm(UserError):
    """Holds a message for each field that is at fault, by the field's name."""

    def __init__(self, errors: dict[str, str]) -> None:
        super().__init__(" ".join(errors.values()))
        self.errors = errors
