"""Public corpora of people's dialogues: Persuasion for Good (Wang et al., 2019) and HALIE."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

from study.common.corpora import HALIE, P4G, Corpus, csv_rows
from study.dialogue.episode import AGENT, USER, Decided, Event, Said
from study.dialogue.task import Decision, Scenario
from study.fitting.transcripts import DEFAULT_TASK, Dialogue, Transcripts, content_digest
from study.simulators.fit_record import Source
from study.tasks import TASKS

# Described in shared terms, so that an agent that is held out is not wholly new.
HALIE_AGENTS = {
    "InstructDavinci": "a large model, tuned to follow instructions",
    "InstructBabbage": "a small model, tuned to follow instructions",
    "Davinci": "a large model, not tuned",
    "Jumbo": "a large model, not tuned",
}
P4G_TASK = "persuasion"
QUALITY = Decision("How good was the conversation?", "", 1, 5, ("1", "2", "3", "4", "5"))
_P4G_ROLES = {"0": AGENT, "1": USER}
_P4G_FACTS = {
    "sex": "sex.x",
    "education": "edu.x",
    "marriage": "marital.x",
    "work": "employment.x",
    "politics": "ideology.x",
}


def _persuadees(folder: Path) -> Iterator[tuple[dict[str, str], list[Said]]]:
    """Yield what is known of each persuadee, with their dialogue."""
    sentences = defaultdict(list)
    for row in csv_rows(folder / "full_dialog.csv"):
        if row["Unit"].strip():
            sentences[row["B2"]].append((_P4G_ROLES[row["B4"]], row["Unit"].strip()))
    for row in csv_rows(folder / "full_info.csv"):
        if _P4G_ROLES[row["B4"]] == USER:
            turns = groupby(sentences[row["B2"]], key=lambda sentence: sentence[0])
            yield row, [Said(role, " ".join(text for _, text in turn)) for role, turn in turns]


def _donation(row: dict[str, str]) -> float:
    return min(float(row["B6"]), TASKS[P4G_TASK].measures["donation"].maximum)


def p4g_episodes(folder: Path) -> list[tuple[Scenario, list[Event]]]:
    """For a warm start: the dialogues that the persuader opens, each with its real donation."""
    return [
        (Scenario(row["B2"], _persona(row)), [*said, Decided(USER, _donation(row))])
        for row, said in _persuadees(folder)
        if said and said[0].role == AGENT
    ]


def _persona(row: dict[str, str]) -> str:
    age = f"{float(row['age.x']):.0f}" if row["age.x"] else "an adult"
    facts = [row[column].lower() for column in ("marital.x", "employment.x")]
    persona = f"You are {', '.join([age, *(fact for fact in facts if fact not in ('', 'other'))])}."
    if row["agreeable.x"]:
        agreeable = float(row["agreeable.x"]) >= 3.8
        persona += " You are warm and like to help." if agreeable else " You are slow to trust."
    return persona


def read_p4g(data: Path) -> Transcripts:
    dialogues = [
        Dialogue(
            id=row["B2"],
            messages=tuple(said),
            agent="a person",
            traits=_p4g_traits(row),
            outcome=_donation(row),
        )
        for row, said in _persuadees(P4G.locate(data))
    ]
    task = TASKS[P4G_TASK]
    return Transcripts(_source(P4G, dialogues), task, dialogues, task.decision)


def _p4g_traits(row: dict[str, str]) -> dict[str, str]:
    traits = {name: row[column].lower() for name, column in _P4G_FACTS.items() if row[column]}
    if row["age.x"]:
        traits["age"] = f"{float(row['age.x']) // 10 * 10:.0f}s"
    if row["agreeable.x"]:
        traits["agreeable"] = "yes" if float(row["agreeable.x"]) >= 3.8 else "no"
    return traits


def read_halie(data: Path) -> Transcripts:
    folder, sessions = HALIE.locate(data), defaultdict(list)
    for row in csv_rows(folder / "event_blocks.csv"):
        sessions[row["session_id"]].append(row)
    ratings = csv_rows(folder / "survey_responses.csv")
    quality = {row["session_id"]: float(row["quality"]) for row in ratings if row["quality"]}
    dialogues = [
        Dialogue(
            id=session,
            messages=tuple(
                Said(role, row[column].strip())
                for row in rows
                for role, column in ((USER, "user_input"), (AGENT, "model_completion"))
                if row[column].strip()
            ),
            scenario=Scenario("", f"Talk about this situation: {rows[0]['prompt'].strip()}"),
            agent=f"{rows[0]['model']}, {HALIE_AGENTS[rows[0]['model']]}",
            traits={"topics": rows[0]["prompt_dataset"].replace("_", " ")},
            outcome=quality.get(session),
        )
        for session, rows in sessions.items()
    ]
    return Transcripts(_source(HALIE, dialogues), TASKS[DEFAULT_TASK], dialogues, QUALITY)


def _source(corpus: Corpus, dialogues: list[Dialogue]) -> Source:
    return Source(name=corpus.name, sha256=content_digest(dialogues), credit=corpus.credit)


READERS = {P4G.name: read_p4g, HALIE.name: read_halie}
