"""The error for invalid configuration."""


class ConfigError(Exception):
    """The configuration is invalid. Holds one (where, message) pair for each problem."""

    def __init__(self, where: str, message: str, *more: tuple[str, str]) -> None:
        self.problems = [(where, message), *more]
        super().__init__("\n".join(f"{where}: {message}" for where, message in self.problems))
