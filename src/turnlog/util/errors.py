"""TODO."""


class ConfigError(Exception):
    """The server cannot start as it is set up. Holds one (where, message) pair for each fault."""

    def __init__(self, where: str, message: str, *more: tuple[str, str]) -> None:
        self.problems = [(where, message), *more]
        super().__init__("\n".join(f"{where}: {message}" for where, message in self.problems))
