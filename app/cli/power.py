import json
import math
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from app.cli.output import stderr, stdout
from study.common.errors import UserError
from study.common.formatting import chance
from study.protocol.analysis_spec import SMALL_ARM
from study.reports.planning import DEFAULT_POWER

if TYPE_CHECKING:
    from study.stats.power import Effect

Test = Literal["welch", "fisher", "mann-whitney"]

MIN_ALPHA = 1e-12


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
    test: Annotated[
        Test | None,
        typer.Option(
            metavar="NAME",
            help="With --d, welch or mann-whitney. With --rates, fisher for the exact power.",
        ),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the answer as JSON.")] = False,
) -> None:
    """Find the sample that an effect needs, or the power of a sample.

    With --n and no effect, find the smallest d that the sample detects.
    """
    rates = (_number(typed_rates[0]), _number(typed_rates[1])) if typed_rates else None
    _check_question(d, rates, n, wanted, test)
    level = _level(alpha, comparisons)
    wanted = DEFAULT_POWER if wanted is None else wanted
    if n is None or (d is None and rates is None):
        _check_power(wanted, level)

    # SciPy is slow to load, so other commands don't wait for it.
    from study.stats.power import MAX_EXACT_N, Means, Rates, as_finding

    _check_sizes(d, rates, n)
    effect: Effect
    if rates is not None:
        effect = Rates(*rates, fisher=test == "fisher")
        subject = f"rates of {rates[0]:g} against {rates[1]:g}"
    elif d is not None:
        effect, subject = Means(d, test == "mann-whitney"), f"d = {d:g}"
    else:
        assert n is not None
        d = _smallest_d(n, wanted, level, test)
        effect, subject = Means(d, test == "mann-whitney"), f"d = {d:.3g}"

    size, unrounded = (n, None) if n else _needed(effect, wanted, level)
    answer: dict[str, Any] = {
        "n_per_arm": size,
        "power": effect.power(size, level),
        "n_unrounded": unrounded,
        "d": d,
        "rates": rates,
        "alpha": level,
        "method": effect.method(size),
    }
    if as_json:
        typer.echo(json.dumps(answer, indent=2, allow_nan=False))
    else:
        stdout.print(
            f"With {size:,} in each arm, the power to detect {subject} is "
            f"{chance(answer['power'], digits=1)} (two-sided, alpha = {level:.3g})."
        )
    (stderr if as_json else stdout).print(f"Method: {answer['method']}.")
    if size < SMALL_ARM and (finding := as_finding(effect)) is not effect:
        (stderr if as_json else stdout).print(
            f"With under {SMALL_ARM} in an arm, a finding also needs the randomisation test, which "
            f"leaves a power of about {chance(finding.power(size, level))}."
        )
    if rates and test != "fisher":
        stderr.print(
            "The normal approximation usually overstates the power of Fisher's test. Add "
            "--test fisher for the exact figure."
        )
    elif rates and n is None and size <= MAX_EXACT_N:
        stderr.print(
            f"This is the smallest size that reaches {wanted:g}. Exact power rises in a sawtooth, "
            "so a slightly larger one may fall short again."
        )


def _check_question(
    d: float | None,
    rates: tuple[float, float] | None,
    n: int | None,
    wanted: float | None,
    test: Test | None,
) -> None:
    effects = (d is not None) + (rates is not None)
    if effects == 2:
        raise UserError("--d and --rates each give the effect. Use one of them.")
    if not effects and n is None:
        raise UserError(
            "Give an effect, such as --d 0.5 or --rates 0.43 0.63, or give --n for the smallest "
            "effect that a sample detects."
        )
    if effects and n is not None and wanted is not None:
        raise UserError(
            "--n and --power each decide the other. Give --n to find the power, or --power to "
            "find the sample."
        )
    if test == "fisher" and rates is None:
        raise UserError("Fisher's test compares rates. Give --rates A B, or leave out --test.")
    if test not in (None, "fisher") and rates is not None:
        raise UserError(f"--test {test} goes with --d. For rates, use --test fisher or no --test.")


def _level(alpha: float, comparisons: int) -> float:
    if not MIN_ALPHA <= alpha < 1:
        raise UserError(
            f"--alpha is {alpha:g}. Give a number from {MIN_ALPHA:g} to below 1, such as 0.05 "
            "for 5%."
        )
    if not 1 <= comparisons <= 1_000_000:
        raise UserError("--comparisons counts the tests in a family. Give 1 to 1,000,000.")
    return alpha / comparisons


def _check_power(wanted: float, level: float) -> None:
    if not 0 < wanted < 1:
        raise UserError(
            f"--power is {wanted:g}. Give a number between 0 and 1, such as 0.8 for 80%."
        )
    if wanted <= level:
        raise UserError(
            f"A power of {wanted:g} is no more than alpha, {level:g}, which a test reaches with "
            "no effect at all. Raise --power, or lower --alpha."
        )


def _check_sizes(d: float | None, rates: tuple[float, float] | None, n: int | None) -> None:
    from study.stats.power import MAX_D, MAX_N, MIN_N

    if d is not None and d < 0 and math.isfinite(d):
        raise UserError(f"--d is negative. The test is two-sided, so give its size: --d {-d:g}.")
    if d is not None and not 0 < d <= MAX_D:
        raise UserError(
            f"--d is {d:g}. Give the difference divided by the SD, above 0 and up to {MAX_D}, "
            "such as 0.5."
        )
    if outside := [rate for rate in rates or () if not 0 <= rate <= 1]:
        raise UserError(
            f"--rates has {outside[0]:g}. Give each rate from 0 to 1, such as 0.43 for 43%."
        )
    if rates and rates[0] == rates[1]:
        raise UserError(
            "The rates are equal, so there is no effect to detect. Give two that differ."
        )
    if n is not None and not MIN_N <= n <= MAX_N:
        raise UserError(f"--n counts the participants in each arm. Give {MIN_N} to {MAX_N:,}.")


def _smallest_d(n: int, wanted: float, level: float, test: Test | None) -> float:
    from study.stats.power import smallest_d

    d = smallest_d(n, power=wanted, alpha=level, mann_whitney=test == "mann-whitney")
    if d is None:
        raise UserError(f"With {n} in each arm, no effect has a power of {wanted:g}. Raise --n.")
    return d


def _needed(effect: "Effect", wanted: float, level: float) -> tuple[int, float | None]:
    from study.stats.power import MAX_N, needed_n, unrounded_n

    n = needed_n(effect, power=wanted, alpha=level)
    if n is None:
        raise UserError(
            f"That effect needs more than {MAX_N:,} participants in each arm. Give a larger one."
        )
    return n, unrounded_n(effect, power=wanted, alpha=level)
