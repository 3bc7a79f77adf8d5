import zlib

from sqlalchemy import select

from turnlog.app import FEATURES
from turnlog.core.store import tables

SECRET = "hunter2-canary"
assert FEATURES.classes  # importing them adds their tables
EVERY_ROW = {table: select(table) for table in tables.metadata.sorted_tables}


async def rows_of(rig, table):
    return await rig.store.read(lambda tx: tx.all(EVERY_ROW[table]))


async def places_with(rig, text):
    """The tables that hold it, compressed or not, and the files of the data folder that do."""
    found = [path.name for path in rig.agents.folder.path.iterdir() if text.encode() in path.read_bytes()]
    for table in EVERY_ROW:
        rows = await rows_of(rig, table)
        if text in str([uncompressed(value) for row in rows for value in row]):
            found.append(table.name)
    return found


def uncompressed(value):
    try:
        return zlib.decompress(value)
    except (zlib.error, TypeError):
        return value


async def uploaded(rig, name, content):
    status, body = await rig.http("POST", f"/v1/attachments?name={name}", content)
    assert status == 201, body
    return body["attachment_id"]


async def new_user(rig, name, role="member"):
    status, body = await rig.http("POST", "/v1/users", {"name": name, "role": role})
    assert status == 201, body
    return body["user_id"], rig.signed_in_as(body["token"])
