"""The core's tables, as they are after the last migration. Every name in the database starts with `turnlog_`.

Most rows belong to a thread, and through it to a user in an organisation: see `ownership`. `thread_key` is internal and
never reused, so a reference to a deleted thread cannot reach a new thread with the same id.
"""

from sqlalchemy import BigInteger, Boolean, Column, Index, Integer, LargeBinary, Text, false

from turnlog.core.store.tables.base import (
    SerialKey,
    counters,
    define_table,
    nullable,
    partial_index,
    primary_key,
    required,
)
from turnlog.core.store.tables.base import metadata as metadata

# `oldest_reader`: the oldest schema revision whose release can still run here. `epoch`: the last fencing token.
# `store_id`: a random number that distinguishes this store from others in a Temporal namespace.
facts = define_table(
    "turnlog_facts",
    *primary_key(Text, "name"),
    *required(BigInteger, "value"),
    sqlite_with_rowid=False,
)

MAY_BE_FORK_TITLE = "substr(title, length(title)) = ')'"

# `cooled_seq`: how far its log has been searched for events to move to `cold_events`.
# `lineage`: in a fork, the key of the thread that its line of forks began with, which may since have been deleted.
# `conversation`: for work that code requested, its `TurnConfig.conversation`.
# `search_seq`: the last message that is in `search_terms`. `search_offset`: how many characters of the next one are.
# `search_pending`: it is a chat with more to index.
threads = define_table(
    "turnlog_threads",
    *primary_key(SerialKey, "thread_key"),
    *required(Text, "org_id", "user_id", "thread_id", "thread_class", "title"),
    *nullable(LargeBinary, "metadata"),
    *nullable(Text, "head_turn_id"),
    *counters(BigInteger, "tip", "fence"),
    *required(Boolean, "closed"),
    *required(BigInteger, "created_ms", "updated_ms"),
    *nullable(Text, "profile"),
    *counters(Integer, "erasures"),
    *counters(BigInteger, "cooled_seq"),
    *nullable(BigInteger, "lineage"),
    *nullable(Text, "conversation"),
    *counters(BigInteger, "search_seq", "search_offset"),
    Column("search_pending", Boolean, nullable=False, server_default=false()),
    Column("source", Text, nullable=False, server_default="chat"),
    partial_index(
        "turnlog_threads_outside", "org_id", "updated_ms", "thread_key", where="substr(user_id, 1, 9) = '@outside:'"
    ),
    partial_index("turnlog_threads_by_fork_title", "org_id", "user_id", "title", where=MAY_BE_FORK_TITLE),
    Index("turnlog_threads_by_id", "org_id", "user_id", "thread_id", unique=True),
    # On PostgreSQL these two have a condition that is always true. It keeps the planner from scanning them for a lookup
    # by id, which it rates no worse than the unique index when it expects few threads for each user.
    Index("turnlog_threads_by_time", "org_id", "user_id", "thread_class", "updated_ms", "thread_key"),
    Index("turnlog_threads_by_org", "org_id", "thread_class", "updated_ms", "thread_key"),
    partial_index("turnlog_threads_by_lineage", "lineage", where="lineage IS NOT NULL"),
    partial_index("turnlog_threads_closed", "thread_key", where="closed = 1"),
    partial_index(
        "turnlog_threads_search_pending", "org_id", "user_id", "updated_ms", "thread_key", where="search_pending = 1"
    ),
    sqlite_autoincrement=True,
)

# A fork or an import that is not whole. An import has no `source_key`. `expires_ms` is 0 once it is cancelled.
copies = define_table(
    "turnlog_copies",
    Column("thread_key", BigInteger, primary_key=True, autoincrement=False),
    *nullable(BigInteger, "source_key"),
    *required(BigInteger, "expires_ms"),
)

events = define_table(
    "turnlog_events",
    *primary_key(BigInteger, "thread_key", "seq"),
    *nullable(Text, "turn_id"),
    *required(Text, "type"),
    *nullable(Text, "overflow_id"),
    *required(LargeBinary, "body"),
    *nullable(LargeBinary, "private"),
    *required(BigInteger, "checksum"),
)

# The two parts of an old, large event, each compressed. Its row in `events` stays, with an empty `body` and no
# `private`, so select those through `stored_events.STORED`.
cold_events = define_table(
    "turnlog_cold_events",
    *primary_key(BigInteger, "thread_key", "seq"),
    *required(LargeBinary, "body"),
    *nullable(LargeBinary, "private"),
)

# The distinct terms of each chat's title and messages, separated by spaces. `search/full_text.py` describes its index.
search_terms = define_table(
    "turnlog_search_terms",
    *primary_key(SerialKey, "row_key"),
    *required(BigInteger, "thread_key"),
    *required(Text, "terms"),
    Index("turnlog_search_terms_by_thread", "thread_key", "row_key"),
)

# An index of the log, except `attempts` and `worked_ms`, which describe the processes that ran the turn.
# `requeued_seq`: its last `turn_requeued` event, which then replaces `first_seq` in the queue's order.
turns = define_table(
    "turnlog_turns",
    *primary_key(Text, "turn_id"),
    *required(BigInteger, "thread_key"),
    *nullable(Text, "parent_turn_id", "root_turn_id"),
    *required(BigInteger, "first_seq"),
    *nullable(BigInteger, "end_seq"),
    *required(Text, "status"),
    *required(Boolean, "cancelling"),
    *counters(Integer, "steers"),
    *required(Text, "agent", "model"),
    *nullable(Text, "partial_reason"),
    *nullable(LargeBinary, "error"),
    *counters(BigInteger, "input_tokens", "output_tokens"),
    *nullable(BigInteger, "cost_nano_usd"),
    *counters(Integer, "attempts"),
    *counters(BigInteger, "worked_ms"),
    *required(BigInteger, "created_ms"),
    *counters(BigInteger, "cached_tokens", "reasoning_tokens", "unpriced_tokens"),
    *counters(Integer, "estimates"),
    *nullable(BigInteger, "wake_ms", "requeued_seq"),
    partial_index("turnlog_turns_paused", "wake_ms", where="wake_ms IS NOT NULL"),
    partial_index("turnlog_turns_by_root", "root_turn_id", where="root_turn_id IS NOT NULL"),
    partial_index("turnlog_turns_first", "created_ms", where="parent_turn_id IS NULL"),
    # This index and that of unfinished turns hold the columns of their conditions, so that SQLite reads no row.
    partial_index(
        "turnlog_turns_moving", "thread_key", "end_seq", "status", where="end_seq IS NULL AND status != 'waiting'"
    ),
    Index("turnlog_turns_by_thread", "thread_key", "first_seq", unique=True),
    partial_index("turnlog_turns_unfinished", "thread_key", "first_seq", "end_seq", where="end_seq IS NULL"),
    sqlite_with_rowid=False,
)

admissions = define_table(
    "turnlog_admissions",
    *primary_key(BigInteger, "thread_key"),
    *primary_key(Text, "key"),
    *required(Text, "request_hash", "turn_id"),
    sqlite_with_rowid=False,
)

# A hash of each key of a call from code, together with its user's id. It outlives the call and the user.
# `deleted_keys` adds those of deleted messages, and triggers those of deliveries.
call_keys = define_table("turnlog_call_keys", *primary_key(Text, "key_hash"), sqlite_with_rowid=False)

# The idempotency keys of requests that created something other than a turn.
create_keys = define_table(
    "turnlog_create_keys",
    *primary_key(Text, "org_id", "user_id", "key_hash"),
    *required(Text, "request_hash", "resource_id"),
    sqlite_with_rowid=False,
)

# Idempotency keys that were used in a store which a restore replaced, and whose turns the backup lacks. `scope` is the
# id of a thread or of a schedule, which may not exist here.
carried_keys = define_table(
    "turnlog_carried_keys",
    *primary_key(Text, "org_id", "user_id", "scope", "key_hash"),
    *nullable(BigInteger, "expires_ms"),
    sqlite_with_rowid=False,
)

# Each step's thread and its parent. `told_seq` is the step's last event that concerns the parent, and `heard_seq` the
# last that the parent has read. So a step's end makes its parent runnable without locking the parent's thread.
steps = define_table(
    "turnlog_steps",
    Column("thread_key", BigInteger, primary_key=True, autoincrement=False),
    *required(Text, "call_id", "step_id"),
    *required(BigInteger, "parent_thread_key"),
    *required(Text, "parent_turn_id"),
    *required(BigInteger, "root_thread_key"),
    *required(Text, "root_turn_id"),
    *required(BigInteger, "told_seq", "heard_seq"),
    Index("turnlog_steps_by_parent", "parent_thread_key", "parent_turn_id"),
    Index("turnlog_steps_by_root", "root_thread_key"),
    partial_index("turnlog_steps_with_news", "thread_key", where="told_seq > heard_seq"),
)

artifacts = define_table(
    "turnlog_artifacts",
    *primary_key(BigInteger, "thread_key"),
    *primary_key(Text, "artifact_id"),
    *required(LargeBinary, "deflated"),
)

# Instructions and tool definitions. They may hold personal text, so each is deleted with the last thread that used it.
prompts = define_table(
    "turnlog_prompts",
    *primary_key(Text, "hash"),
    *required(LargeBinary, "content"),
)

prompt_uses = define_table(
    "turnlog_prompt_uses",
    *primary_key(BigInteger, "thread_key"),
    *primary_key(Text, "hash"),
    Index("turnlog_prompt_uses_by_hash", "hash"),
    sqlite_with_rowid=False,
)

# A user's files. Each is deleted with the last thread that used it, or after a day if none did.
attachments = define_table(
    "turnlog_attachments",
    *primary_key(Text, "attachment_id"),
    *required(Text, "org_id", "user_id", "name", "media_type"),
    *required(BigInteger, "size"),
    *required(LargeBinary, "content"),
)

# What a model gets in place of an attachment. An attachment that is sent as it is has no row.
attachment_versions = define_table(
    "turnlog_attachment_versions",
    *primary_key(Text, "attachment_id"),
    *required(Text, "media_type", "hash"),
    *nullable(Text, "encoding"),
    *nullable(BigInteger, "pages"),
    *required(LargeBinary, "content"),
)

# Separate from the content, so that a change here does not rewrite a large row.
unsent_attachments = define_table(
    "turnlog_unsent_attachments",
    *primary_key(Text, "attachment_id"),
    *required(BigInteger, "uploaded_ms"),
    sqlite_with_rowid=False,
)

attachment_uses = define_table(
    "turnlog_attachment_uses",
    *primary_key(BigInteger, "thread_key"),
    *primary_key(Text, "attachment_id"),
    Index("turnlog_attachment_uses_by_id", "attachment_id"),
    sqlite_with_rowid=False,
)

# An index of the log: each write or send that was started. `ordinal` orders those of a thread and of all that its
# turns started. `org_id` and `user_id` are set only in the thread that ran the call, and not in a fork or an import.
claims = define_table(
    "turnlog_claims",
    *primary_key(BigInteger, "thread_key"),
    *primary_key(Text, "call_id"),
    *required(Text, "turn_id"),
    *required(BigInteger, "seq"),
    *required(Text, "tool", "identity", "state"),
    *nullable(BigInteger, "result_seq", "recorded_seq"),
    *required(Text, "effect"),
    *nullable(Text, "connection_id"),
    *required(Text, "key"),
    *required(BigInteger, "root_thread_key"),
    *required(Text, "root_turn_id"),
    *required(BigInteger, "ordinal"),
    *nullable(Text, "org_id", "user_id"),
    # Not derived from the log: see `calls/checks.py`.
    *nullable(BigInteger, "running_ms", "check_ms"),
    *counters(BigInteger, "checks"),
    partial_index("turnlog_claims_to_check", "check_ms", where="check_ms IS NOT NULL"),
    partial_index("turnlog_claims_unknown", "tool", "root_thread_key", where="state = 'unknown'"),
    partial_index("turnlog_claims_unknown_by_org", "org_id", "thread_key", "seq", where="state = 'unknown'"),
    partial_index(
        "turnlog_claims_unknown_by_user", "org_id", "user_id", "thread_key", "seq", where="state = 'unknown'"
    ),
    partial_index("turnlog_claims_unknown_by_turn", "turn_id", "thread_key", where="state = 'unknown'"),
    partial_index("turnlog_claims_unknown_by_root", "root_turn_id", "root_thread_key", where="state = 'unknown'"),
    Index("turnlog_claims_by_id", "call_id"),
    partial_index("turnlog_claims_started", "tool", where="state = 'started'"),
    Index("turnlog_claims_by_identity", "root_thread_key", "identity", "ordinal"),
    Index("turnlog_claims_in_order", "root_thread_key", "ordinal"),
    Index("turnlog_claims_by_recording", "thread_key", "recorded_seq"),
    sqlite_with_rowid=False,
)

# An index of the log: each request to a person.
inputs = define_table(
    "turnlog_inputs",
    *primary_key(Text, "input_id"),
    *required(BigInteger, "thread_key"),
    *required(Text, "turn_id", "call_id"),
    *required(BigInteger, "seq"),
    *nullable(BigInteger, "resolved_seq"),
    *required(Text, "tool", "identity", "kind"),
    *required(Boolean, "deferred", "held"),
    *required(Text, "status"),
    # `remember` is reset when the allowance is revoked. A rejection that is `cleared` no longer counts.
    *required(Boolean, "remember"),
    *nullable(Text, "follow_up_turn_id"),
    *required(BigInteger, "created_ms", "expires_ms"),
    *nullable(Text, "approver"),
    Column("needs_another", Boolean, nullable=False, server_default=false()),
    Column("org_id", Text, nullable=False, server_default=""),
    Column("user_id", Text, nullable=False, server_default=""),
    Column("cleared", Boolean, nullable=False, server_default=false()),
    Index("turnlog_inputs_by_org", "org_id", "status", "created_ms", "thread_key", "seq"),
    Index("turnlog_inputs_by_user", "org_id", "user_id", "status", "created_ms", "thread_key", "seq"),
    Index("turnlog_inputs_by_approver", "org_id", "approver", "status", "created_ms", "thread_key", "seq"),
    Index("turnlog_inputs_by_thread", "thread_key", "status"),
    Index("turnlog_inputs_by_expiry", "status", "expires_ms"),
    sqlite_with_rowid=False,
)

# A ledger without content, for rules that count. It outlives threads, so that deleting one refunds nothing.
counts = define_table(
    "turnlog_counts",
    *primary_key(Text, "call_id"),
    *required(Text, "org_id", "user_id"),
    *required(BigInteger, "thread_key"),
    *required(Text, "turn_id", "tool", "effect"),
    *required(BigInteger, "time_ms"),
    Index("turnlog_counts_by_org", "org_id", "time_ms"),
    Index("turnlog_counts_by_tool", "org_id", "effect", "tool", "time_ms"),
    Index("turnlog_counts_by_user", "org_id", "user_id", "effect", "tool", "time_ms"),
    Index("turnlog_counts_by_thread", "thread_key", "turn_id"),
    sqlite_with_rowid=False,
)

# A ledger like `counts`, for rules that add up amounts. `total_key` is a hash of a rule's `amount`, its `per` and that
# one's value. `amount` is a decimal number. Rows are never pruned, because the total `org_all` never resets.
amounts = define_table(
    "turnlog_amounts",
    *primary_key(Text, "call_id", "total_key"),
    *required(Text, "org_id", "user_id"),
    *required(BigInteger, "thread_key"),
    *required(Text, "turn_id", "tool", "amount"),
    *required(BigInteger, "time_ms"),
    Index("turnlog_amounts_by_org", "org_id", "total_key", "time_ms", "tool", "amount"),
    Index("turnlog_amounts_by_user", "org_id", "user_id", "total_key", "time_ms"),
    Index("turnlog_amounts_by_thread", "thread_key", "total_key", "turn_id"),
    sqlite_with_rowid=False,
)

# A delivery that is still to be made. It holds ids, never content. `address` names its sender: the NAME of a
# `[notifications.NAME]`, or a channel's NAME/PURPOSE. An attempt starts by incrementing `tries` and moving `due_ms` to
# the end of its lease, so if its process dies the row becomes due again. `revision` counts its subject's changes.
outbox = define_table(
    "turnlog_outbox",
    *primary_key(Text, "delivery_id"),
    *required(Text, "address"),
    *nullable(BigInteger, "thread_key"),
    *required(LargeBinary, "body"),
    *required(Integer, "tries"),
    *required(BigInteger, "due_ms"),
    *counters(BigInteger, "revision"),
    *nullable(Text, "lease_id", "problem"),
    Index("turnlog_outbox_by_due", "address", "due_ms"),
    Index("turnlog_outbox_by_thread", "thread_key"),
)

# The sums of `amounts` for each minute of the last day. One row holds all earlier minutes. A row with a
# `removed_call_id` is negative, and takes back the amount of a call that had no effect. The `user_id` is empty in
# the organisation's own rows.
amount_sums = define_table(
    "turnlog_amount_sums",
    *primary_key(Text, "org_id", "user_id", "total_key"),
    *primary_key(BigInteger, "minute_ms"),
    *primary_key(Text, "tool", "removed_call_id"),
    *required(Text, "amount"),
    sqlite_with_rowid=False,
)

# The first and last time, on each day, at which a user's deleted threads started a call. `thread_key` and `turn_id` are
# set if the calls were made with the token of a turn that was not deleted with them. A row with an empty `user_id`
# stands for anyone's calls, on any day. Retention merges old rows into it.
deleted_calls = define_table(
    "turnlog_deleted_calls",
    *primary_key(Text, "org_id", "user_id"),
    *primary_key(BigInteger, "day", "thread_key"),
    *primary_key(Text, "turn_id"),
    *required(BigInteger, "from_ms", "until_ms"),
    sqlite_with_rowid=False,
)

# A job holds no content and outlives its thread, so that a late cost can still be charged. `state`: `reserved`,
# `submitted`, `refused`, or a report's status. `report_seq` is the event of the final report. Until that arrives, or
# until `held_until_ms`, the budget counts `max_nano_usd` as spent. `late_nano_usd` is a cost that arrived after the
# call's end, and so is in no turn's events.
jobs = define_table(
    "turnlog_jobs",
    *primary_key(Text, "job_id"),
    *required(Text, "provider"),
    *nullable(Text, "vendor_id"),
    *required(Text, "state", "org_id", "user_id"),
    *required(BigInteger, "thread_key"),
    *required(Text, "turn_id", "root_turn_id", "call_id", "tool"),
    *required(BigInteger, "created_ms"),
    *nullable(BigInteger, "report_seq", "max_nano_usd", "held_until_ms", "late_nano_usd"),
    Index("turnlog_jobs_by_root", "root_turn_id"),
    Index("turnlog_jobs_by_thread", "thread_key"),
    partial_index("turnlog_jobs_held", "org_id", "held_until_ms", where="held_until_ms IS NOT NULL"),
    sqlite_with_rowid=False,
)

# A signature does not cover the URL, so each delivery is tied to the first job that it came for.
deliveries = define_table(
    "turnlog_job_deliveries",
    *primary_key(Text, "provider", "delivery_hash"),
    *required(Text, "job_id"),
    Index("turnlog_job_deliveries_by_job", "job_id"),
    sqlite_with_rowid=False,
)

# With no `user_id`, a connection is the organisation's.
connections = define_table(
    "turnlog_connections",
    *primary_key(Text, "connection_id"),
    *required(Text, "org_id"),
    *nullable(Text, "user_id"),
    *required(Text, "provider", "label", "state"),
    *nullable(LargeBinary, "sealed"),
    *required(BigInteger, "updated_ms"),
    Index("turnlog_connections_by_owner", "org_id", "user_id"),
)

disabled_tools = define_table(
    "turnlog_disabled_tools",
    *primary_key(Text, "org_id", "tool"),
    sqlite_with_rowid=False,
)

# The ledger: one row for each model attempt, and for each call that is metered or reported a cost. It holds no content
# and outlives threads. `kind` is `model` or `tool`, and `name` names it. A model's `purpose` is `reply` or `summary`.
# `outcome` is `ok`, or an error code. A null cost is unknown, not zero.
charges = define_table(
    "turnlog_charges",
    *primary_key(Text, "root_turn_id", "charge_id"),
    *required(Text, "org_id", "user_id"),
    *required(BigInteger, "time_ms"),
    *required(Text, "kind", "name"),
    *nullable(Text, "purpose"),
    *required(Text, "outcome"),
    *required(BigInteger, "input_tokens", "cached_tokens", "output_tokens", "reasoning_tokens"),
    *nullable(BigInteger, "cost_nano_usd"),
    *required(Boolean, "estimated"),
    Column("summed", Boolean, nullable=False, server_default=false()),
    Index("turnlog_charges_by_time", "org_id", "time_ms"),
    partial_index("turnlog_charges_unsummed", "org_id", "time_ms", where="summed = 0"),
    sqlite_with_rowid=False,
)

# The sums of the charges that are `summed`, for usage reports. The cost is known only if there are `priced_calls`.
daily_usage = define_table(
    "turnlog_daily_usage",
    *primary_key(Text, "org_id"),
    *primary_key(Integer, "day"),
    *primary_key(Text, "user_id", "kind", "name"),
    *required(BigInteger, "calls", "priced_calls", "unpriced_calls", "estimated_calls", "cost_nano_usd"),
    *required(BigInteger, "input_tokens", "cached_tokens", "output_tokens", "reasoning_tokens"),
    sqlite_with_rowid=False,
)

# The ledger's sums, for the daily limits. `day` counts days since 1970, in UTC.
daily_spend = define_table(
    "turnlog_daily_spend",
    *primary_key(Text, "org_id"),
    *primary_key(Integer, "day"),
    *primary_key(Text, "user_id"),
    *required(BigInteger, "cost_nano_usd"),
    sqlite_with_rowid=False,
)

# Budget reserved for calls in progress. The `input_` columns are what a call is charged if its process dies.
reservations = define_table(
    "turnlog_reservations",
    *primary_key(Text, "turn_id", "charge_id"),
    *required(Text, "root_turn_id", "org_id", "user_id", "kind", "name"),
    *nullable(Text, "purpose"),
    *required(BigInteger, "nano_usd", "unpriced_tokens", "input_tokens"),
    *nullable(BigInteger, "input_nano_usd"),
    *required(BigInteger, "expires_ms"),
    sqlite_with_rowid=False,
)

# A new store holds `default`, and its owner among the users.
organisations = define_table(
    "turnlog_organisations",
    *primary_key(Text, "org_id"),
    *required(Text, "name"),
    *required(BigInteger, "created_ms"),
    sqlite_with_rowid=False,
)

# `host_rights`: the rights that the host application last gave. `identity`: a hash of an issuer and a subject,
# or of a channel and a sender. `revision` increases with each change that must end the user's streams.
users = define_table(
    "turnlog_users",
    *primary_key(Text, "org_id", "user_id"),
    *required(Text, "name", "role", "origin"),
    *required(Boolean, "active"),
    *nullable(LargeBinary, "host_rights"),
    *nullable(Text, "identity"),
    *required(BigInteger, "revision", "created_ms"),
    *nullable(Text, "email"),
    Index("turnlog_users_by_identity", "org_id", "identity", unique=True),
    Index("turnlog_users_by_email", "org_id", "email", unique=True),
    partial_index("turnlog_users_with_accounts", "org_id", "user_id", "origin", "active", where="origin != 'outside'"),
    sqlite_with_rowid=False,
)

# The users who are being erased.
user_erasures = define_table(
    "turnlog_user_erasures",
    *primary_key(Text, "org_id", "user_id"),
    *required(Text, "pseudonym"),
    sqlite_with_rowid=False,
)

# The staff role of each channel's outside users, as it was last configured. `group_id` is the start of their ids.
outside_groups = define_table(
    "turnlog_outside_groups",
    *primary_key(Text, "org_id", "group_id"),
    *required(Text, "staff_role"),
    sqlite_with_rowid=False,
)

# Bearer tokens, and the web app's sessions. A session's `parent_id` is the token that it was exchanged for, and its
# `ceiling_ms` is that token's expiry.
tokens = define_table(
    "turnlog_tokens",
    *primary_key(Text, "token_id"),
    *required(Text, "secret_hash", "org_id", "user_id", "kind", "name"),
    *nullable(LargeBinary, "scopes"),
    *nullable(Text, "parent_id"),
    *required(BigInteger, "created_ms"),
    *nullable(BigInteger, "expires_ms", "ceiling_ms"),
    Index("turnlog_tokens_by_hash", "secret_hash", unique=True),
    Index("turnlog_tokens_by_user", "org_id", "user_id"),
    sqlite_with_rowid=False,
)

# When each user's latest messages were admitted. Written only if a rate limit is set.
recent_messages = define_table(
    "turnlog_recent_messages",
    *required(Text, "org_id", "user_id"),
    *required(BigInteger, "time_ms"),
    Index("turnlog_recent_messages_by_user", "org_id", "user_id", "time_ms"),
)

# Who may read a thread beside its owner. The `reader_id` is a user of the same organisation, or empty for all of them.
# `updated_ms` is the thread's, so that a reader's list is read in order from an index.
shares = define_table(
    "turnlog_shares",
    *primary_key(BigInteger, "thread_key"),
    *primary_key(Text, "reader_id"),
    *required(Text, "org_id"),
    *required(BigInteger, "created_ms"),
    *counters(BigInteger, "updated_ms"),
    Index("turnlog_shares_by_reader", "org_id", "reader_id", "updated_ms", "thread_key"),
    sqlite_with_rowid=False,
)

# The audit log. It holds no content and outlives threads.
audit = define_table(
    "turnlog_audit",
    *primary_key(SerialKey, "entry_id"),
    *required(Text, "org_id", "user_id"),
    *required(BigInteger, "time_ms"),
    *required(Text, "action"),
    *required(LargeBinary, "detail"),
    Index("turnlog_audit_by_org", "org_id", "entry_id"),
)

# Profiles that an admin made. Those of the configuration are not here.
profiles = define_table(
    "turnlog_profiles",
    *primary_key(Text, "org_id", "name"),
    *required(LargeBinary, "settings"),
    sqlite_with_rowid=False,
)
