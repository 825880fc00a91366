from sqlalchemy.orm import Session

from app.storage.tables import Study
from app.studies.amendments import amendments, enrolled
from app.studies.lifecycle import require_finished, unblindings
from app.studies.records.participant_rows import iso
from study.dialogue.privacy import masked
from study.reports.preregistration import Amendment, Registration


def registration(db: Session, study: Study) -> Registration:
    require_finished(study)
    first = next(iter(study.registered_versions), None)
    aliases = study.current.aliases
    return Registration(
        plan=study.current.published_plan,
        aliases=aliases,
        predates_rules=first is not None and first.aliases_json is None,
        sha256=first.sha256 if first else None,
        registered_at=iso(first.created_at) if first else None,
        registry_link=first.registry_link if first else None,
        enrolled=enrolled(db, study),
        pilot_participants=sum(enrolled(db, pilot) for pilot in study.pilots),
        unblinded_at=tuple(iso(entry.at) for entry in unblindings(db, study)),
        amendments=tuple(
            Amendment(
                number=number,
                at=iso(one.version.created_at),
                # A researcher may well explain an amendment by quoting a participant's id.
                author=masked(one.record.author),
                reason=masked(aliases.hide_in(one.record.reason)),
                enrolled=one.record.enrolled,
                sha256=one.version.sha256,
                after_unblinding=one.record.after_unblinding,
                changes=tuple(change.for_publication for change in one.published_changes),
            )
            for number, one in enumerate(amendments(study), 1)
        ),
    )
