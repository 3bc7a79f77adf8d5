from sqlalchemy import select

from turnlog import tool
from turnlog.core.store.tables import charges, reservations

# A reply of 1,000 tokens costs ten cents, and input is free.
PRICES = {"max_output_tokens": 1000, "input_usd_per_mtok": 0, "output_usd_per_mtok": 100}
DIME = [10, 1000]


@tool(effect="read")
def lookup(key: str) -> str:
    return f"value of {key}"


async def rows_of(rig, table):
    statement = select(table)
    rows = await rig.store.read(lambda tx: tx.all(statement))
    return [dict(zip(table.c.keys(), row, strict=True)) for row in rows]


async def ledger(rig):
    return sorted(await rows_of(rig, charges), key=lambda row: (row["time_ms"], row["charge_id"]))


async def reserved(rig):
    return await rows_of(rig, reservations)


def ceilings(model):
    return [request["max_tokens"] for request in model.requests]
