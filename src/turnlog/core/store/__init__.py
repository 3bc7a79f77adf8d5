"""All SQL, the migrations and the live feed.

A transaction is a plain function of a `Tx`, which `Store.read` or `Store.write` runs. To follow a turn through, read
`sql`, `admission`, `append`, `writer` and `running`, in that order.

The store itself
    store, sql, rows         the open store, a transaction, and threads and turns as it holds them
    schema, migrations/      bringing a database up to date
    tables/                  the schema as it stands
    databases/               SQLite and PostgreSQL
    facts, fingerprints      single numbers about the whole store
The log
    append, rewriting        the only way to add an event, and the only way to change one
    cold                     where an event's bytes are, and how they are compressed
    pages, search            reading it as it is served
    history, replay          reading it with its private parts, and folded
    live/                    following it as it grows
    content/                 artifacts, prompts and attachments
Threads and turns
    threads, turns           finding and changing them
    admission, executions    a new turn from a message, or from a call over MCP
    notes                    what a new turn is told of earlier ones
    forks, imports           a new thread from another, or from a file
    journal, running         a turn in its runner's hands, and the runner's transactions
    steps, step_links        turns that work for other turns
    restored                 turns that wait for a person after a restore
    gauges                   how many are open
Written with each event, in its transaction
    turn_index, calls/       turns; claims, counts, inputs and jobs
    money/, audit            what it cost, and who allowed it
    outbox, outbox_payloads  notifications to deliver
Beside the log
    teams/, assets/          people, and what they keep outside any thread
    timers/                  schedules and pauses
Upkeep
    retention/, privacy/     deletion by age or on request; erasure and export
    backups/, verify/        copies of the store, and checks of it
"""
