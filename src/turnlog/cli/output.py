"""A command's output: text, files and exit codes. Printed text cannot control the terminal."""

import json
import logging
import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import datetime
from enum import IntEnum
from pathlib import Path
from typing import BinaryIO

from turnlog.util.json_text import as_json_text

# Control characters except tab and newline, bidirectional overrides, and lone surrogates.
_UNSAFE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")

HOW_TO_NAME_A_MODEL = """\
To use a real model, set ANTHROPIC_API_KEY, OPENAI_API_KEY or GOOGLE_API_KEY.
For a local one, run `turnlog init` and name it in turnlog.toml."""


class Exit(IntEnum):
    OK = 0
    ERROR = 1
    USAGE = 2
    TURN_FAILED = 3
    PARTIAL_ANSWER = 4
    TURN_CANCELLED = 5
    TURN_WAITING = 6
    OUTCOME_UNKNOWN = 7
    CASE_FAILED = 8
    EVALUATION_INCOMPLETE = 9
    INTERRUPTED = 130


class CommandFailed(Exception):
    """An error whose message says what went wrong and how to fix it."""


def sanitize(text: str) -> str:
    return _UNSAFE.sub("\N{REPLACEMENT CHARACTER}", text.replace("\r\n", "\n"))


def echo(text: str = "") -> None:
    """Print the command's result on standard output."""
    print(sanitize(text), flush=True)


def echo_err(text: str = "") -> None:
    """Print a note or an error on standard error."""
    print(sanitize(text), file=sys.stderr, flush=True)


def announce(text: str) -> None:
    """Print a server's startup message. A closed output or a full disk does not stop the server."""
    with suppress(OSError):
        echo(text)


def echo_json(value: object) -> None:
    """Print exact JSON. It is safe because everything except printable ASCII is escaped."""
    echo(json.dumps(value, indent=2).replace("\x7f", r"\u007f"))


def as_pairs(fields: Mapping[str, object]) -> str:
    return ", ".join(f"{name}={as_json_text(value)}" for name, value in fields.items())


def local_time(rfc3339: str) -> str:
    return datetime.fromisoformat(rfc3339).astimezone().strftime("%Y-%m-%d %H:%M")


def pluralize(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def start_logging(line_format: str) -> None:
    """Send warnings to standard error, unless the user's own code has set logging up."""
    logging.basicConfig(format=line_format, handlers=[_StderrHandler()])


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        try:
            echo_err(self.format(record))
        except Exception:
            self.handleError(record)


@contextmanager
def create_output_file(output: Path) -> Iterator[BinaryIO]:
    """Create a file that only its owner can read. It never overwrites, and is deleted if the block fails."""
    try:
        file = open(output, "xb", opener=lambda path, flags: os.open(path, flags, 0o600))  # noqa: SIM115
    except OSError as error:
        raise CommandFailed(f"{output} cannot be made: {error.strerror}. Name another file with --output.") from None
    try:
        with file:
            yield file
    except BaseException:
        output.unlink()
        raise
    echo(f"Wrote {output} ({output.stat().st_size:,} bytes).")
