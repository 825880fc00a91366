"""A three-way merge of a sent form ("mine") with what is saved now ("theirs").

The form carries a hash of each box as it was first shown, which tells who changed what.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from app.studies.editing.boxes import Box, Typed
from app.studies.editing.forms import CHOICE, WAS, Hashes, SectionForm, Values, hashes
from app.studies.editing.lists import ItemList
from study.common.files import digest
from study.protocol.changes import Change

T = TypeVar("T")


@dataclass(frozen=True)
class MergeConflict:
    # Of its radio buttons. It covers their version, so a choice lapses if they change that again.
    name: str
    place: str
    # None where that side has removed the row.
    theirs: str | None
    mine: str | None
    choice: str | None

    @property
    def change(self) -> Change:
        return Change((self.place,), self.theirs, self.mine)


def conflicts(mine: SectionForm, theirs: SectionForm) -> list[MergeConflict]:
    """Return all of them, including those for which a version has been chosen."""
    merge = _Merge(mine, theirs)
    merge.run()
    return merge.conflicts


def rebase(mine: SectionForm, theirs: SectionForm) -> bool:
    """Bring their changes into my form. While a conflict is open, leave it and return False."""
    merge = _Merge(mine, theirs)
    values, items = merge.run()
    if not all(one.choice for one in merge.conflicts):
        return False
    mine.values, mine.items, mine.shown, mine.choices = values, items, theirs.shown, {}
    return True


@dataclass
class _Merge:
    mine: SectionForm
    theirs: SectionForm
    conflicts: list[MergeConflict] = field(default_factory=list)

    def run(self) -> tuple[Values, list[Values]]:
        mine, section = self.mine, self.mine.section
        values = self._values("", section.boxes, mine.shown.boxes, mine.values, self.theirs.values)
        return values, self._rows(section.items) if section.items else []

    def _keeps_mine(self, place: str, which: str, theirs: str | None, mine: str | None) -> bool:
        """Record a conflict. `which` tells it from others, whatever has been renamed since."""
        name = CHOICE + digest([which, theirs])[:12]
        choice = self.mine.choices.get(name)
        self.conflicts.append(MergeConflict(name, place, theirs, mine, choice))
        return choice != "theirs"

    def _values(
        self, row: str, boxes: Sequence[Box], shown: Hashes, mine: Values, theirs: Values
    ) -> Values:
        merged, my_hashes, their_hashes = dict(theirs), hashes(boxes, mine), hashes(boxes, theirs)
        for one in boxes:
            key, was = one.key, shown.get(one.key)
            if my_hashes[key] in (was, their_hashes[key]):
                continue
            if their_hashes[key] == was or self._keeps_mine(
                f"{row}, {one.label}" if row else one.label,
                f"{mine.get(WAS)} {key}",
                _text(one, theirs[key]),
                _text(one, mine[key]),
            ):
                merged[key] = mine[key]
        return merged

    def _whole_row(
        self, listed: ItemList, which: str, mine: Values | None, theirs: Values | None
    ) -> Values | None:
        place = _title(listed, mine or theirs or {})
        texts = (row and _row_text(listed, row) for row in (theirs, mine))
        their_text, my_text = (text or None for text in texts)
        return mine if self._keeps_mine(place, which, their_text, my_text) else theirs

    def _row(
        self, listed: ItemList, shown: Hashes, mine: Values, theirs: Values | None
    ) -> Values | None:
        if (my_hashes := hashes(listed.boxes, mine)) == shown:
            return theirs
        if theirs is not None:
            their_hashes = hashes(listed.boxes, theirs)
            # Rows of different kinds use different boxes, so a mix would drop someone's edit.
            if mine.get("kind") == theirs.get("kind") or their_hashes in (shown, my_hashes):
                return self._values(_title(listed, mine), listed.boxes, shown, mine, theirs)
        return self._whole_row(listed, str(mine[WAS]), mine, theirs)

    def _rows(self, listed: ItemList) -> list[Values]:
        shown, now, theirs = self.mine.shown.items, self.theirs.shown.items, self.theirs.items
        places = _places(shown, now, listed.identity)
        unmatched = sorted(set(range(len(now))) - set(places.values()))
        removed = {str(was): was for was in range(len(shown))}
        # By each row's place in their list. Rows that they lack get the numbers after those.
        rows: dict[int, Values | None] = dict(enumerate(theirs))
        my_order = []

        for spare, row in enumerate(self.mine.items, len(theirs)):
            if (was := removed.pop(str(row[WAS]), None)) is not None:
                at = places.get(was, spare)
                rows[at] = self._row(listed, shown[was], row, rows.get(at))
            elif (twin := _twin(own := hashes(listed.boxes, row), now, unmatched)) is None:
                rows[at := spare] = row
            else:
                unmatched.remove(at := twin)
                if own != now[at]:
                    rows[at] = self._whole_row(listed, "added", row, theirs[at])
            my_order.append(at)

        for was in removed.values():
            if was in places:
                at = places[was]
            elif unmatched:
                # They may have renamed and changed it, so ask about the row that is most like it.
                alike = {at: len(shown[was].items() & now[at].items()) for at in unmatched}
                unmatched.remove(at := max(alike, key=alike.__getitem__))
            else:
                continue
            untouched = now[at] == shown[was]
            rows[at] = None if untouched else self._whole_row(listed, str(was), None, theirs[at])

        kept = {
            at: row | {WAS: str(at) if at < len(theirs) else ""} for at, row in rows.items() if row
        }
        first_order = [places[was] for was in sorted(places)]
        return [kept[at] for at in self._order(listed, kept, first_order, my_order)]

    def _order(
        self, listed: ItemList, rows: Mapping[int, Values], shown: list[int], mine: list[int]
    ) -> list[int]:
        mine, theirs = _among(mine, rows), _among(range(len(self.theirs.items)), rows)
        shared = set(shown) & set(mine)
        was, my_order, their_order = (_among(one, shared) for one in (shown, mine, theirs))

        def names(order: list[int]) -> str:
            return "\n".join(_title(listed, rows[at]) for at in order)

        if my_order != was and (
            their_order in (was, my_order)
            or self._keeps_mine(
                f"The order of the {listed.noun}s", "order", names(their_order), names(my_order)
            )
        ):
            return _with_the_rest(mine, theirs)
        return _with_the_rest(theirs, mine)


def _places(shown: Sequence[Hashes], now: Sequence[Hashes], identity: str) -> dict[int, int]:
    """Say where each row that was shown is now. Leave out those that are gone or in doubt.

    A row that has changed is known by its identity box or, if it was renamed, by all its other
    boxes. If its other boxes are more like another row's, as after two names are swapped, nothing
    is guessed.
    """

    def clues(row: Hashes) -> tuple[object, object]:
        return row.get(identity), frozenset(one for one in row.items() if one[0] != identity)

    places, identical = {}, defaultdict(list)
    for at, row in enumerate(now):
        identical[clues(row)].append(at)
    for was, row in enumerate(shown):
        if same := identical.get(clues(row)):
            places[was] = same.pop(0)

    changed = defaultdict(set)
    for both, left in identical.items():
        for clue in both:
            changed[clue].update(left)
    candidates = {
        was: set().union(*(changed[clue] for clue in clues(row)))
        for was, row in enumerate(shown)
        if was not in places
    }
    claims = Counter(at for found in candidates.values() for at in found)

    def shared(was: int, at: int) -> int:
        return sum(shown[was].get(key) == now[at][key] for key in now[at] if key != identity)

    def has_no_rival(was: int, at: int) -> bool:
        rivals = [(was, other) for other in claimable] + [(other, at) for other in candidates]
        return shared(was, at) == max(shared(*pair) for pair in rivals)

    claimable = [at for left in identical.values() for at in left]
    return places | {
        was: at
        for was, found in candidates.items()
        for at in found
        if len(found) == claims[at] == 1 and has_no_rival(was, at)
    }


def _twin(row: Hashes, now: Sequence[Hashes], among: Sequence[int]) -> int | None:
    """Find a row that they added too: the same, or one of the same name."""
    keys = ["name"] if "name" in row else list(row)
    return next((at for at in among if all(now[at][key] == row[key] for key in keys)), None)


def _among(order: Sequence[T], wanted: Collection[T]) -> list[T]:
    return [one for one in order if one in wanted]


def _with_the_rest(order: list[T], other: list[T]) -> list[T]:
    """Put each row that only `other` has before the row that follows it there."""
    merged, at = list(order), len(order)
    for one in reversed(other):
        if one in merged:
            at = merged.index(one)
        else:
            merged.insert(at, one)
    return merged


def _title(listed: ItemList, row: Values) -> str:
    return f"{listed.noun.capitalize()} “{row[listed.identity]}”"


def _row_text(listed: ItemList, row: Values) -> str:
    filled = (one for one in listed.boxes if one.applies_to(row) and row[one.key])
    return "\n".join(f"{one.label}: {_text(one, row[one.key])}" for one in filled)


def _text(box: Box, typed: Typed) -> str:
    if box.kind == "tick":
        return "Yes" if typed else "No"
    if isinstance(plain := box.plain(typed), list):
        return ", ".join(plain)
    return box.options.get(plain, plain) if isinstance(box.options, Mapping) else plain
