"""What this feature adds to the command line."""

from turnlog.cli.lazy_group import MAINTAIN, Command

COMMANDS = [
    Command(
        "backup",
        "commands:backup",
        "Save a snapshot of the whole store. The server can keep running.",
        MAINTAIN,
        details="If the store is damaged, the file is still written, and the exit code is 1.",
    ),
    Command(
        "restore",
        "commands:restore",
        "Restore a backup. Stop the server first. Unfinished turns then wait for their users.",
        MAINTAIN,
        details="A damaged file, one from a newer release, and a store that is in use are refused. Later messages "
        "queue behind a turn that waits, and its schedule skips firings.",
    ),
    Command(
        "migrate-store",
        "commands:migrate_store",
        "Move a whole SQLite store to PostgreSQL. Stop its server first.",
        MAINTAIN,
    ),
]
