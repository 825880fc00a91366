"""The two measurements in docs/tasks/question-answering.md that are not a run's own.

python benchmarks/question_answering.py recall
python benchmarks/question_answering.py toy --seeds 0 1 2
"""

import argparse
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

from study.common.progress import quiet
from study.tasks.qa.corpora import collection, find_library, is_present
from study.tasks.qa.f1 import tokens
from study.tasks.qa.single_agent_eval import read_trials
from study.tasks.qa.toy_world import MEMORISED, NOT_MEMORISED
from training.recipes.load import load_recipe
from training.trainer.training_run import train


def recall() -> None:
    print("| Corpus | Questions | Passages | Its own document | An accepted answer |")
    for name in filter(is_present, ("qed", "bioasq", "xquad", "popqa")):
        own, answered = [], []
        for question in collection(name).questions.values():
            library = find_library(question.library)
            found = library.search(question.text, 5)
            texts = [f" {' '.join(tokens(one.text))} " for one in found]
            spellings = [f" {' '.join(tokens(one))} " for one in question.answers]
            answered.append(any(one in text for one in spellings for text in texts))
            if question.documents:
                own.append(any(one.document in question.documents for one in found))
        document = f"{fmean(own):.3f}" if own else "–"
        sizes = f"{len(answered):,} | {len(library.passages):,}"
        print(f"| {name} | {sizes} | {document} | {fmean(answered):.3f} |")


def toy(methods: list[str], seeds: list[int]) -> None:
    print("| Method | Seed | F1 | Searches | Hedges, memorised | Hedges, not memorised |")
    runs = [("base", 0), *((method, seed) for method in methods for seed in seeds)]
    with TemporaryDirectory() as scratch:
        home = Path(scratch)
        for method, seed in runs:
            name = {"self-play": "qa", "base": "qa-in-context"}.get(method, f"qa-{method}")
            recipe, out = load_recipe(f"toy/{name}", seed=seed), home / f"{method}-{seed}"
            run = train(recipe, out, resume=False, home=home, data=home, progress=quiet)
            trials = read_trials(run.folder).trials
            figures = [fmean(one.f1 for one in trials), fmean(one.searches for one in trials)]
            figures += [
                fmean(one.hedged for one in trials if one.group == half and one.hedged is not None)
                for half in (MEMORISED, NOT_MEMORISED)
            ]
            print(
                f"| {method} | {seed} | {' | '.join(f'{one:.2f}' for one in figures)} |", flush=True
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["recall", "toy"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument(
        "--methods", nargs="+", default=["self-play", "deanonymised", "action-supervision"]
    )
    options = parser.parse_args()
    recall() if options.what == "recall" else toy(options.methods, options.seeds)
