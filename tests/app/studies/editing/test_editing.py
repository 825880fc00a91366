from concurrent.futures import ThreadPoolExecutor

import pytest

from app.studies.editing.sections import SECTIONS, sections_for
from study.protocol.schema import Protocol
from tests.support.protocols import ARMS, protocol_data

HERE = "/admin/studies/persuasion"
LIKERT = {"kind": "likert", "low": "No", "high": "Yes"}


def uses_every_key(url):
    data = protocol_data(url)
    endpoint = {
        "url": url,
        "model": "m",
        "api_key_env": "A_KEY",
        "provider": "azure",
        "omit": [],
        "fields": {"reasoning": {"effort": "low"}, "store": False},
        "headers": {"X-Title": "A study"},
        "starts_in_reasoning": True,
        "timeout_seconds": 0.5,
    }
    data["arms"][1] |= {
        "endpoint": endpoint,
        "prompt": "Be brief.\n\nBe <kind>.",
        "decoding": {"top_p": 1e-7},
    }
    data["arms"][2] = {"name": ARMS[2], "run": "demo/single", "step": 0}
    data["arms"][3] |= {"run": "demo/base"}
    data["outcomes"] += [
        {"name": "gave", "source": "donation", "at_least": 0.01, "control_rate": 0.43},
        {"name": "fluent", "expected_sd": 1.25, "label": "Fluency"},
    ]
    data["contrasts"] += [
        {"outcome": "gave", "control": ARMS[0], "arms": ARMS[1:3], "test": "fisher", "family": "f"},
        {"outcome": "fluent", "control": ARMS[0], "test": "ols"},
    ]
    return data | {
        "sample": {
            "target": 100_000,
            "attrition": 0.07,
            "recruitment": "links",
            "idle_minutes": 2.5,
        },
        "randomisation": {"block_repeats": 2, "strata": ["giver"]},
        "scenarios": [
            {"name": "as-themselves"},
            {"name": "short of money", "brief": "It is *tight*."},
        ],
        "questionnaire": [
            {
                "name": "giver",
                "kind": "choice",
                "prompt": "Do you give?",
                "options": ["Yes", "No, never"],
            },
            {
                "name": "age",
                "kind": "number",
                "prompt": "Age?",
                "minimum": 0,
                "maximum": 120,
                "unit": "years",
                "required": False,
            },
        ],
        "ratings": [
            {"name": "fluent", "prompt": "Fluent?", "points": 5, "reversed": True, **LIKERT}
        ],
        "rating_instructions": "Read it all.",
        "exclusions": [{"signal": "minutes", "below": 1.5, "above": 60}],
        "scales": [{"name": "warmth", "items": ["naturalness", "empathy"]}],
        "analysis": {"missing": "multiple-imputation", "covariates": ["giver", "age"]},
        "panel": {
            "episodes": 4,
            "seed": 0,
            "simulator_decoding": {"max_tokens": 9},
            "keep_run_simulators": True,
            "simulators": [
                {"name": "far", "family": "f", "use": "held-out", "endpoint": endpoint},
                {"name": "near", "family": "g", "use": "training", "weights": {"base": "a/b"}},
            ],
        },
    }


def keys_of(schema, prefix=""):
    for name, field in schema.model_fields.items():
        inner = [
            one
            for one in (field.annotation, *getattr(field.annotation, "__args__", ()))
            if hasattr(one, "model_fields")
        ]
        yield from keys_of(inner[0], f"{prefix}{name}.") if inner else [prefix + name]


def test_the_editor_has_a_box_for_every_key_that_has_a_choice():
    boxes = set()
    for section in SECTIONS.values():
        boxes |= {one.key for one in section.boxes}
        if items := section.items:
            boxes |= {f"{items.key}.{one.key}" for one in items.boxes}

    # A fitted simulator's record is read from its folder, and only a file can name a function.
    keys = {key for key in keys_of(Protocol) if ".fit." not in key and ".function." not in key}
    assert keys - boxes == {"format", "name", "ratings.answer"}


def test_saving_an_untouched_form_changes_nothing(site):
    site.draft_study(**uses_every_key(site.model_url))
    researcher, before = site.researcher(), site.protocol()

    for part in sections_for(before):
        assert researcher.edit(part).url.path == f"{HERE}/protocol", researcher.errors

    assert site.protocol() == before
    assert not [entry for entry in site.log() if "edited" in entry[1]]


@pytest.mark.usefixtures("each_database")
def test_an_edit_reaches_the_preview_and_the_log(site):
    site.draft_study()
    researcher = site.researcher("editor")

    researcher.edit(
        "pages", {"pages.title": "Ça <b>va</b>\x00", "pages.consent": "One\r\n\r\n**two**"}
    )
    researcher.fill("form[action$=preview]")

    assert researcher.page.select_one(".study-title").text == "Ça <b>va</b>"
    assert site.protocol().pages.consent == "One\n\n**two**"
    assert site.log()[-1] == ("editor", "edited the draft", "pages › title, pages › consent")


@pytest.mark.parametrize(
    ("part", "box", "typed", "message"),
    [
        ("sample", "sample.target", "1,000", "Enter a whole number"),
        ("sample", "sample.target", "1", "greater than or equal to 2"),
        ("payment", "payment.reward", "1,50", "no commas"),
        ("payment", "payment.reward", "1.505", "two decimal places"),
        ("hypotheses", "hypotheses", " \r\n ", "Fill this in"),
        ("panel", "panel.episodes", "1", "greater than or equal to 2"),
        ("arms", "arms.1.name", "Aardvark", "used twice"),
        ("arms", "arms.1.endpoint.url", "models.example.org", "server's address"),
        ("arms", "arms.1.endpoint.api_key_env", "SIM2HUMAN_PROLIFIC_TOKEN", "own settings"),
        ("arms", "arms.1.endpoint.api_key_env", "PGPASSWORD", "own settings"),
        ("arms", "arms.1.decoding.temperature", "3", "less than or equal to 2"),
        ("survey", "survey.0.name", "Natural ness", "can't name a column"),
        ("survey", "survey.4.answer", "8", "“Instructed answer” must be one of"),
        ("comprehension", "comprehension.0.options", "An AI system", "at least 2"),
        ("outcomes", "outcomes.0.name", "arm", "The export uses 'arm'"),
        ("contrasts", "contrasts.0.test", "fisher", "outcome of 0 or 1"),
    ],
)
def test_a_mistake_is_shown_beside_its_box_and_keeps_what_was_typed(
    site, part, box, typed, message
):
    site.draft_study()
    researcher, before = site.researcher(), site.protocol()
    researcher.get(f"{HERE}/protocol/{part}")
    shown = researcher.boxes("#section")

    assert researcher.fill("#section", {box: typed}).status_code == 422

    assert list(researcher.errors) == [box]
    assert message in researcher.errors[box]
    assert researcher.page.select_one(".error-summary a")["href"] == f"#f-{box}"
    kept = researcher.boxes("#section")
    assert kept.pop(box).split() == typed.split()
    assert kept == {name: value for name, value in shown.items() if name != box}
    assert site.protocol() == before


@pytest.mark.parametrize("run", ["nowhere", "~nobody/run", "x" * 5000])
def test_a_run_that_is_not_there_is_an_error_beside_its_box(site, run):
    site.draft_study()
    researcher = site.researcher()

    researcher.edit("arms", {"arms.0.kind": "run", "arms.0.run": run})

    assert "is not a run" in researcher.errors["arms.0.run"]


def test_items_are_added_moved_and_removed_without_saving_or_losing_anything(site):
    site.draft_study()
    researcher, before = site.researcher(), site.protocol()

    researcher.edit("survey", {"survey.0.prompt": "Half typed", "do": "add"})
    new = {"name": "hours", "kind": "number", "prompt": "Hours?", "minimum": "0", "maximum": "24"}
    researcher.fill(
        "#section", {f"survey.8.{key}": text for key, text in new.items()} | {"do": "up:8"}
    )
    researcher.fill("#section", {"do": "remove:8"})
    assert site.protocol() == before
    researcher.fill("#section")

    survey = site.protocol().survey
    assert [one.name for one in survey[-2:]] == ["future_giving", "hours"]
    assert (survey[0].prompt, survey[-1].bounds) == ("Half typed", (0, 24))


def test_a_rename_is_followed_by_what_refers_to_it(site):
    site.draft_study()
    researcher = site.researcher()

    researcher.edit("arms", {"arms.0.name": ARMS[1], "arms.1.name": ARMS[0]})
    researcher.edit("survey", {"survey.0.name": "natural"})
    researcher.edit("outcomes", {"outcomes.0.name": "gift"})

    protocol = site.protocol()
    assert [(one.outcome, one.control) for one in protocol.contrasts] == [
        ("gift", ARMS[1]),
        ("naturalness", ARMS[1]),
    ]
    assert [one.source_name for one in protocol.outcomes[:2]] == ["donation", "natural"]


def test_an_edit_that_breaks_another_part_is_kept_and_blocks_registration_until_mended(site):
    site.draft_study()
    researcher = site.researcher()
    researcher.get(f"{HERE}/registration")
    registration = researcher.boxes("form[action$=register]")

    researcher.edit("arms", {"do": "remove:0"})
    researcher.fill("#section")

    assert f"Contrasts : '{ARMS[0]}' is not an arm" in researcher.text
    assert researcher.post(f"{HERE}/register", **registration).status_code == 409
    assert "don't fit together" in researcher.text
    researcher.get(f"{HERE}/protocol/contrasts")
    assert list(researcher.errors) == ["contrasts.0.control", "contrasts.1.control"]
    researcher.fill("#section", dict.fromkeys(researcher.errors, ARMS[1]))
    assert site.protocol().arm_names == list(ARMS[1:])


@pytest.mark.usefixtures("each_database")
def test_two_people_who_edit_different_parts_at_once_both_keep_their_work(site):
    site.draft_study()
    edits = {
        "sample": {"sample.target": "80"},
        "payment": {"payment.reward": "3"},
        "hypotheses": {"title": "Another title"},
        "contrasts": {"analysis.alpha": "0.01"},
    }
    people = {part: site.researcher() for part in edits}
    for part, researcher in people.items():
        researcher.get(f"{HERE}/protocol/{part}")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda part: people[part].fill("#section", edits[part]), edits))

    saved = site.protocol()
    assert (saved.sample.target, saved.payment.reward, saved.title, saved.analysis.alpha) == (
        80,
        3,
        "Another title",
        0.01,
    )


def test_a_chat_with_a_chosen_arm_uses_its_prompt_and_decoding_and_takes_no_place(site, stand_in):
    site.draft_study()
    researcher = site.researcher()
    researcher.edit(
        "arms", {"arms.2.prompt": "Speak like a pirate.", "arms.2.decoding.max_tokens": "33"}
    )

    address = researcher.fill("form[action$=preview]", {"arm": "2"}).url.path
    site.person(address).read_reply().chat("Ahoy")

    body = stand_in.bodies[-1]
    assert (body["model"], body["max_tokens"]) == (f"model-{ARMS[2]}", 33)
    assert [body["messages"][index]["content"] for index in (0, -1)] == [
        "Speak like a pirate.",
        "Ahoy",
    ]
    assert site.assignments() == []


def test_a_scenario_is_shown_to_the_participant_and_not_to_the_agent(site, stand_in):
    scenarios = [{"name": name, "brief": f"You feel **{name}**."} for name in ("rich", "poor")]
    site.open_study(scenarios=scenarios)

    briefs = [site.person().reach_chat().page.select_one(".brief strong").text for _ in range(8)]

    rows = site.rows()
    assert [row["scenario"] for row in rows] == briefs
    assert len({(row["arm"], row["scenario"]) for row in rows}) == 8
    assert "You feel" not in str(stand_in.bodies)


def test_a_long_list_from_a_file_is_saved_whole(site):
    site.draft_study(scenarios=[{"name": f"s{n}", "brief": "A part."} for n in range(120)])

    site.researcher().edit("scenarios", {"scenarios.119.brief": "The last."})

    assert [one.brief for one in site.protocol().scenarios[118:]] == ["A part.", "The last."]


def test_scales_covariates_and_the_regression_are_edited_and_follow_renames(site):
    site.draft_study(**uses_every_key(site.model_url))
    researcher = site.researcher()

    researcher.edit("scales", {"scales.0.items": ["empathy", "fluent"]})
    assert "number of points" in researcher.errors["scales.0.items"]
    researcher.edit("scales", {"scales.0.items": ["empathy", "engagement"]})
    researcher.edit("outcomes", {"outcomes.0.source": "warmth"})
    researcher.edit("contrasts", {"analysis.covariates": ["age"], "contrasts.0.test": "ols"})
    researcher.edit("questionnaire", {"questionnaire.1.name": "years"})
    researcher.edit("survey", {"survey.2.name": "caring"})
    researcher.edit("scales", {"scales.0.name": "kindness"})

    protocol = site.protocol()
    assert protocol.scales[0].items == ("caring", "engagement")
    assert (protocol.outcomes[0].source, protocol.contrasts[0].test) == ("kindness", "ols")
    assert protocol.analysis.covariates == ("years",)


def test_the_panels_faults_are_beside_their_boxes_and_emptied_terms_are_the_runs_again(site):
    site.draft_study(**uses_every_key(site.model_url))
    researcher = site.researcher()

    for box, typed in [
        ("0.endpoint.url", "here"),
        ("1.weights.adapter", "gone"),
        ("1.name", "far"),
    ]:
        researcher.edit("panel", {f"panel.simulators.{box}": typed})
        assert list(researcher.errors) == [f"panel.simulators.{box}"]
        assert len(researcher.page.select("details.item[open]")) == 1

    keys = ("temperature", "top_p", "max_tokens")
    researcher.edit("panel", {f"panel.simulator_decoding.{key}": "" for key in keys})
    assert site.protocol().panel.simulator_decoding is None
