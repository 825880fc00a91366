"""The table of commands, and the entry point. A command's module is imported when it is run."""

import errno
import io
import sys

from app.cli.lazy_group import LazyGroup
from app.cli.output import stderr
from study.common.errors import UserError

# Each command is "module.function" within app.cli. The function's docstring is its help.
cli = LazyGroup(
    "Train agents against simulated users, then test them with people.",
    {
        "demo": "serving.demo",
        "serve": "serving.serve",
        "sign-in": "administration.sign_in",
        "rehearse": "rehearse.rehearse",
        "export": "exports.export",
        "verify": "results.verify",
        "receipt": "exports.receipt",
        "retention": "administration.apply_retention",
        "limit": "administration.limit_chats",
        "backup": "administration.backup",
        "restore": "administration.restore",
        "contrast": "contrast.contrast",
        "power": "power.power",
        "recipes": "training.recipes",
        "train": "training.train",
        "compare": "training.compare",
        "panel": "panel.panel",
        "calibration": "calibration.calibration",
        "score": "score.score",
        "vllm": "vllm.vllm",
        "import": "results.import_table",
        "model-server": "training.model_server",
        "function-server": "functions.function_server",
        "worker": "serving.worker",
        "study": LazyGroup(
            "Create, check, register, amend, open, close and lock studies, and play their panels.",
            {
                "template": "study.template",
                "create": "study.create",
                "check": "study.check",
                "register": "study.register",
                "amend": "study.amend",
                "cost": "spending.cost",
                "panel": "study.panel",
                "open": "study.open_study",
                "pause": "study.pause",
                "close": "study.close",
                "lock": "study.lock",
                "list": "study.list_studies",
                "check-ids": "study.check_ids",
            },
        ),
        "simulator": LazyGroup(
            "Check simulators, and fit them to transcripts.",
            {
                "check": "simulator_check.check",
                "fit": "simulator.fit",
                "states": "simulator.states",
                "compare": "simulator.compare",
            },
        ),
        "keys": LazyGroup(
            "Choose the hosts that each model key may be sent to.",
            {
                "list": "administration.list_keys",
                "bind": "administration.bind",
                "unbind": "administration.unbind",
            },
        ),
        "data": LazyGroup("Public corpora.", {"get": "data.get", "check": "data.check"}),
    },
    # The app starts these itself, as child processes.
    hidden=("model-server", "function-server", "worker"),
)

_BAD_PATH = errno.EISDIR, errno.ENOTDIR, errno.EACCES, errno.EROFS, errno.ENAMETOOLONG


def run() -> None:
    """Run a command. A user's mistake gets one line on standard error, and no traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)
    try:
        cli(prog_name="sim2human")
    except (UserError, OSError) as error:
        if (message := _explain(error)) is None:
            raise
        stderr.print(f"Error: {message}")
        sys.exit(1)


def _explain(error: UserError | OSError) -> str | None:
    if isinstance(error, UserError):
        return str(error)
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return "The disk is full. Free some space, and run this again."
    if error.errno in _BAD_PATH and (path := error.filename2 or error.filename):
        return f"Can't use {path}: {error.strerror}. Check the path."
    return None
