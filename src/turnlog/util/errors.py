"""The error for invalid configuration, and helpers that describe an exception."""

import traceback

_MAX_CAUSES = 10


class ConfigError(Exception):
    """The configuration is invalid. Holds one (where, message) pair for each problem."""

    def __init__(self, where: str, message: str, *more: tuple[str, str]) -> None:
        self.problems = [(where, message), *more]
        super().__init__("\n".join(f"{where}: {message}" for where, message in self.problems))


def describe_extra(name: str) -> str:
    """Name an optional part of the package, with the command that installs it."""
    return f"the extra `{name}`: pip install '/path/to/turnlog[{name}]'"


def causes_of(error: BaseException) -> list[BaseException]:
    """The error, and then those that led to it."""
    causes = [error]
    while len(causes) < _MAX_CAUSES and (cause := causes[-1].__cause__ or causes[-1].__context__):
        causes.append(cause)
    return causes


def describe_import_error(error: BaseException) -> str:
    """Describe an error in a user's module, with the last module-level line that led to it."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
    location = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {error}{location}"


def traceback_without_messages(error: BaseException) -> str:
    """The frames and types of the error and its causes, for a log that must not hold the data that a message quotes."""
    causes = reversed(causes_of(error))
    return "\n".join("".join([*traceback.format_tb(one.__traceback__), type(one).__name__]) for one in causes)
