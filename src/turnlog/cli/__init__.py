"""The `turnlog` command. A fault that its user can mend is reported in a sentence, never as a traceback."""

import gc
import sys

from turnlog.cli.main import app
from turnlog.cli.terminal import CommandFailed, Exit, tell
from turnlog.core.errors import Problem
from turnlog.util.errors import ConfigError

YOUNG_OBJECTS = 50_000


def main() -> None:
    # Nearly all that is made here is freed by its counts, or lives as long as the process.
    gc.set_threshold(YOUNG_OBJECTS)
    try:
        app(prog_name="turnlog")
    except ConfigError as error:
        for where, message in error.problems:
            tell(f"error: {where}: {message}")
        sys.exit(Exit.ERROR)
    except (CommandFailed, Problem) as error:
        tell(f"error: {error}")
        sys.exit(Exit.ERROR)
