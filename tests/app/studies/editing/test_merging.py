"""Two people, or two tabs, in the same part of a protocol."""

import pytest

from tests.support.protocols import ARMS

HERE = "/admin/studies/persuasion"
QUESTION = {"kind": "number", "prompt": "How many?", "minimum": "0", "maximum": "24"}


@pytest.fixture
def people(site):
    site.draft_study()
    return site.researcher(), site.researcher("editor")


def both_open(people, part):
    for one in people:
        one.get(f"{HERE}/protocol/{part}")
    return people


def save(researcher, changes=None, *commands):
    for command in commands:
        researcher.fill("#section", {"do": command})
    return researcher.fill("#section", changes).status_code


def conflicts(researcher):
    return [one.text for one in researcher.page.select(".conflict legend")]


def keep(researcher, *choices):
    names = [one["name"] for one in researcher.page.select(".conflict [value=mine]")]
    return dict(zip(names, choices, strict=True))


def prompts(site):
    return {arm.name: arm.prompt for arm in site.protocol().arms if arm.prompt}


def renamed(index, name):
    """Rename an arm, and change one more of its boxes."""
    return {f"arms.{index}.name": name, f"arms.{index}.endpoint.timeout_seconds": "9"}


def new_question(name):
    return {f"survey.8.{key}": text for key, text in (QUESTION | {"name": name}).items()}


@pytest.mark.usefixtures("each_database")
def test_edits_to_different_boxes_are_both_kept(site, people):
    first, second = both_open(people, "payment")

    save(first, {"payment.reward": "3.25"})
    save(second, {"payment.minutes": "12", "payment.reward": "2.00"})

    assert (site.protocol().payment.reward, site.protocol().payment.minutes) == (3.25, 12)


@pytest.mark.parametrize(
    ("theirs", "commands", "name"),
    [
        ({}, ["down:2"], ARMS[2]),
        ({}, ["remove:1"], ARMS[2]),
        ({"arms.2.name": "renamed"}, [], "renamed"),
        ({"arms.1.decoding.temperature": "0.2"}, ["up:2"], ARMS[2]),
    ],
)
def test_a_prompt_follows_its_arm_wherever_someone_else_put_it(
    site, people, theirs, commands, name
):
    first, second = both_open(people, "arms")
    save(first, theirs, *commands)
    before = site.protocol().arms

    save(second, {"arms.2.prompt": "Be warm."})

    assert prompts(site) == {name: "Be warm."}
    assert [arm.model_copy(update={"prompt": None}) for arm in site.protocol().arms] == list(before)


def test_rows_that_both_add_move_and_remove_are_merged(site, people):
    names = [one.name for one in site.protocol().survey]
    first, second = both_open(people, "survey")

    first.fill("#section", {"do": "add"})
    first.fill("#section", new_question("theirs") | {"do": "remove:7"})
    save(first)
    second.fill("#section", {"do": "add"})
    second.fill("#section", new_question("mine") | {"do": "up:1"})
    save(second)

    merged = [one.name for one in site.protocol().survey]
    assert merged == [names[1], names[0], *names[2:7], "mine", "theirs"]


def test_a_contrast_is_still_itself_after_its_control_is_renamed_elsewhere(site, people):
    first, second = both_open(people, "contrasts")

    first.edit("arms", {"arms.0.name": "plain"})
    save(second, {"contrasts.1.test": "ols"})

    assert [(one.control, one.test) for one in site.protocol().contrasts] == [
        ("plain", "welch"),
        ("plain", "ols"),
    ]


def test_each_box_that_both_changed_is_chosen_and_nothing_else_settles_it(site, people):
    first, second = both_open(people, "arms")
    save(first, {"arms.0.prompt": "Their a.", "arms.1.prompt": "Their b.", "arms.2.prompt": "C."})
    theirs = site.protocol()

    assert save(second, {"arms.0.prompt": "My a.", "arms.1.prompt": "My b."}) == 409
    assert save(second, {}, "add", "remove:4") == 409
    second.fill("#section", {"do": "add"})
    assert conflicts(second) == [f"Arm “{name}”, System prompt" for name in ARMS[:2]]
    assert "Their a." in second.text
    assert site.protocol() == theirs
    second.fill("#section", keep(second, "theirs", "mine") | {"do": "remove:4"})
    save(second)

    assert prompts(site) == {ARMS[0]: "Their a.", ARMS[1]: "My b.", ARMS[2]: "C."}


def test_a_choice_does_not_cover_a_later_change_of_theirs(site, people):
    first, second = both_open(people, "payment")
    save(first, {"payment.reward": "3"})
    save(second, {"payment.reward": "4"})
    first.edit("payment", {"payment.reward": "5"})

    assert save(second, keep(second, "mine")) == 409

    assert site.protocol().payment.reward == 5


@pytest.mark.parametrize("remover", [0, 1])
@pytest.mark.parametrize("choice", ["theirs", "mine"])
def test_a_row_that_one_removed_and_the_other_changed_is_a_conflict(site, people, remover, choice):
    for index, one in enumerate(both_open(people, "arms")):
        status = (
            save(one, {}, "remove:3") if index == remover else save(one, {"arms.3.prompt": "X"})
        )

    assert (status, conflicts(people[1])) == (409, [f"Arm “{ARMS[3]}”"])
    save(people[1], keep(people[1], choice))

    removed = ["theirs", "mine"][remover] == choice
    assert site.protocol().arm_names == list(ARMS[: 3 if removed else 4])
    assert prompts(site) == ({} if removed else {ARMS[3]: "X"})


@pytest.mark.parametrize(
    ("part", "theirs", "mine"),
    [
        # Either arm could be the one that was meant.
        ("arms", [{"arms.1.name": ARMS[2], "arms.2.name": ARMS[1]}], [{"arms.1.prompt": "Hi"}]),
        ("arms", [renamed(1, ARMS[2]) | renamed(2, ARMS[1])], [{"arms.1.prompt": "Hi"}]),
        ("arms", [renamed(3, ARMS[2]) | {"do": "remove:2"}, {}], [{"arms.2.prompt": "Hi"}]),
        ("arms", [{"arms.3.name": "new", "arms.3.prompt": "Hi"}], [{"do": "remove:3"}, {}]),
        # A label would be dropped, since a free text has none.
        ("survey", [{"survey.6.kind": "text"}], [{"survey.6.low": "Never ever"}]),
        ("survey", [{"do": "up:1"}, {}], [{"do": "up:3"}, {}]),
        (
            "survey",
            [{"do": "add"}, new_question("hours")],
            [{"do": "add"}, new_question("hours") | {"survey.8.maximum": "12"}],
        ),
    ],
)
def test_edits_that_cannot_be_joined_with_certainty_are_a_conflict(
    site, people, part, theirs, mine
):
    first, second = both_open(people, part)
    for changes in theirs:
        save(first, changes)
    saved = site.protocol()

    statuses = [save(second, changes) for changes in mine]

    assert (statuses[-1], len(conflicts(second)), site.protocol()) == (409, 1, saved)
    assert save(second, keep(second, "theirs")) == 200
    assert site.protocol() == saved


def test_a_mistake_is_beside_its_own_row_after_a_merge(site, people):
    first, second = both_open(people, "arms")
    save(first, {}, "remove:1")

    assert save(second, {"arms.3.name": ARMS[2], "arms.3.prompt": "Mine."}) == 422

    assert list(second.errors) == ["arms.2.name"]
    save(second, {"arms.2.name": "last"})
    assert (site.protocol().arm_names, prompts(site)) == (
        [ARMS[0], ARMS[2], "last"],
        {"last": "Mine."},
    )


def test_a_form_that_is_sent_twice_counts_once(site, people):
    researcher, _ = both_open(people, "arms")
    researcher.fill("#section", {"do": "copy:3"})
    changes = {"arms.0.name": ARMS[1], "arms.1.name": ARMS[0], "arms.4.name": "new"}
    form = researcher.boxes("#section") | changes | {"arms.4.endpoint.timeout_seconds": ""}

    for _ in range(2):
        assert researcher.request("POST", f"{HERE}/protocol/arms", form).status_code == 200

    assert site.protocol().arm_names == [ARMS[1], ARMS[0], *ARMS[2:], "new"]
    assert site.protocol().contrasts[0].control == ARMS[1]


@pytest.mark.parametrize("seen", ["", "0" * 64, '{"boxes": {}, "items": [{}]}'])
def test_a_form_that_does_not_say_what_it_showed_overwrites_nothing(site, people, seen):
    first, second = both_open(people, "arms")
    save(first, {"arms.0.prompt": "Theirs."})

    assert save(second, {"seen": seen}) == 409

    assert prompts(site) == {ARMS[0]: "Theirs."}
