from typing import Annotated

import typer

from study.common.errors import UserError

Steer = Annotated[
    list[str] | None,
    typer.Option(metavar="KEY=VALUE", help="Steer by the control, such as mood=negative."),
]


def read_steer(pairs: list[str] | None) -> dict[str, str]:
    steer = {}
    for pair in pairs or ():
        key, _, value = (part.strip() for part in pair.partition("="))
        if not (key and value):
            raise UserError(f"--steer {pair}: write KEY=VALUE, such as mood=negative.")
        steer[key] = value
    return steer
