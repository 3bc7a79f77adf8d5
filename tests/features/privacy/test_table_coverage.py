"""A new table fails these tests until deletion, erasure and export cover it."""

from pathlib import Path

from turnlog.app import FEATURES
from turnlog.core.config.data_folder import DataFolder
from turnlog.core.config.settings import Config
from turnlog.core.store.tables import by_owner, metadata
from turnlog.features.privacy import user_export

EXTENSIONS = FEATURES.store_extensions(Config(), DataFolder(Path()))
OF_A_THREAD = [*by_owner.THREAD_TABLES, *(table for extension in EXTENSIONS for table in extension.thread_tables)]
OF_A_USER = [*by_owner.USER_TABLES, *(table for extension in EXTENSIONS for table in extension.user_tables)]
LEDGERS = [*by_owner.LEDGERS, *(table for extension in EXTENSIONS for table in extension.ledgers)]
WITHOUT_USER_DATA = {
    "facts",
    "call_keys",  # only hashes, which must outlive their user
    "channel_listeners",
    "outside_groups",
    "job_deliveries",
    "organisations",
    "disabled_tools",
    "profiles",
    "skills",
    "skill_contents",
    "skill_stamps",
    "disabled_folder_skills",
}
DELETED_BY_OWN_CODE = {
    "threads": "deletion.drop",
    "prompts": "prompts.forget",
    "channel_cards": "CardSender, once it has cleared the card",
    "channel_messages": "erasure.erase_user, which leaves only hashes",
    "unsent_attachments": "user_erasure",
    "attachment_versions": "user_erasure",
    "user_erasures": "user_erasure",
    "users": "users.forget",
    "tokens": "users.forget",
    "recent_messages": "users.forget",
}
EXPORTED_BY_OWN_CODE = {"events", "cold_events", "artifacts", "users"}
NOT_EXPORTED = {
    "an index of the log": {"turns", "steps", "admissions", "claims", "inputs", "attachment_uses", "prompt_uses"},
    "hashes of idempotency keys": {"carried_keys", "create_keys"},
    "made from the attachments": {"attachment_versions"},
    "the words of the messages": {"search_terms"},
    "ids in another service": {"channel_posts", "channel_cards"},
    "hashes of the messages": {"openai_requests", "openai_keys"},
    "sums of the ledgers": {"daily_spend", "daily_usage", "amount_sums"},
    "only there while the user is being erased": {"user_erasures"},
    "short-lived, and without content": {"reservations", "recent_messages", "unsent_attachments", "outbox", "copies"},
    "the server's instructions": {"prompts"},
}


def names(tables):
    return {table.name.removeprefix("turnlog_") for table in tables}


def having(*columns):
    return names(table for table in metadata.sorted_tables if any(c.name.endswith(columns) for c in table.columns))


WITH_USER_DATA = names(metadata.sorted_tables) - WITHOUT_USER_DATA


def test_every_table_that_names_a_user_or_a_thread_counts_as_user_data():
    assert having("user_id", "reader_id", "thread_key", "turn_id") & WITHOUT_USER_DATA == set()


def test_thread_deletion_covers_every_thread_table():
    assert having("thread_key") - names(LEDGERS) == names(OF_A_THREAD) | {"threads", "channel_cards"}


def test_user_erasure_covers_every_table():
    listed = names([*OF_A_THREAD, *OF_A_USER, *LEDGERS])
    assert listed | DELETED_BY_OWN_CODE.keys() == WITH_USER_DATA


def test_the_export_covers_every_table():
    listings = [
        user_export.THREADS,
        user_export.SHARES,
        user_export.ATTACHMENTS,
        *user_export.RECORDS.values(),
        *(listing for extension in EXTENSIONS for listing in extension.exports.values()),
    ]
    exported = names(listing.table for listing in listings) | EXPORTED_BY_OWN_CODE
    assert exported.union(*NOT_EXPORTED.values()) == WITH_USER_DATA
