import errno
import io
import sys

import typer

from app.cli.backups import backup, restore
from app.cli.calibration import calibration
from app.cli.contrast import contrast
from app.cli.data import data
from app.cli.importing import import_table
from app.cli.keys import keys
from app.cli.limit import limit
from app.cli.output import stderr
from app.cli.panel import panel
from app.cli.power import power
from app.cli.prolific import check_ids
from app.cli.receipt import receipt
from app.cli.rehearse import rehearse
from app.cli.retention import retention
from app.cli.score import score
from app.cli.serving import demo, serve, sign_in, worker
from app.cli.simulator import simulator
from app.cli.study import export, study
from app.cli.training import compare, model_server, recipes, train
from app.cli.verify import verify
from app.cli.vllm import vllm
from study.common.errors import UserError

cli = typer.Typer(
    help="Train agents against simulated users, then test them with people.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
_BAD_PATH = errno.EISDIR, errno.ENOTDIR, errno.EACCES, errno.EROFS, errno.ENAMETOOLONG
_STUDYING = demo, serve, sign_in, rehearse, export, verify, receipt, retention
for command in (
    *_STUDYING,
    limit,
    backup,
    restore,
    contrast,
    power,
    recipes,
    train,
    compare,
    panel,
    calibration,
    score,
):
    cli.command()(command)
cli.command()(vllm)
cli.command("import")(import_table)
study.command()(check_ids)
cli.add_typer(study, name="study")
cli.add_typer(simulator, name="simulator")
cli.add_typer(keys, name="keys")
cli.add_typer(data, name="data")
cli.command(hidden=True)(model_server)
cli.command(hidden=True)(worker)


def run() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)
    try:
        cli(prog_name="sim2human")
    except UserError as error:
        stderr.print(f"Error: {error}")
        sys.exit(1)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            stderr.print("Error: The disk is full. Free some space, and run this again.")
        elif error.errno in _BAD_PATH and (path := error.filename2 or error.filename):
            stderr.print(f"Error: Can't use {path}: {error.strerror}. Check the path.")
        else:
            raise
        sys.exit(1)
