"""The calls that sim2human makes to Prolific. None of them rejects a submission."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Annotated, Any, TypeVar

from pydantic import (
    AliasChoices,
    BaseModel,
    BeforeValidator,
    Field,
    ValidationError,
    ValidatorFunctionWrapHandler,
    field_validator,
)

from app.recruiting.prolific.client import Client, ProlificError, read_json, unreadable
from app.settings import Settings

MOST_APPROVALS = 1000
FILTERS_KEPT_SECONDS = 3600
# The HTTP statuses for something that does not exist, or is someone else's.
DENIALS = (400, 403, 404)

# Prolific's schema allows 200.0 for 200.
Whole = Annotated[int, BeforeValidator(lambda v: round(v) if isinstance(v, float) else v)]
Model = TypeVar("Model", bound=BaseModel)


class RemoteStudy(BaseModel):
    id: str
    status: str
    name: str
    external_study_url: str
    reward: Whole
    estimated_completion_time: Whole
    total_available_places: Whole
    completion_codes: list[dict[str, Any]]
    filters: list[dict[str, Any]] | None = None
    is_external_study_url_secure: bool | None = None


class RemoteSubmission(BaseModel):
    """Prolific names some fields differently in a list and for one submission."""

    id: str
    status: str | None = None
    participant: str | None = Field(
        None, validation_alias=AliasChoices("participant_id", "participant")
    )
    code: str | None = Field(None, validation_alias=AliasChoices("study_code", "entered_code"))
    started_at: datetime | None = None
    completed_at: datetime | None = None
    study_id: str | None = None
    # A quota or representative sample has a child study for each stratum, under this one.
    parent_study_id: str | None = None
    bonus_payments: list[Whole] | None = None

    @field_validator("status", "participant", "code", "started_at", "completed_at", mode="wrap")
    @classmethod
    def _missing_if_odd(cls, value: object, read: ValidatorFunctionWrapHandler) -> Any:
        """One odd row must not keep everyone else from being paid."""
        try:
            return read(value)
        except ValidationError:
            return None


class BonusQuote(BaseModel):
    id: str
    amount: Whole
    total_amount: Whole


class _Amount(BaseModel):
    amount: Whole
    currency: str


class Cost(BaseModel):
    rewards: _Amount
    fees: _Amount
    tax: _Amount

    @property
    def cents(self) -> int:
        return self.rewards.amount + self.fees.amount + self.tax.amount


class _Forecast(BaseModel):
    rewards: Cost


def parse(model: type[Model], data: object) -> Model:
    try:
        return model.model_validate(data)
    except ValidationError:
        raise unreadable() from None


def bonus_lines(amounts: Mapping[str, int]) -> str:
    """The one place where Prolific wants pounds or dollars, and not pence or cents."""
    return "\n".join(f"{id},{cents // 100}.{cents % 100:02}" for id, cents in amounts.items())


@dataclass
class Prolific:
    client: Client
    _choices: dict[str, dict[str, str]] = field(default_factory=dict, init=False)
    _choices_until: float = field(default=0, init=False)

    @property
    def connected(self) -> bool:
        return bool(self.client.token)

    def filter_choices(self) -> dict[str, dict[str, str]]:
        if time.monotonic() >= self._choices_until:
            filters = self.client.pages("filters/")
            self._choices = {one.get("filter_id"): one.get("choices") or {} for one in filters}
            self._choices_until = time.monotonic() + FILTERS_KEPT_SECONDS
        return self._choices

    def study(self, id: str) -> RemoteStudy:
        return parse(RemoteStudy, self.client.get(f"studies/{id}/"))

    def find_study(self, internal_name: str) -> RemoteStudy | None:
        for listed in self.client.pages("studies/"):
            if listed.get("internal_name") == internal_name:
                return self.study(listed["id"])
        return None

    def create_study(self, body: Mapping[str, Any]) -> RemoteStudy:
        answer = self.client.send("POST", "studies/", body, repeatable=False)
        return parse(RemoteStudy, read_json(answer))

    def change_study(self, id: str, changes: Mapping[str, Any]) -> RemoteStudy:
        self.client.send("PATCH", f"studies/{id}/", changes, repeatable=True)
        return self._study_afterwards(id)

    def transition(self, id: str, action: str, *, leads_to: Sequence[str]) -> RemoteStudy:
        path = f"studies/{id}/transition/"
        try:
            self.client.send("POST", path, {"action": action}, repeatable=False)
        except ProlificError:
            # The reply was lost, or a second click or another worker got there first.
            if (study := self.study(id)).status in leads_to:
                return study
            raise
        return self._study_afterwards(id)

    def _study_afterwards(self, id: str) -> RemoteStudy:
        try:
            return self.study(id)
        except ProlificError as error:
            raise ProlificError(
                f"Prolific has done that, though it shows here only after the next check. {error}"
            ) from None

    def projected_cost(self, id: str) -> Cost:
        """Prolific's cost calculator would use the account's fee and VAT, not the workspace's."""
        forecast = self.client.get(f"studies/{id}/cost/", is_projected="true")
        return parse(_Forecast, forecast).rewards

    def submissions(self, study_id: str) -> list[RemoteSubmission]:
        rows = self.client.pages("submissions/", study=study_id, ordering="started_at")
        # A row can slip onto the next page while we read.
        return list({one.id: one for one in (parse(RemoteSubmission, r) for r in rows)}.values())

    def submission(self, id: str) -> RemoteSubmission:
        return parse(RemoteSubmission, self.client.get(f"submissions/{id}/"))

    def submission_in(self, study_id: str, id: str) -> RemoteSubmission | None:
        """Return None if neither the study nor any of its children has this submission."""
        try:
            found = self.submission(id)
        except ProlificError as error:
            if error.status not in DENIALS:
                raise
            # A token for the wrong account would hide real submissions too, and the study as well.
            self.study(study_id)
            return None
        return found if study_id in (found.study_id, found.parent_study_id) else None

    def approve(self, submission_ids: Sequence[str]) -> None:
        body = {"submission_ids": submission_ids}
        self.client.send("POST", "submissions/bulk-approve/", body, repeatable=True)

    def quote_bonuses(self, study_id: str, amounts: Mapping[str, int]) -> BonusQuote:
        body = {"study_id": study_id, "csv_bonuses": bonus_lines(amounts)}
        answer = self.client.send("POST", "submissions/bonus-payments/", body, repeatable=True)
        return parse(BonusQuote, read_json(answer))

    def pay_bonuses(self, quote_id: str) -> None:
        """Each call pays again."""
        self.client.send_once("POST", f"bulk-bonus-payments/{quote_id}/pay/", {})

    def demographics(self, study_id: str) -> str:
        path = f"studies/{study_id}/demographic-export/"
        return self.client.send("POST", path, {"filters": []}, repeatable=True).text


def connect(settings: Settings) -> Prolific:
    token = settings.prolific_token
    return Prolific(
        Client(settings.prolific_url, token.get_secret_value().strip() if token else None)
    )
