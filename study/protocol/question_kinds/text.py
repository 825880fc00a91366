"""An answer in the participant's own words."""

from study.protocol.questions import Question, Widget

MAX_CHARACTERS = 2000


class TextQuestion(Question):
    title = "Free text"

    kind: str = "text"

    def parse(self, typed: str) -> str:
        if len(typed) > MAX_CHARACTERS:
            raise ValueError(f"Shorten your answer to {MAX_CHARACTERS:,} characters")
        return typed

    @property
    def widget(self) -> Widget:
        return Widget("textarea")

    @property
    def codebook_wording(self) -> str:
        return "free text, with ids, email addresses and phone numbers masked"

    @property
    def preregistration_wording(self) -> str:
        return "free text"
