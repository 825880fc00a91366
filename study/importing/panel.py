"""From a table with a row for each of the simulators' episodes to the rows of panel.csv."""

from collections import Counter
from dataclasses import dataclass

from study.common.errors import OPTIONS_LISTED, UserError, suggest
from study.dialogue.episode import StopReason
from study.importing.layout import Layout, Origin
from study.importing.people import People
from study.importing.reading.grids import label_key
from study.importing.reading.participant_ids import repeated_lines
from study.importing.reading.rows import name_lines
from study.importing.table_reader import Records, read_categories
from study.reports.snapshot import Row

PANEL_REQUIRED = ("arm", "simulator")
MAX_EPISODES = 50_000
# Each is a unit of the bootstrap.
MAX_DISTINCT_EPISODES = 5_000


@dataclass(frozen=True)
class Episodes:
    rows: list[Row]
    outcomes: list[str]


def read_episodes(records: Records, layout: Layout, people: People) -> Episodes:
    origins = _origins(records, layout)
    outcomes = {name: records.outcome(name, origin) for name, origin in origins.items()}
    players = _players(records, layout)
    scenarios = _scenarios(records, layout, people)
    episodes = _episode_numbers(records, players, scenarios)
    reasons, known_reasons = records.texts("stop_reason"), set(StopReason)
    post_hoc = records.flags("post_hoc")
    # All of it is simulated, whatever this says.
    records.texts("simulated")
    rows = [
        {
            "arm": records.arms[line],
            "simulator": players[line],
            "scenario": scenarios.get(line, ""),
            "episode": episodes[line],
            "stop_reason": reasons[line] if reasons.get(line) in known_reasons else None,
            # A table can admit to it, but can't show that it was played before unblinding.
            "post_hoc": post_hoc.get(line) or None,
            "simulated": True,
            **{name: values.get(line) for name, values in outcomes.items()},
        }
        for line in records.lines
    ]
    return Episodes(rows, list(outcomes))


def _origins(records: Records, layout: Layout) -> dict[str, Origin]:
    """An outcome is under the same columns as for people, or else finished under its own name."""
    found = {}
    for name, origin in layout.outcomes.items():
        if all(records.has(one.column) for one in origin.quantities):
            found[name] = origin
        elif records.has(name):
            found[name] = Origin.finished(layout.design.outcome(name))
    if not found:
        raise UserError(
            f"{records.name} has no column for any outcome. Add one or more of: "
            f"{', '.join(layout.outcomes)}."
        )
    return found


def _players(records: Records, layout: Layout) -> dict[int, str]:
    _require_everywhere(records, "simulator")
    names = [one.name for one in layout.design.simulators]
    # Only held-out simulators count towards a verdict, so their use is never assumed.
    if not names and (found := list(dict.fromkeys(records.texts("simulator").values()))):
        raise UserError(
            f"The protocol does not say how the simulators of {records.name} were used: "
            f"{', '.join(map(repr, found[:OPTIONS_LISTED]))}. For each, add [[simulators]] with "
            'its `name`, its `family`, and `use` as "held-out", "selection" or "training".'
        )
    return records.names("simulator", names, "a simulator of the protocol")


def _scenarios(records: Records, layout: Layout, people: People) -> dict[int, str]:
    column = next(filter(records.has, ["scenario", layout.columns.scenario]), "scenario")
    met = people.scenarios.by_key
    if len(met) < 2:
        # People have no pool to share, so these are the simulators' personas.
        remedy = "Shorten the names, or remove the column."
        own = read_categories(records, column, known=(), limit=MAX_EPISODES, remedy=remedy)
        return own.by_line
    if not records.has(column):
        raise UserError(
            f"{records.name} has no column 'scenario'. People had scenarios, so add one with the "
            "same names."
        )
    _require_everywhere(records, column)
    keys = {line: label_key(text) for line, text in records.texts(column).items()}
    unmet = [line for line, key in keys.items() if key not in met]
    # In a small study of ours, the panel has played scenarios that nobody drew.
    if unmet and not people.from_export:
        name = records.texts(column)[unmet[0]][:80]
        raise records.fault(
            column,
            unmet,
            f"no participant met the scenario {name!r}. {suggest(name, met.values())} Spell it as "
            "in their table, or delete its rows.",
        )
    if unplayed := len(met.keys() - keys.values()):
        records.notes.append(f"The panel did not play {unplayed} of people's {len(met)} scenarios.")
    remedy = "Check that the two tables belong together."
    own = read_categories(records, column, known=layout.labels, limit=MAX_EPISODES, remedy=remedy)
    return {line: met.get(key, own.by_line[line]) for line, key in keys.items()}


def _episode_numbers(
    records: Records, players: dict[int, str], scenarios: dict[int, str]
) -> dict[int, int]:
    """Number them from 0, so that a number has the same scenario for every arm and simulator."""
    cells = {line: (records.arms[line], players[line], scenarios.get(line)) for line in players}
    names: dict[int, str | int] = dict(records.texts("episode"))
    if names:
        _require_everywhere(records, "episode")
    elif len(set(scenarios.values())) < 2:
        # The bootstrap then pairs by number, and rows that were sorted would look well matched.
        names = {line: line for line in cells}
    else:
        played: Counter[object] = Counter()
        for line, cell in cells.items():
            played[cell] += 1
            names[line] = played[cell]
    if lines := repeated_lines({line: (cells[line], names[line]) for line in cells}):
        raise UserError(
            f"{records.name}, column 'episode'. One episode of the same arm, simulator and "
            f"scenario is on {name_lines(lines)}. Keep one row for each episode."
        )
    distinct: dict[object, int] = {}
    numbers = {
        line: distinct.setdefault((scenarios.get(line), names[line]), len(distinct))
        for line in cells
    }
    if len(distinct) > MAX_DISTINCT_EPISODES:
        raise UserError(
            f"{records.name} has {len(distinct):,} distinct episodes, and the limit is "
            f"{MAX_DISTINCT_EPISODES:,}. Give matching ones the same `episode`, or keep "
            "fewer."
        )
    return numbers


def _require_everywhere(records: Records, column: str) -> None:
    given = records.texts(column)
    if empty := [line for line in records.lines if line not in given]:
        raise records.fault(column, empty, "the cell is empty. Fill it in, or delete the row.")
