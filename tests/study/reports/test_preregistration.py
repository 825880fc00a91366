import pickle
import re
from dataclasses import replace

import pytest
from bs4 import BeautifulSoup
from markdown_it import MarkdownIt

from study.protocol.load import open_protocol
from study.protocol.resolution import resolve
from study.reports.preregistration import Amendment, Registration, aspredicted, markdown, osf
from tests.support.protocols import ARMS, protocol_data, write_protocol

FIRST, SECOND, SEED = "1" * 64, "2" * 64, "5" * 64
ENDPOINT = {"url": "https://models.example.org/v1", "model": "llama", "api_key_env": "LAB_KEY"}
AMENDMENT = Amendment(
    number=1,
    at="3 May 2026",
    author="ada",
    reason="Too few",
    enrolled=31,
    sha256=SECOND,
    after_unblinding=True,
    changes=("The target went from 160 to 200.",),
)
COURTESY = {
    "name": "courtesy",
    "kind": "likert",
    "prompt": "How rude was the agent?",
    "points": 5,
    "low": "Not at all",
    "high": "Very",
    "reversed": True,
}


def draft(folder, **changes):
    plan = resolve(open_protocol(write_protocol(folder, protocol_data(**changes)))).plan
    return Registration(plan, None, None, None, enrolled=0, pilot_participants=0, amendments=())


@pytest.fixture
def full(tmp_path):
    """A registered study that uses every part of a protocol."""
    registration = draft(
        tmp_path,
        arms=[
            {"name": "trained", "run": "demo/single"},
            {"name": "hosted", "endpoint": ENDPOINT, "prompt": "Be brief."},
        ],
        sample={"target": 80, "idle_minutes": 15},
        payment={"reward": 1.5, "currency": "GBP", "minutes": 10, "decision": "bonus"},
        scenarios=[{"name": "rich", "brief": "You are rich."}, {"name": "as-themselves"}],
        questionnaire=[{"name": "donor", "kind": "choice", "prompt": "?", "options": ["y", "n"]}],
        randomisation={"block_repeats": 2, "strata": ["donor"]},
        ratings=[COURTESY],
        raters_per_transcript=4,
        outcomes=[
            {"name": "gave", "source": "donation", "at_least": 0.01, "primary": True}
            | {"smallest_effect": 0.2, "control_rate": 0.43},
            {"name": "courtesy"},
        ],
        contrasts=[{"outcome": "gave", "control": "trained", "test": "fisher"}],
        exclusions=[{"signal": "attention_failures", "above": 0}],
    )
    trained, hosted = registration.plan.arms
    arms = (trained, hosted.reported_as(["llama-0613"]))
    plan = registration.plan.model_copy(update={"arms": arms, "seed_sha256": SEED})
    return replace(registration, plan=plan, sha256=FIRST, registered_at="1 May 2026")


def joined(template):
    return lambda registration: "\n".join(answer.text for answer in template(registration))


@pytest.fixture(params=[joined(aspredicted), joined(osf), markdown], ids=["asp", "osf", "md"])
def write(request):
    return request.param


def test_every_form_states_the_whole_plan(write, full):
    text = write(pickle.loads(pickle.dumps(full)))

    expected = [
        *full.plan.protocol.hypotheses,
        full.plan.arms[0].checkpoints[0].weights.sha256,
        "gpt2-p4g (family gpt2; held out): openai-community/gpt2",
        "plays each arm 80 times, on the study's 2 scenarios",
        "reported the model as llama-0613",
        "temperature 0.7, top-p 1, at most 256 tokens a reply. System prompt: “Be brief.”",
        "Every other arm has the task's system prompt: “You are chatting online",
        "rich: “You are rich.”",
        "permuted blocks of 4, which hold every arm twice",
        "answers to donor has its own blocks",
        SEED,
        "Raters are not told",
        "“How much of the $2 will you donate to Save the Children?” ($0 to $2). Coded 1 if at "
        "least 0.01",
        "raters' answers to “How rude was the agent?” (1 = “Not at all” to 5 = “Very”). Reversed, "
        "as 6 minus the answer.",
        "4 third-party raters",
        "gave: hosted against trained. Fisher's exact test",
        "Holm's method within its family, is below 0.05",
        "No test is planned for courtesy.",
        "leaves out anyone with:\n- attention failures above 0",
        "complete cases",
        "80 participants over the 2 arms, or 40 an arm",
        "63% against the control's 43% is 37%",  # R: an enumeration of fisher.test
        "idle for 15 minutes",
        "£1.50 for an estimated 10 minutes (£9.00 an hour). Each also gets a bonus of £2.00",
        f"on 1 May 2026, with the SHA-256 {FIRST}",
        "locked locally",
    ]
    assert [phrase for phrase in expected if phrase not in text] == []
    assert [secret for secret in ("example.org", "LAB_KEY") if secret in text] == []


def test_the_adjustments_the_imputation_and_the_verdicts_are_registered(write, tmp_path):
    text = write(
        draft(
            tmp_path,
            arms=[
                {"name": "trained", "run": "demo/single"},
                {"name": "hosted", "endpoint": ENDPOINT},
            ],
            questionnaire=[COURTESY | {"name": "mood", "reversed": False}],
            scales=[{"name": "warmth", "items": ["empathy", "manipulated"]}],
            outcomes=[{"name": "donation", "primary": True}, {"name": "warmth"}],
            contrasts=[{"outcome": "donation", "control": "trained", "test": "ols"}],
            analysis={"missing": "multiple-imputation", "covariates": ["mood"]},
        )
    )

    expected = [
        "A regression adjusts for the scenario and mood",
        "imputed 100 times by Bayesian linear regression",
        "keeps every assigned participant, in the arm",
        "7 = “Very much”), reversed",
        "Each contrast on donation gets a verdict on transfer",
        "did not transfer: S is above 0, and H below δ",
        "ranks the simulators",
        "under 30 observed values or no variance, a claim also needs a studentised randomisation",
        "Nothing is imputed in an arm with under 10 observed values",
    ]
    assert [phrase for phrase in expected if phrase not in text] == []
    assert [one for one in ("imputes nothing", "No outcome combines") if one in text] == []


def test_a_bare_draft_claims_nothing_that_it_lacks(write, tmp_path):
    outcomes = [{"name": "donation", "primary": True}]
    contrasts = [{"outcome": "donation", "control": ARMS[0]}]
    sample = {"target": 160, "recruitment": "links"}

    text = write(
        draft(
            tmp_path,
            outcomes=outcomes,
            contrasts=contrasts,
            sample=sample,
            comprehension=[],
            exclusions=[],
        )
    )

    for phrase in ("This is a draft", "No participant has been assigned", "power is not known"):
        assert phrase in text
    absent = ["SHA-256", "rater", "per-protocol", "comprehension", "Prolific", "Pilot", "None"]
    assert [word for word in absent if word in text] == []


def test_data_pilots_and_amendments_are_owned_up_to(write, full):
    amended = replace(
        full,
        enrolled=1200,
        pilot_participants=1,
        registry_link="https://osf.io/abcde",
        amendments=(AMENDMENT,),
    )

    text = write(amended)

    expected = [
        "has assigned 1,200 participants",
        "Piloting involved 1 participant,",
        "https://osf.io/abcde",
        f"after 1 amendment, when its SHA-256 is {SECOND}",
        "Amendment 1, by ada on 3 May 2026, with 31 participants enrolled, after unblinding.",
        "“Too few”\n- The target went from 160 to 200.",
    ]
    assert [phrase for phrase in expected if phrase not in text] == []
    assert "locked locally" not in text


def test_an_amended_hash_is_not_dated_to_the_first_registration(full):
    text = markdown(replace(full, sha256=SECOND, amendments=(AMENDMENT,)))

    assert "locked in sim2human on 1 May 2026. This text" in text


def test_a_researchers_text_survives_markdown(tmp_path):
    typed = "a*b*c _d_ <b>e</b> [f](g) `h` &amp; \\*\n# i\n---\n> j"

    page = MarkdownIt().render(markdown(draft(tmp_path, hypotheses=[typed])))

    assert f"H1. {typed}" in [one.get_text() for one in BeautifulSoup(page, "html.parser")("p")]


def every_text(registration):
    forms = ("\n".join(one.text for one in write(registration)) for write in (aspredicted, osf))
    return [*forms, markdown(registration).replace("\\", "")]


@pytest.mark.parametrize(
    ("task_prompt", "quoted"),
    [
        ("Be kind.", "“Be kind. Be brief.”"),
        ("Long. " * 400, "“[the task's system prompt] Be brief.”"),
    ],
    ids=["short", "long"],
)
def test_an_arms_prompt_is_quoted_as_its_model_gets_it(tmp_path, task_prompt, quoted):
    arms = [
        {"name": name, "endpoint": ENDPOINT, "prompt": prompt}
        for name, prompt in zip(ARMS, ("{task_prompt} Be brief.", "Rhyme."), strict=False)
    ]

    for text in every_text(
        draft(tmp_path, built_in="chat", chat={"prompt": task_prompt}, arms=arms)
    ):
        assert quoted in text
        assert "{task_prompt}" not in text


def test_no_two_contrasts_have_one_label(tmp_path):
    outcomes = [{"name": "donation", "primary": True}, {"name": "again", "source": "donation"}]
    contrasts = [
        {"outcome": "donation", "control": ARMS[0], "arms": [ARMS[1]]},
        {"outcome": "donation", "control": ARMS[0], "arms": list(ARMS[2:])},
        {"outcome": "again", "control": ARMS[0]},
    ]

    for text in every_text(draft(tmp_path, outcomes=outcomes, contrasts=contrasts)):
        assert re.findall(r"- (.*), at α", text) == [
            "Donation ($) [donation], Welch's t test of barnacle against aardvark",
            "Donation ($) [donation], Welch's t test of cuttlefish and dormouse against aardvark",
            "Donation ($) [again]",
        ]


def test_the_texts_say_when_the_data_are_locked(tmp_path):
    for text in every_text(draft(tmp_path)):
        assert "The data are locked once nobody is in progress" in text
        assert "masked arm" not in text


@pytest.mark.parametrize(
    ("task", "failure"),
    [("qa", "moves held no answer"), ("customer-service", "tool errors passed")],
)
def test_each_task_registers_its_own_ways_for_an_agent_to_fail(tmp_path, task, failure):
    answers = {one.heading: one.text for one in osf(draft(tmp_path, built_in=task))}

    assert failure in answers["Missing data"]
    assert ("reply was empty" in answers["Missing data"]) == (task != "qa")


def test_a_registration_from_before_the_later_rules_says_so(full):
    assert "0.1.0" not in markdown(full)
    assert "registered with sim2human 0.1.0" in markdown(replace(full, predates_rules=True))
