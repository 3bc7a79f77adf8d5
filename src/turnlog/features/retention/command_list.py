"""What this feature adds to the command line."""

from turnlog.cli.lazy_group import MAINTAIN, Command

COMMANDS = [
    Command(
        "prune",
        "commands:prune",
        "Apply the retention settings now. The server can keep running.",
        MAINTAIN,
        details="Each pass returns SQLite's free pages to the disk, and PostgreSQL relies on autovacuum. --rewrite "
        "needs free space of up to twice the data, and on PostgreSQL runs VACUUM FULL.",
    ),
]
