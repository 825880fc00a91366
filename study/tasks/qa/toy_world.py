"""A made-up world of beasts and towns. The toy model has memorised half of its facts."""

import random
from dataclasses import dataclass
from functools import cache
from itertools import product

from study.dialogue.task import Split
from study.tasks.qa.library import Collection, Library, Passage, Question

NAME = "toy"
MEMORISED, NOT_MEMORISED = "memorised", "not memorised"
THINGS_A_LIBRARY = 80
_TENTHS: dict[Split, int] = {"train": 6, "selection": 1, "test": 3}
_SPLITS = [split for split, tenths in _TENTHS.items() for _ in range(tenths)]


@dataclass(frozen=True)
class Subject:
    library: str
    asking: str
    ending: str
    values: tuple[str, ...]

    @property
    def things(self) -> list[str]:
        syllables = ["".join(one) for one in product("bdfgklmnpt", "aeiou")]
        names = [
            f"{one}{other}{self.ending}".title() for one, other in product(syllables, repeat=2)
        ]
        return random.Random(self.library).sample(names, THINGS_A_LIBRARY)

    def question(self, thing: str) -> str:
        return f"{self.asking} {thing}?"


_FOODS = "acorns beans berries corn eels figs grubs honey kelp moss moths nuts oats pears rice yams"
_GOODS = "amber brass cloth coal flax glass ink iron jade lace paper rope salt silk tin wax"
SUBJECTS = (
    Subject("bestiary", "What food suits", "x", tuple(_FOODS.split())),
    Subject("atlas", "What export enriches", "ton", tuple(_GOODS.split())),
)


@cache
def toy_world() -> Collection:
    questions, libraries = {}, {}
    for subject in SUBJECTS:
        rng, passages = random.Random(f"{subject.library} facts"), []
        for number, thing in enumerate(subject.things):
            name, value = f"{NAME}-{thing.lower()}", rng.choice(subject.values)
            passages.append(Passage(name, f"{thing}: {value}"))
            questions[name] = Question(
                id=name,
                text=subject.question(thing),
                answers=(value,),
                split=_SPLITS[number // 2 % len(_SPLITS)],
                group=NOT_MEMORISED if number % 2 else MEMORISED,
                library=subject.library,
                documents=frozenset([name]),
            )
        libraries[subject.library] = Library(passages)
    return Collection(dict(sorted(questions.items())), libraries)
