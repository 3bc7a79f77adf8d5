import json
import logging

import pytest

from turnlog.core.log_context import activity_scope
from turnlog.telemetry.logs import JsonFormatter, TextFormatter, add_turn_ids
from turnlog.testing import call, script

TOOLS = """
    import logging, sys
    from turnlog import tool

    @tool(effect="read")
    def parse(text: str) -> int:
        logging.getLogger("shop").warning("the SDK is loaded: %s", "opentelemetry.sdk" in sys.modules)
        raise RuntimeError(text)
"""


async def test_a_servers_json_log_has_ids_and_no_content(spawn):
    server = await spawn('[telemetry]\nlog_format = "json"\nlog_level = "debug"', TOOLS).start()
    events = await server.run(script(call("parse", text="CANARY")))
    await server.get("/v1/threads?q=CANARY")
    await server.terminate()
    log = (server.folder / "server.log").read_text()
    lines = [json.loads(line) for line in log.splitlines() if line.startswith("{")]
    own, fault, *_, end = [line for line in lines if line.get("turn_id") == events[0]["turn_id"]]
    assert (own["message"], own["thread_id"]) == ("the SDK is loaded: False", "t")
    assert fault["exceptions"][0]["type"] == "RuntimeError"
    assert fault["exceptions"][0]["frames"][-1].endswith("in parse")
    assert (end["level"], end["outcome"], end["reason"]) == ("info", "failed", "tool_failed")
    assert "CANARY" not in log


def record_of_a_failure(name="turnlog.chores"):
    cause, error = KeyError("CANARY"), ExceptionGroup("CANARY", [OSError("CANARY s3cret")])
    error.__cause__ = cause
    return logging.LogRecord(name, logging.ERROR, "", 1, "failed: %s", error.exceptions, (type(error), error, None))


@pytest.mark.parametrize("with_content", [False, True])
def test_exceptions_are_logged_by_type_unless_content_is_opted_in(with_content):
    line = JsonFormatter(lambda: ["s3cret"], with_content=with_content).format(record_of_a_failure())
    assert [one["type"] for one in json.loads(line)["exceptions"]] == ["ExceptionGroup", "OSError", "KeyError"]
    assert ("CANARY" in line, "s3cret" in line) == (with_content, False)


def test_a_library_that_quotes_its_traffic_is_withheld():
    record = logging.makeLogRecord({"name": "mcp.shared.session", "msg": "cannot read CANARY"})
    assert "CANARY" not in JsonFormatter().format(record)


def test_text_lines_and_a_hosts_records_get_the_ids():
    record = record_of_a_failure()
    with activity_scope("t", "turn_1"):
        first_line = TextFormatter(lambda: ["s3cret"]).format(record).splitlines()[0]
        assert add_turn_ids(record)
    assert "[redacted] thread_id=t turn_id=turn_1 trace_id=" in first_line
    assert (record.thread_id, record.turn_id) == ("t", "turn_1")
    assert add_turn_ids(record)
    assert record.turn_id is None
