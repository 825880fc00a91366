import json
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from app.cli.output import stdout


def verify(
    export: Annotated[Path, typer.Argument(metavar="DIR", help="An export's folder, or its zip.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print the checks as JSON.")] = False,
) -> None:
    """Check an export's hashes, replay its randomisation and recompute its results."""
    from study.export import verify as verification

    checks = verification.verify(export)
    tally = Counter(check.result for check in checks)
    if as_json:
        found = {"passed": not tally["failed"], "checks": [asdict(check) for check in checks]}
        print(json.dumps(found | {"limits": verification.LIMITS}, indent=1))
    else:
        for check in checks:
            result = check.result.upper() if check.result == "failed" else check.result
            _print(f"{result:<8} {check.name}: {check.detail}")
            for difference in check.differences:
                _print(f"{'':<10} {difference}")
        stdout.print("\nWhat this can't prove:", *verification.LIMITS, sep="\n- ")
        stdout.print(
            f"\n{tally['passed']} passed, {tally['failed']} failed, {tally['skipped']} skipped."
        )
    if tally["failed"]:
        raise typer.Exit(1)


def _print(line: str) -> None:
    """An export's own text must not be able to forge a line, or to steer the terminal."""
    stdout.print("".join(one if one.isprintable() else repr(one)[1:-1] for one in line))
