"""What Prolific is told about a study."""

import ipaddress
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from sqlalchemy.orm import Session

from app.participants.entry import PROLIFIC_QUERY
from app.recruiting.prolific.api import RemoteStudy
from app.recruiting.prolific.exclusions import BLOCKLISTS, blocklists, let_in
from app.storage.tables import Study
from app.studies.lifecycle import require_finished
from app.studies.records.statuses import Exit, completion_code

_RETURN_REASONS = {
    Exit.NO_CONSENT: "You chose not to take part.",
    Exit.FAILED_COMPREHENSION: "Your answers did not match the study's instructions.",
}
_CODE_TYPES = {Exit.COMPLETED: "COMPLETED", Exit.NO_CONSENT: "NO_CONSENT"}
_COMPARED = {
    "name": "title",
    "reward": "reward",
    "estimated_completion_time": "minutes",
    "total_available_places": "number of places",
    "external_study_url": "link",
}
_PRIVATE_ENDINGS = (".localhost", ".local", ".internal", ".lan", ".test")


def study_link(origin: str, study: Study) -> str:
    return f"{origin}/s/{study.name}?{PROLIFIC_QUERY}"


def is_public(link: str) -> bool:
    address = urlsplit(link)
    host = address.hostname or ""
    try:
        reachable = ipaddress.ip_address(host).is_global
    except ValueError:
        reachable = "." in host and not host.endswith(_PRIVATE_ENDINGS)
    return address.scheme == "https" and reachable


def codes(study: Study) -> dict[Exit, str]:
    return {exit: completion_code(study.seed, exit) for exit in Exit if exit is exit.shown_as}


@dataclass(frozen=True)
class Terms:
    """The part of a Prolific study that follows from ours."""

    fields: dict[str, Any]
    blocklists: list[dict[str, Any]]
    let_in: set[str]

    def differences(self, remote: RemoteStudy) -> list[str]:
        found = [
            label for name, label in _COMPARED.items() if getattr(remote, name) != self.fields[name]
        ]
        if _actions(remote.completion_codes) != _actions(self.fields["completion_codes"]):
            found.append("completion codes")
        if any(
            self._blocked(remote, name) != _selected(remote.filters, name) for name in BLOCKLISTS
        ):
            found.append("excluded participants")
        return found

    def changes(self, remote: RemoteStudy) -> dict[str, Any]:
        """Keep whatever the researcher has added to the filters on Prolific."""
        filters = [one for one in remote.filters or [] if one.get("filter_id") not in BLOCKLISTS]
        for name in BLOCKLISTS:
            if blocked := self._blocked(remote, name):
                filters.append({"filter_id": name, "selected_values": sorted(blocked)})
        return self.fields | {"filters": filters}

    def _blocked(self, remote: RemoteStudy, name: str) -> set[str]:
        return _selected(self.blocklists, name) | (_selected(remote.filters, name) - self.let_in)


def terms_of(db: Session, study: Study, origin: str) -> Terms:
    require_finished(study)
    protocol = study.current.plan.protocol
    fields = {
        # The protocol's own title may give the hypothesis away.
        "name": protocol.pages.title,
        "external_study_url": study_link(origin, study),
        "prolific_id_option": "url_parameters",
        "total_available_places": protocol.sample.target,
        "estimated_completion_time": protocol.payment.minutes,
        "reward": protocol.payment.reward_cents,
        "completion_codes": [_code(exit, code) for exit, code in codes(study).items()],
    }
    return Terms(fields, blocklists(db, study), let_in(db, study))


def _code(exit: Exit, code: str) -> dict[str, Any]:
    action = {"action": "MANUALLY_REVIEW"}
    if not exit.paid:
        action = {"action": "REQUEST_RETURN", "return_reason": _RETURN_REASONS[exit]}
    return {"code": code, "code_type": _CODE_TYPES.get(exit, "OTHER"), "actions": [action]}


def _actions(codes: list[dict[str, Any]]) -> dict[str | None, list[str]]:
    return {
        one.get("code"): [action.get("action") for action in one.get("actions") or ()]
        for one in codes
    }


def _selected(filters: list[dict[str, Any]] | None, name: str) -> set[str]:
    same = (one for one in filters or [] if one.get("filter_id") == name)
    return {value for one in same for value in one.get("selected_values") or ()}
