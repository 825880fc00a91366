"""The columns of participants.csv and panel.csv that no outcome may take for its name."""

IDENTITY_COLUMNS = (
    "participant",
    "arm",
    "scenario",
    "status",
    "simulated",
    "pilot",
    "included",
    "exclusion_reason",
)
DETAIL_COLUMNS = (
    "per_protocol",
    "broken_rules",
    "paid",
    "fills_place",
    "protocol_version",
    "stratum",
    "checkpoint",
    "stop_reason",
    "user_messages",
    "attention_failures",
    "minutes",
    "waiting_seconds",
    "pasted_characters",
    "away_seconds",
    "raters",
)
# Those of panel.csv, before its outcomes.
PANEL_COLUMNS = ("arm", "simulator", "scenario", "episode", "stop_reason", "post_hoc", "simulated")
RECORD_COLUMNS = IDENTITY_COLUMNS + DETAIL_COLUMNS + PANEL_COLUMNS
ANSWER_PREFIXES = ("questionnaire_", "survey_", "ratings_")
# The values of `status` that count towards the target.
FINISHED = ("completed", "stopped_early", "policy_failure")
