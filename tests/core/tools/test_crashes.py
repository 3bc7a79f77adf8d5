"""Kills a real server at each named point of a reply's calls, and counts the mails that a real SMTP server got."""

import signal
from collections import Counter
from contextlib import suppress
from typing import get_args

import aiohttp
import pytest
from aiosmtpd.controller import Controller

from scripts.services import free_port
from turnlog.core.tools.crash_points import CallPoint
from turnlog.testing import call, script

TOOLS = """
    import os, signal, smtplib
    from turnlog import ToolContext, tool
    from turnlog.core.tools import crash_points as faults

    reached = []

    def reach(point):
        reached.append(point)
        if os.environ.get("KILL_AT") == f"{point} {reached.count(point)}":
            os.kill(os.getpid(), signal.SIGKILL)

    faults.reach = reach

    @tool(effect="send", idempotent=bool(os.environ.get("IDEMPOTENT")))
    def mail(to: str, ctx: ToolContext) -> str:
        with smtplib.SMTP("127.0.0.1", int(os.environ["SMTP_PORT"]), local_hostname="localhost") as smtp:
            smtp.sendmail("agent@example.com", f"{to}@example.com", ctx.idempotency_key)
        return "sent"
"""
ALLOW_FIRST = "[[policy]]\ntool = 'mail'\nwhen = 'args.to == \"first\"'\naction = 'allow'"
REPLY = script([call("mail", to="first"), call("mail", to="second")], "done")

# For each crash point: for each mail, how many arrive and how the call ends. The second mail needs an approval.
SENT, LOST, UNSURE = (1, "sent"), (0, "outcome_unknown"), (1, "outcome_unknown")
CASES = {
    "reply_stored 1": (SENT, SENT),
    "before_claim 1": (SENT, SENT),
    "claim_stored 1": (LOST, SENT),
    "handler_returned 1": (UNSURE, SENT),
    "result_stored 1": (SENT, SENT),
    "input_stored 1": (SENT, SENT),
    "before_claim 2": (SENT, SENT),
    "claim_stored 2": (SENT, LOST),
    "handler_returned 2": (SENT, UNSURE),
    "result_stored 2": (SENT, SENT),
}


class Mailbox(list):
    async def handle_DATA(self, server, session, envelope):  # noqa: N802
        self.append((envelope.rcpt_tos[0].partition("@")[0], envelope.content))
        return "250 OK"


@pytest.fixture
def mailbox():
    controller = Controller(Mailbox(), hostname="127.0.0.1", port=free_port(), server_hostname="localhost")
    controller.start()
    controller.handler.port = controller.port
    yield controller.handler
    controller.stop()


async def kill_at(point, spawn, mailbox, model, **env):
    server = spawn(ALLOW_FIRST, TOOLS)
    server.env |= {"KILL_AT": point, "SMTP_PORT": str(mailbox.port)} | env
    await server.start()
    turn = await server.say(REPLY.replace('{"calls"', '{"hold": "admitted", "calls"'))
    model.release("admitted")
    if point.endswith("2"):
        (item,) = await server.pending()
        # The server may die before it responds.
        with suppress(aiohttp.ClientError):
            await server.decide(item)
    assert await server.exited() == -signal.SIGKILL
    del server.env["KILL_AT"]
    return server, turn


def test_every_named_point_has_a_case():
    assert {case.split()[0] for case in CASES} == set(get_args(CallPoint))


@pytest.mark.parametrize(
    ("either_database", "point"),
    [*(("sqlite", point) for point in CASES), *(("postgres", point) for point in CASES if point.endswith("1"))],
    indirect=["either_database"],
)
async def test_no_mail_is_sent_twice_and_the_turn_ends(spawn, mailbox, model, point):
    server, turn = await kill_at(point, spawn, mailbox, model)
    await server.start()
    if point.endswith("1"):
        await server.answer_next()
    events = await server.finish(turn)
    arrived = Counter(to for to, _ in mailbox)
    assert tuple(zip((arrived["first"], arrived["second"]), events.outcomes, strict=True)) == CASES[point]
    assert (events.answer, len(model.requests), len(events.of("input_requested"))) == ("done", 2, 1)


@pytest.mark.parametrize("either_database", [None])
async def test_an_idempotent_tool_reruns_with_the_same_key_even_if_the_policy_changed(spawn, mailbox, model):
    server, turn = await kill_at("handler_returned 1", spawn, mailbox, model, IDEMPOTENT="yes")
    server.configure("[[policy]]\ntool = 'mail'\naction = 'deny'", TOOLS)
    await server.start()
    assert (await server.finish(turn)).outcomes == ["sent", "denied"]
    assert (len(mailbox), len(set(mailbox))) == (2, 1)


@pytest.mark.parametrize("either_database", [None])
@pytest.mark.parametrize("was_idempotent", ["", "yes"])
async def test_an_open_claim_is_never_reported_as_refused(spawn, mailbox, model, was_idempotent):
    server, turn = await kill_at("handler_returned 1", spawn, mailbox, model, IDEMPOTENT=was_idempotent)
    server.configure()
    await server.start()
    assert (await server.finish(turn)).outcomes == ["outcome_unknown", "skipped"]
    assert server.command("verify").returncode == 0
