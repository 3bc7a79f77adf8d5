"""The `turnlog` command. An error that the user can fix is reported as a message, never as a traceback."""

import gc
import sys

# Imports leave almost no garbage, and reference counting frees nearly all of a turn.
GC_THRESHOLDS = (50_000, 10)


def main() -> None:
    gc.set_threshold(*GC_THRESHOLDS)
    from turnlog.cli.root import app

    try:
        app(prog_name="turnlog")
    except Exception as error:
        _exit_if_fixable(error)
        raise


def _exit_if_fixable(error: Exception) -> None:
    from turnlog.cli.output import CommandFailed, Exit, echo_err
    from turnlog.core.errors import Problem
    from turnlog.util.errors import ConfigError

    if isinstance(error, ConfigError):
        for where, message in error.problems:
            echo_err(f"error: {where}: {message}")
        sys.exit(Exit.ERROR)
    if isinstance(error, CommandFailed | Problem):
        echo_err(f"error: {error}")
        sys.exit(Exit.ERROR)
