import json
import sqlite3
from contextlib import closing

import pytest

from tests.core.plans.support import plan, step
from tests.features.skills.samples import install, skill
from tests.features.triggers.support import GITHUB_SECRET, started, trigger
from tests.support.rig import running
from tests.support.world import World
from turnlog.app import FEATURES
from turnlog.core.store import stored_events, verify
from turnlog.core.store.tables import metadata
from turnlog.server import maintenance
from turnlog.testing import call, script

#: For each table, a statement that damages it and the problem that `verify` reports. `#` stands for its name.
DAMAGE = {
    "events": {
        "DELETE FROM # WHERE seq = 2": "event 2 is missing",
        "DELETE FROM # WHERE type = 'turn_completed'": "not numbered 1 to",
        "UPDATE # SET body = substr(body, 5) WHERE seq = 3": "event 3 does not match its checksum",
        "UPDATE # SET private = NULL WHERE seq = 2": "event 2 does not match its checksum",
        "UPDATE # SET checksum = checksum + 1 WHERE seq IN (1, 4)": "event 4 does not match its checksum",
        "UPDATE # SET type = 'other' WHERE seq = 2": "event 2 does not match its checksum",
    },
    "cold_events": {"UPDATE # SET body = substr(body, 1, 20)": "its checksum", "DELETE FROM #": "its checksum"},
    "threads": {
        "UPDATE # SET head_turn_id = NULL": "its newest turn is None",
        "UPDATE # SET profile = 'other'": "its profile is 'other'",
        "UPDATE # SET tip = tip + 1": "not numbered 1 to",
        "DELETE FROM #": "rows of turnlog_events whose thread_key is not in turnlog_threads",
    },
    "turns": {
        "UPDATE # SET status = 'failed'": "status is 'failed', but the log says 'completed'",
        "UPDATE # SET input_tokens = 0": "input_tokens is 0",
        "UPDATE # SET root_turn_id = NULL": "root_turn_id is None",
        "DELETE FROM #": "is in its log, and not in turnlog_turns",
    },
    "admissions": {"DELETE FROM #": "does not lead to its turn"},
    "artifacts": {
        "DELETE FROM #": "is missing or does not match its checksum",
        "INSERT INTO # SELECT thread_key, 'art_x', substr(deflated, 1, 30) FROM # LIMIT 1": "match its checksum",
    },
    "prompts": {"UPDATE # SET content = substr(content, 2)": "does not match its hash", "DELETE FROM #": "whose hash"},
    "prompt_uses": {"DELETE FROM #": "which is not kept for this thread"},
    "claims": {"UPDATE # SET state = 'not_done'": "state is 'not_done'", "UPDATE # SET ordinal = -seq": "the order"},
    "inputs": {"UPDATE # SET remember = true": "remember is", "DELETE FROM #": "not in turnlog_inputs"},
    "counts": {"DELETE FROM #": "the counted call"},
    "amounts": {"DELETE FROM #": "the amount of", "UPDATE # SET amount = '0.5'": "amount is '0.5'"},
    "amount_sums": {"DELETE FROM #": "a sum of the amounts of mail", "UPDATE # SET amount = '7'": "a sum of the"},
    "steps": {"DELETE FROM #": "is not linked to the call", "UPDATE # SET told_seq = 0": "was notified of event 0"},
    "attachments": {"UPDATE # SET content = substr(content, 2)": "match its hash", "DELETE FROM #": "attachment_id"},
    "attachment_versions": {"UPDATE # SET pages = 2": "version of the attachment", "DELETE FROM #": "match its hash"},
    "attachment_uses": {"DELETE FROM #": "the use of the file"},
    "unsent_attachments": {"INSERT INTO # VALUES ('file_x', 0)": "1 row of turnlog_unsent_attachments"},
    "charges": {"UPDATE # SET output_tokens = 99999": "the ledger does not have"},
    "daily_spend": {"INSERT INTO # VALUES ('default', 1, 'ann', 5)": "the total of ann"},
    "daily_usage": {"INSERT INTO # VALUES ('default', 1, 'ann', 'k', 'n', 1, 0, 0, 0, 0, 0, 0, 0, 0)": "usage of ann"},
    "reservations": {
        "INSERT INTO # VALUES ('turn_x', 'c', 'r', 'o', 'u', 'tool', 'n', NULL, 0, 0, 0, 0, 0)": "money reserved"
    },
    "jobs": {
        "INSERT INTO # (job_id, provider, state, org_id, user_id, thread_key, turn_id, root_turn_id, call_id, tool, "
        "created_ms) VALUES ('job_x', 'p', 'reserved', 'o', 'u', 1, 't', 't', 'c', 'n', 0)": "job_x is in turnlog_jobs"
    },
    "job_deliveries": {"INSERT INTO # VALUES ('p', 'h', 'job_x')": "whose job_id is not in"},
    "shares": {"INSERT INTO # VALUES (99, '', 'default', 0, 0)": "of turnlog_shares whose thread_key"},
    "copies": {"INSERT INTO # VALUES (99, NULL, 0)": "of turnlog_copies whose thread_key"},
    "search_terms": {"INSERT INTO # VALUES (99, 99, 'word')": "of turnlog_search_terms whose thread_key"},
    "outbox": {"INSERT INTO # SELECT 'm', 'a', 99, content, 0, 0, 0, '', '' FROM turnlog_attachments": "outbox whose"},
    "channel_posts": {
        "INSERT INTO # SELECT 's', '0', 'c', 99, content, 0, 0, '', '' FROM turnlog_attachments": "posts whose"
    },
    "openai_keys": {"INSERT INTO # VALUES ('h', 0, 't', 99, 'request')": "openai_keys whose"},
    "openai_requests": {
        "INSERT INTO # VALUES ('t', 99, 0, '', '', '', 1, NULL, false, false, NULL, NULL)": "openai_requests whose"
    },
    "skills": {"UPDATE # SET revision = 9": "of turnlog_skills whose"},
    "skill_revisions": {"UPDATE # SET files = substr(files, 2)": "the stored content cannot be read"},
    "skill_contents": {"UPDATE # SET content = substr(content, 2)": "match its hash", "DELETE FROM #": "is missing"},
    "schedules": {"UPDATE # SET definition = substr(definition, 2)": "cannot be read"},
    "firings": {"DELETE FROM #": "its firings are not numbered"},
    "deliveries": {"DELETE FROM #": "no delivery to the trigger", "UPDATE # SET key_hash = ''": "not marked as used"},
    "organisations": {"DELETE FROM #": "of turnlog_users whose org_id"},
    "users": {"DELETE FROM #": "of turnlog_tokens whose"},
    "tokens": {"UPDATE # SET user_id = 'nobody'": "of turnlog_tokens whose"},
    "facts": {"DELETE FROM # WHERE name = 'epoch'": "epoch is missing"},
}
#: These tables are not derived from the log, and may outlive what they refer to.
PRIMARY = (
    "outside_groups channel_cards channel_listeners "
    "audit connections memories profiles disabled_tools disabled_folder_skills skill_stamps recent_messages "
    "call_keys carried_keys create_keys channel_messages deleted_calls user_erasures"
)


class Undo(Exception):
    pass


def test_every_table_has_a_damage_case_or_is_exempt():
    assert FEATURES.classes  # importing the features declares their tables
    assert {table.name.removeprefix("turnlog_") for table in metadata.sorted_tables} == {*DAMAGE, *PRIMARY.split()}


async def test_damage_of_each_kind_is_found(start, monkeypatch):
    monkeypatch.setenv("GITHUB_SECRET", GITHUB_SECRET)
    policy = [{"tool": "mail", "amount": "args.copies", "action": "ask"}]
    rig = await start({"policy": policy} | trigger(), tools=World().tools())
    file = (await rig.http("POST", "/v1/attachments", "café".encode("cp1252"))).body["attachment_id"]
    await rig.run("long " * 20_000, key="k", attachments=[file])
    turn = await rig.say(script(call("mail", to="a"), call("mail", to="b")))
    for _ in "ab":
        await rig.answer_next()
    await rig.finish(turn)
    await rig.run(plan(step("a")), "planned")
    await install(rig, {"notes/SKILL.md": skill("notes", "Notes."), "notes/more.txt": "more"})
    await rig.http("POST", "/v1/users/me/tokens", {})
    schedule = (await rig.http("POST", "/v1/schedules", {"text": "hi", "cron": "0 0 29 2 *"})).body["schedule_id"]
    await rig.finish((await rig.http("POST", f"/v1/schedules/{schedule}/run")).body["turn_id"])
    await rig.finish(await started(rig, {}))
    await rig.store.write(lambda tx: stored_events.move_to_cold_storage(tx, stored_events.get(tx, 1, 5)))
    assert await verify.verify(rig.store) == []

    def damaged(tx, statement):
        tx.cursor.execute(statement)
        raise Undo("\n".join(verify.problems_in(tx, rig.store.extensions)))

    for table, cases in DAMAGE.items():
        for statement, problem in cases.items():
            with pytest.raises(Undo) as found:
                await rig.store.write(damaged, statement.replace("#", f"turnlog_{table}"))
            assert problem in str(found.value), (table, statement)


@pytest.mark.parametrize("database_url", [None])
async def test_damage_to_sqlites_own_pages_is_found(build):
    agents = build()
    async with running(agents) as rig:
        await rig.run("hello")
    path = agents.folder.database
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        ((size,),) = db.execute("PRAGMA page_size")
        pages = dict(db.execute("SELECT name, rootpage FROM sqlite_master"))
    sound = path.read_bytes()
    for name, problem in {"turnlog_charges_by_time": "file", "turnlog_threads": "cannot be read"}.items():
        start = (pages[name] - 1) * size
        path.write_bytes(sound[:start] + b"\xff" * size + sound[start + size :])
        assert problem in json.dumps(await maintenance.verify(agents._installation)), name
