import json
from typing import Annotated

import typer

from app.cli.output import stderr, stdout
from study.common.errors import UserError
from study.common.formatting import listed
from study.stats.hypothesis_tests import TESTS, UnadjustedTestName
from study.stats.sample_size import solve_power

_OF_MEANS = [name for name, test in TESTS.items() if not (test.binary_only or test.adjusts)]
_OF_RATES = listed([one.name for one in TESTS.values() if one.binary_only], "or")
_TESTS = f"With --d, {listed(_OF_MEANS, 'or')}. With --rates, {_OF_RATES} for the exact power."


def _number(typed: str | float) -> float:
    try:
        return float(typed)
    except ValueError:
        raise UserError(
            f"{typed!r} is not a plain number. Use a decimal point and no percent sign, such as "
            "0.43 for 43%."
        ) from None


def power(
    d: Annotated[
        float | None,
        typer.Option(
            "--d", metavar="D", parser=_number, help="The difference of means, divided by the SD."
        ),
    ] = None,
    typed_rates: Annotated[
        tuple[str, str] | None,
        typer.Option("--rates", metavar="A B", help="The two arms' rates, each from 0 to 1."),
    ] = None,
    n: Annotated[
        int | None,
        typer.Option("--n", metavar="N", help="Participants in each arm. Gives their power."),
    ] = None,
    wanted: Annotated[
        float | None,
        typer.Option(
            "--power", metavar="P", parser=_number, help="The power to reach; 0.8 unless given."
        ),
    ] = None,
    alpha: Annotated[
        float, typer.Option(metavar="A", parser=_number, help="The two-sided level.")
    ] = 0.05,
    comparisons: Annotated[
        int,
        typer.Option(metavar="K", help="Test at alpha / K, Holm's strictest level for K tests."),
    ] = 1,
    test: Annotated[UnadjustedTestName | None, typer.Option(metavar="NAME", help=_TESTS)] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the answer as JSON.")] = False,
) -> None:
    """Find the sample that an effect needs, or the power of a sample.

    With --n and no effect, find the smallest d that the sample detects.
    """
    rates = (_number(typed_rates[0]), _number(typed_rates[1])) if typed_rates else None
    answer = solve_power(
        d=d, rates=rates, n=n, wanted=wanted, alpha=alpha, comparisons=comparisons, test=test
    )
    if as_json:
        typer.echo(json.dumps(answer.figures(), indent=2, allow_nan=False))
    else:
        stdout.print(answer.summary())
    for line in answer.method():
        (stderr if as_json else stdout).print(line)
    for line in answer.cautions():
        stderr.print(line)
