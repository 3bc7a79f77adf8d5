"""The commands that belong to no feature."""

from turnlog.cli.lazy_group import MAINTAIN, MANAGE, SET_UP, USE, Command

COMMANDS = [
    Command("serve", "top_level:serve", "Run the server, with its HTTP API and web app.", USE),
    Command(
        "worker",
        "top_level:worker",
        "Run a cluster's turns. Needs TURNLOG_DATABASE_URL and TURNLOG_TEMPORAL_ADDRESS.",
        USE,
    ),
    Command(
        "chat",
        "top_level:chat",
        "Chat in the terminal. `/attach FILE` adds a file to the next message. Ctrl-C stops a turn, and Ctrl-D exits.",
        USE,
        details="Enter sends, Alt-Enter starts a new line, and `/exit` leaves. Calls are marked ← succeeded, ↺ "
        "replayed, … deferred, ? unknown or ✗ failed. Steps are marked ▸ started, ↻ retried, ✓ completed, ~ "
        "partial or - skipped. ! means that a plan was changed.",
    ),
    Command(
        "run",
        "top_level:run",
        "Send one message and print its answer.",
        USE,
        details="The exit code is 0 for a full answer, 3 if the turn failed, 4 if the answer is partial, 5 if the "
        "turn was cancelled, 6 if it waits for approval, and 7 if a write or send has an unknown outcome. "
        "It is 1 if the configuration is wrong or the server cannot be reached or refuses the message, and 2 "
        "if the options are wrong. Ctrl-C cancels the turn, and gives 130. --json prints the turn with its "
        "`answer` (or null) and the `inputs` that it waits for. A job is always waited for.",
    ),
    Command(
        "audit",
        "commands.audit:audit",
        "List the audit log, newest first: sign-ins, approvals, refusals and changes.",
        MANAGE,
    ),
    Command("usage", "commands.usage:usage", "Show tokens and cost by day, user, model or tool.", MANAGE),
    Command(
        "threads", "commands.threads:commands", "List, show, share, rename, export, import and delete threads.", MANAGE
    ),
    Command(
        "inputs",
        "commands.inputs:commands",
        "List, approve, answer and reject the calls that wait for a person.",
        MANAGE,
    ),
    Command(
        "effects", "commands.effects:commands", "List and settle the writes and sends whose outcome is unknown.", MANAGE
    ),
    Command("tools", "commands.tools:commands", "List, enable and disable tools.", MANAGE),
    Command("profiles", "commands.profiles:commands", "Manage the models and efforts that users pick from.", MANAGE),
    Command("policy", "commands.policy:commands", "See how the rules decide.", MANAGE),
    Command("connections", "commands.connections:commands", "Manage the credentials that tools use.", MANAGE),
    Command("users", "commands.users:commands", "Add users, change their roles, and offboard them.", MANAGE),
    Command("tokens", "commands.tokens:commands", "Create and revoke bearer tokens.", MANAGE),
    Command("organisations", "commands.organisations:commands", "List and add organisations, as the operator.", MANAGE),
    Command("init", "top_level:init", "Write a starter turnlog.toml and tools.py. Existing files are kept.", SET_UP),
    Command(
        "check",
        "top_level:check",
        "Report every problem in the configuration, without starting anything or calling a model.",
        SET_UP,
    ),
    Command(
        "doctor",
        "top_level:doctor",
        "Check the configuration and the store, and test what each model can do, in up to four short requests.",
        SET_UP,
    ),
    Command("migrate", "top_level:migrate", "Migrate the database to this release's schema.", MAINTAIN),
    Command(
        "verify",
        "top_level:verify",
        "Check the store's invariants. It is safe to run while a server uses the store.",
        MAINTAIN,
        details="It checks SQLite's file, checksums, hashes and references, and derives the indexes and ledgers from "
        "the log again. It prints up to 1,000 problems, and exits with 1 if there are any. The audit log, "
        "memories, connections and profiles are not derived from the log, so only SQLite's integrity check "
        "covers them.",
    ),
    Command(
        "inspect", "top_level:inspect", "Print the exact model request for each of a turn's replies, as JSON.", MAINTAIN
    ),
]
