from typing import Literal

from study.common.errors import UserError


class OptionNeeded(UserError):
    """Its remedy names an option of the command line. A form can give one of its own."""

    def __init__(self, option: Literal["decimal", "sheet"], cause: str, remedy: str) -> None:
        super().__init__(option, cause, remedy)
        self.option, self.cause, self.remedy = option, cause, remedy

    def __str__(self) -> str:
        return f"{self.cause} {self.remedy}"
