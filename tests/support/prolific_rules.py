"""What Prolific's API does, as its documents describe it. `prolific_stand_in` serves it."""

import csv
import io
import re
import secrets
from dataclasses import dataclass, field
from decimal import Decimal
from urllib.parse import urlencode

REQUIRED = {
    "name": str,
    "description": str,
    "external_study_url": str,
    "prolific_id_option": str,
    "total_available_places": int,
    "estimated_completion_time": int,
    "reward": int,
    "completion_codes": list,
}
ACTIONS = ("AUTOMATICALLY_APPROVE", "MANUALLY_REVIEW", "REQUEST_RETURN")
TRANSITIONS = {
    "PUBLISH": (("UNPUBLISHED",), "ACTIVE"),
    "PAUSE": (("ACTIVE",), "PAUSED"),
    "START": (("PAUSED",), "ACTIVE"),
    "STOP": (("ACTIVE", "PAUSED"), "COMPLETED"),
}
FILTERS = {
    "current-country-of-residence": {"0": "United Kingdom", "1": "United States", "2": "Ireland"},
    "fluent-languages": {"19": "English", "24": "French", "27": "German"},
    "approval_rate": None,
    "previous_studies_blocklist": {},
    "custom_blocklist": {},
}
DEMOGRAPHICS = {
    "Age": "34",
    "Sex": "Female",
    "Ethnicity simplified": "Mixed",
    "Language": "English",
    "Country of residence": "Ireland",
    "Student status": "No",
    "Employment status": "Full-Time",
}


def new_id():
    return secrets.token_hex(12)


class Refused(Exception):
    def __init__(self, status, detail):
        self.status, self.detail = status, detail


@dataclass
class Reply:
    status: int
    body: object
    headers: dict = field(default_factory=dict)


@dataclass
class Submission:
    study: str
    participant: str
    id: str = field(default_factory=new_id)
    status: str = "ACTIVE"
    started_at: str = "2026-03-02T09:00:00.123000Z"
    completed_at: str | None = None
    reviewed_at: str | None = None
    code: str | None = None
    return_requested: str | None = None
    # In cents: the reward, once approved, and each bonus.
    reward: int = 0
    bonuses: list = field(default_factory=list)
    demographics: dict = field(default_factory=lambda: dict(DEMOGRAPHICS))
    link: str = ""
    # In a quota or representative sample, the study of its stratum, whose parent is `study`.
    child: str | None = None

    def fields(self, **more):
        shared = ("id", "status", "started_at", "completed_at", "return_requested")
        return {name: getattr(self, name) for name in shared} | more


def export_of(submissions):
    """Return the CSV that Prolific's site and API both give as a study's demographic data."""
    writer = csv.writer(text := io.StringIO())
    heading = ["Submission id", "Participant id", "Status", "Started at", "Completed at"]
    writer.writerow([*heading, "Reviewed at", "Time taken", "Completion code", *DEMOGRAPHICS])
    for one in submissions:
        about = [one.id, one.participant, one.status, one.started_at, one.completed_at]
        writer.writerow([*about, one.reviewed_at, 600, one.code, *one.demographics.values()])
    return text.getvalue()


def _found(known, id):
    if id not in known:
        raise Refused(404, "Not found.")
    return known[id]


class Rules:
    """Fees are a third of what participants get, rounded down."""

    def __init__(self):
        self.url = ""
        self.currency = "USD"
        self.workspace = new_id()
        # On the workspace's fees.
        self.vat_percent = 0
        # Prolific's documents don't say whether a study's list has its children's submissions.
        self.lists_children = False
        self.studies, self.submissions, self.bonus_batches, self.subscriptions = {}, {}, {}, {}
        self.hook_secret = None
        self.largest_page = 100
        # The paging links are in Prolific's own client, but not in its schema.
        self.page_links = True
        # While it is a list, approvals and bonuses wait in it.
        self.held = None

    def routes(self):
        return {
            "GET users/me/": lambda _: {"id": self.workspace, "email": "owner@example.org"},
            "GET filters/": self._filters,
            "GET studies/": lambda query: self._page("studies/", query, [*self.studies.values()]),
            "POST studies/": self._create,
            "GET studies/{id}/": lambda _, id: _found(self.studies, id),
            "PATCH studies/{id}/": self._change,
            "POST studies/{id}/transition/": self._transition,
            "GET studies/{id}/cost/": self._cost,
            "POST studies/{id}/demographic-export/": self._demographics,
            "GET submissions/": self._list_submissions,
            "GET submissions/{id}/": self._submission,
            "POST submissions/bulk-approve/": self._approve,
            "POST submissions/bonus-payments/": self._set_up_bonuses,
            "POST bulk-bonus-payments/{id}/pay/": self._pay_bonuses,
            "GET hooks/secrets/": self._secrets,
            "POST hooks/secrets/": self._replace_secret,
            "GET hooks/subscriptions/": self._subscriptions,
            "POST hooks/subscriptions/": self._subscribe,
            "POST hooks/subscriptions/{id}/": self._confirm,
            "DELETE hooks/subscriptions/{id}/": self._unsubscribe,
        }

    def approve(self, submission):
        submission.status = "APPROVED"
        submission.reward = self.studies[submission.study]["reward"]

    def _soon(self, work):
        if self.held is None:
            work()
        else:
            self.held.append(work)

    def _page(self, path, query, rows):
        page, size = int(query.get("page", 1)), int(query.get("page_size", 20))
        size = min(size, self.largest_page)
        if page > 1 and (page - 1) * size >= len(rows):
            raise Refused(404, "Invalid page.")
        body = {"results": rows[(page - 1) * size : page * size]}
        if self.page_links:
            following = f"{self.url}{path}?{urlencode(query | {'page': page + 1})}"
            body["_links"] = {"next": {"href": following if page * size < len(rows) else None}}
            body["meta"] = {"count": len(rows)}
        return body

    def _filters(self, _):
        return {
            "results": [
                {"filter_id": id, "type": "range", "min": 0, "max": 100}
                if choices is None
                else {"filter_id": id, "type": "select", "choices": choices}
                for id, choices in FILTERS.items()
            ]
        }

    def _check(self, study):
        for name, kind in REQUIRED.items():
            if type(study.get(name)) is not kind or not study[name]:
                raise Refused(400, {name: ["This field is required."]})
        if "project" in study and not re.fullmatch("[0-9a-f]{24}", study["project"] or ""):
            raise Refused(400, {"project": ["No such project."]})
        codes = study["completion_codes"]
        if len({code["code"] for code in codes}) < len(codes):
            raise Refused(400, {"completion_codes": ["Codes must be unique."]})
        for action in (action for code in codes for action in code["actions"]):
            lacks_reason = action["action"] == "REQUEST_RETURN" and not action.get("return_reason")
            if action["action"] not in ACTIONS or lacks_reason:
                raise Refused(400, {"completion_codes": ["Invalid action."]})
        for one in study.get("filters", []):
            if not self._is_valid_filter(one):
                raise Refused(400, {"filters": [f"{one['filter_id']} is not valid."]})

    def _is_valid_filter(self, one):
        id, values = one["filter_id"], one.get("selected_values")
        if id == "approval_rate":
            return 0 <= one["selected_range"]["lower"] <= one["selected_range"]["upper"] <= 100
        if id == "custom_blocklist":
            return values and all(re.fullmatch("[0-9a-f]{24}", value) for value in values)
        known = self.studies if id == "previous_studies_blocklist" else FILTERS.get(id, ())
        return values and all(value in known for value in values)

    def _create(self, body):
        self._check(body)
        defaults = {"internal_name": None, "filters": [], "is_external_study_url_secure": False}
        study = defaults | body | {"id": new_id(), "status": "UNPUBLISHED"}
        self.studies[study["id"]] = study
        return Reply(201, study)

    def _change(self, body, id):
        study = _found(self.studies, id)
        self._check(study | body)
        if study["status"] != "UNPUBLISHED":
            if fixed := set(body) - {"total_available_places", "submissions_config"}:
                raise Refused(400, {name: ["Can't be changed once published."] for name in fixed})
            before = study["total_available_places"]
            after = body.get("total_available_places", before)
            if after < before:
                raise Refused(400, {"total_available_places": ["Can only be increased."]})
            if after > before and study["status"] in ("COMPLETED", "AWAITING REVIEW"):
                study["status"] = "ACTIVE"
        study.update(body)
        return study

    def _transition(self, body, id):
        study = _found(self.studies, id)
        before, after = TRANSITIONS.get(body.get("action"), ((), None))
        if study["status"] not in before:
            raise Refused(400, [f"A study that is {study['status']} can't do that."])
        study["status"] = after
        return study

    def _cost(self, query, id):
        study = _found(self.studies, id)
        rewards = sum(one.reward for one in self.submissions.values() if one.study == id)
        if query.get("is_projected") == "true":
            rewards = study["reward"] * study["total_available_places"]

        def parts(cents):
            amounts = {"rewards": cents, "fees": cents // 3}
            amounts["tax"] = amounts["fees"] * self.vat_percent // 100
            return {k: {"amount": v, "currency": self.currency} for k, v in amounts.items()}

        bonuses = sum(sum(one.bonuses) for one in self.submissions.values() if one.study == id)
        return {"rewards": parts(rewards), "bonuses": parts(bonuses)}

    def _list_submissions(self, query):
        rows = [
            one.fields(participant_id=one.participant, study_code=one.code)
            for one in self.submissions.values()
            if query["study"] == (one.child or one.study)
            or (self.lists_children and query["study"] == one.study)
        ]
        return self._page("submissions/", query, rows)

    def _submission(self, _, id):
        one = _found(self.submissions, id)
        return one.fields(
            participant=one.participant,
            entered_code=one.code,
            study_id=one.child or one.study,
            parent_study_id=one.child and one.study,
            bonus_payments=one.bonuses,
        )

    def _approve(self, body):
        chosen = [self.submissions.get(id) for id in body["submission_ids"]]
        if not 0 < len(chosen) <= 1000 or not all(
            one and one.status in ("AWAITING REVIEW", "APPROVED") for one in chosen
        ):
            raise Refused(400, "Only submissions that await review can be approved.")
        self._soon(lambda: [self.approve(one) for one in chosen])
        return "The request to bulk approve has been made successfully."

    def _set_up_bonuses(self, body):
        ours = [one for one in self.submissions.values() if one.study == body["study_id"]]
        lines = []
        for line in body["csv_bonuses"].splitlines():
            id, major_units = line.split(",")
            recipient = next((one for one in ours if id in (one.id, one.participant)), None)
            if recipient is None or not re.fullmatch(r"\d+(\.\d\d?)?", major_units):
                raise Refused(400, {"csv_bonuses": [f"{id} is not in this study."]})
            lines.append((recipient, int(Decimal(major_units) * 100)))
        if not 0 < len(lines) <= 200:
            raise Refused(400, {"csv_bonuses": ["Send between 1 and 200 lines."]})
        self.bonus_batches[id := new_id()] = lines
        amount = sum(cents for _, cents in lines)
        costs = {"amount": amount, "fees": amount // 3, "vat": 0}
        return Reply(201, {"id": id, **costs, "total_amount": sum(costs.values())})

    def _pay_bonuses(self, _, id):
        lines = _found(self.bonus_batches, id)
        self._soon(lambda: [recipient.bonuses.append(cents) for recipient, cents in lines])
        return Reply(202, "The request to pay the bonuses has been made successfully.")

    def _demographics(self, body, id):
        _found(self.studies, id)
        if body.get("filters") != []:
            raise Refused(400, {"filters": ["This field is required."]})
        text = export_of(one for one in self.submissions.values() if one.study == id)
        return Reply(200, text.encode(), {"Content-Type": "text/csv"})

    def _in_workspace(self, given):
        if given.get("workspace_id") != self.workspace:
            raise Refused(400, {"workspace_id": ["No such workspace."]})

    def _secrets(self, query):
        self._in_workspace(query)
        secret = {"id": new_id(), "value": self.hook_secret, "workspace_id": self.workspace}
        return {"results": [secret] if self.hook_secret else []}

    def _replace_secret(self, body):
        self._in_workspace(body)
        self.hook_secret = secrets.token_urlsafe()
        return Reply(201, self._secrets(body)["results"][0])

    def _subscriptions(self, query):
        self._in_workspace(query)
        listed = ("id", "event_type", "target_url", "is_enabled")
        enabled = query.get("is_enabled", "true") == "true"
        chosen = [one for one in self.subscriptions.values() if one["is_enabled"] == enabled]
        return {"results": [{k: one[k] for k in listed} for one in chosen]}

    def _subscribe(self, body):
        self._in_workspace(body)
        if not self.hook_secret:
            raise Refused(400, "Create a secret first.")
        id, once = new_id(), secrets.token_urlsafe()
        self.subscriptions[id] = body | {"id": id, "is_enabled": False, "once": once}
        return Reply(201, {"id": id}, {"X-Hook-Secret": once})

    def _confirm(self, body, id):
        subscription = _found(self.subscriptions, id)
        if body.get("secret") != subscription["once"]:
            raise Refused(400, {"secret": ["That is not the secret."]})
        subscription["is_enabled"] = True
        return {"id": id, "is_enabled": True}

    def _unsubscribe(self, _, id):
        del self.subscriptions[_found(self.subscriptions, id)["id"]]
        return Reply(204, b"")
