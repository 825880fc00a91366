"""Files of made-up dialogues, in the toy model's language, and simulators fitted to them."""

import json

from study.simulators.fit_record import FIT_FILE, Fit
from study.simulators.weights import ADAPTER_FILES
from training.toy.game import AGREED, APPEALS, REFUSED


def chat(*texts, first="assistant"):
    roles = (first, "user" if first == "assistant" else "assistant")
    return [{"role": roles[at % 2], "content": text} for at, text in enumerate(texts)]


def rows(count=40):
    """The sunny agree twice and give $2, and the sour refuse once and give nothing."""
    return [
        {
            "id": f"d{number}",
            "task": "persuasion",
            "agent": f"agent-{number % 4 // 2}, a toy",
            "traits": {"temper": "sunny" if sunny else "sour"},
            "outcome": 2 * sunny,
            "messages": chat(
                *[APPEALS[number % 3], AGREED if sunny else REFUSED] * (1 + sunny), APPEALS[3]
            ),
        }
        for number in range(count)
        for sunny in [number % 2]
    ]


def write(path, lines):
    path.write_text("".join(f"{json.dumps(line)}\n" for line in lines), encoding="utf-8")
    return path


def a_fit(control="dynamic", **changes):
    source = {"name": "chats.jsonl", "sha256": "ab" * 32} | changes.pop("source", {})
    fields = {
        "software": "sim2human 0",
        "base": "maker/small",
        "revision": None,
        "task": "persuasion",
        "annotator": "a word list",
        "dialogues": 32,
        "held_out": 8,
        "settings": {},
    }
    return Fit(control=control, source=source, **fields | changes)


def planted(folder, fit):
    """A simulator's folder whose weights can't be loaded."""
    folder.mkdir(parents=True)
    for name in ADAPTER_FILES:
        (folder / name).write_text(str(folder))
    (folder / FIT_FILE).write_text(fit.model_dump_json())
    return {"base": fit.base, "adapter": str(folder)}
