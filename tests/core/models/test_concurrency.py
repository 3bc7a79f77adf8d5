import asyncio

from turnlog.core.identity.caller import Caller
from turnlog.core.models.concurrency import FairSemaphore

ANN, BOB, OTHER_ANN = Caller("ann"), Caller("bob"), Caller("ann", "other")


async def join(slots, served, *callers):
    async def call(caller):
        async with slots.hold(caller):
            served.append(caller)

    tasks = [asyncio.create_task(call(caller)) for caller in callers]
    await asyncio.sleep(0)
    return tasks


async def test_users_are_served_round_robin():
    slots, served = FairSemaphore(1), []
    async with slots.hold(ANN):
        tasks = await join(slots, served, ANN, ANN, ANN, BOB, BOB, OTHER_ANN)
        assert (slots.is_full, served) == (True, [])
    await asyncio.gather(*tasks)
    assert served == [ANN, BOB, OTHER_ANN, ANN, BOB, ANN]
    assert not slots.is_full


async def test_no_cancellation_loses_a_slot():
    slots, served = FairSemaphore(1), []
    async with slots.hold(ANN):
        long_before, just_before, just_after, last = await join(slots, served, OTHER_ANN, ANN, ANN, ANN)
        long_before.cancel()
        await asyncio.wait([long_before])
        just_before.cancel()
    just_after.cancel()
    await last
    assert (served, slots.is_full) == ([ANN], False)


async def test_a_models_slots_are_shared_by_its_efforts_and_by_no_other_model(open_models):
    models = open_models(max_concurrent=2, models={"free": {"name": "b", "base_url": "http://127.0.0.1:1"}})
    low, high = (models.get(models.choice("default", effort)) for effort in ("low", "high"))
    free = models.get(models.choice("free"))
    async with low.slot(ANN), free.slot(ANN):
        assert not high.is_busy
        async with high.slot(BOB):
            assert (low.is_busy, high.is_busy, free.is_busy) == (True, True, False)
