from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from app.cli.output import stderr
from study.common.errors import UserError
from study.dialogue.chat_files import Line, read_lines

T = TypeVar("T")


@contextmanager
def each_line(file: Path, score: Callable[[Line], T]) -> Iterator[list[T]]:
    """Yield the good lines' results. A bad line is named, and fails the command afterwards."""
    results, lines = [], read_lines(file)
    for line in lines:
        try:
            results.append(score(line))
        except UserError as error:
            stderr.print(f"{line.place}: {error}")
    yield results
    if failed := len(lines) - len(results):
        raise UserError(
            f"{failed} of the {len(lines)} lines in {file} could not be scored. Correct the lines "
            "named above, and score the file again."
        )
