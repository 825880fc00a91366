"""The public corpora that can be named in place of a file of transcripts."""

from collections import defaultdict
from pathlib import Path

from study.common.corpora import HALIE, P4G, Corpus, csv_rows
from study.dialogue.episode import AGENT, USER, Said
from study.dialogue.task import Decision, Scenario
from study.fitting.transcripts import Dialogue, Transcripts, content_digest
from study.simulators.fit_record import Source
from study.tasks.chat import Chat
from study.tasks.persuasion import DONATION, Persuasion
from study.tasks.persuasion.p4g import donation, persuadees

# Described in shared terms, so that an agent that is held out is not wholly new.
HALIE_AGENTS = {
    "InstructDavinci": "a large model, tuned to follow instructions",
    "InstructBabbage": "a small model, tuned to follow instructions",
    "Davinci": "a large model, not tuned",
    "Jumbo": "a large model, not tuned",
}
QUALITY = Decision("How good was the conversation?", "", 1, 5, ("1", "2", "3", "4", "5"))
_P4G_FACTS = {
    "sex": "sex.x",
    "education": "edu.x",
    "marriage": "marital.x",
    "work": "employment.x",
    "politics": "ideology.x",
}


def read_p4g(data: Path) -> Transcripts:
    dialogues = [
        Dialogue(
            id=row["B2"],
            messages=tuple(said),
            agent="a person",
            traits=_p4g_traits(row),
            outcome=donation(row),
        )
        for row, said in persuadees(P4G.locate(data))
    ]
    return Transcripts(_source(P4G, dialogues), Persuasion(), dialogues, DONATION)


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
    return Transcripts(_source(HALIE, dialogues), Chat(), dialogues, QUALITY)


def _source(corpus: Corpus, dialogues: list[Dialogue]) -> Source:
    return Source(name=corpus.name, sha256=content_digest(dialogues), credit=corpus.credit)


READERS = {P4G.name: read_p4g, HALIE.name: read_halie}
