"""Writes simulated participants straight into a study's records."""

import random

from sqlalchemy.orm import Session

from app.participants import journey
from app.participants.assignment import assign
from app.participants.chat.agent import scripted_move
from app.simulation.rehearsal.players import USER_LINES
from app.storage.tables import Form, Participant, Study
from app.studies.records.statuses import Exit
from study.dialogue.episode import AGENT, USER, Decided, Left, Said
from study.dialogue.loop import next_action
from study.dialogue.task import Decide, End, Greet


def add_finished(db: Session, study: Study, participants: int, rng: random.Random) -> None:
    """A tenth of them drop out."""
    for number in range(participants):
        keys = ("token", "pseudonym", "prolific_pid", "prolific_study", "prolific_submission")
        person = Participant(
            study=study,
            version=study.current,
            recruiter="prolific",
            preview=False,
            idle_since=0,
            **dict.fromkeys(keys, f"p{number}"),
        )
        db.add(person)
        db.flush()
        assign(db, person)
        if rng.random() > 0.1:
            take_part(person, rng)


def take_part(person: Participant, rng: random.Random) -> None:
    plan, events = person.plan, []
    task, scenario = plan.task, plan.scenario(person.assignment.scenario)
    while not isinstance(action := next_action(task, events, plan.limits), End):
        if isinstance(action, Greet):
            events.append(Said(AGENT, action.text))
        elif isinstance(action, Decide):
            events.append(Decided(USER, rng.choice([0, 0, 0, 0.25, 0.5, 1, 2])))
        elif action.role == AGENT:
            move = scripted_move(task, scenario, events, person.token)
            events.append(task.carry_out(scenario, events, action, move))
        elif action.may_finish and rng.random() < 0.5:
            events.append(Left(USER))
        else:
            events.append(Said(USER, " ".join(rng.sample(USER_LINES, 3))))
    for event in events:
        person.record(event, signals={"seconds": 1, "first_token_seconds": 0.1})
    answers = {
        one.name: one.answer if one.answer and rng.random() > 0.1 else rng.randint(1, one.points)
        for one in plan.protocol.survey
    }
    person.forms.append(Form(name="survey", answers=answers, signals={}))
    journey.leave(person, Exit.COMPLETED)
