"""Builds the `tools/call` result for a turn. A call that did not run, or may not have run, is always an error.

A result is masked and truncated text. A whole JSON object that is not `untrusted` is also structured content, and other
such JSON is there as `{"result": …}`. Each file of a call, or of an agent's calls, is linked in the text, and up to 8
MiB of them follow as image, audio or resource blocks. A failure has `isError`, and its code in `_meta["turnlog/code"]`.
An agent's answer is also an error if it is partial, a step did not complete (as in `step_failed`), or a call was
refused, deferred or unknown.

A result that is passed through has its text, structured content and files, with secrets masked and hidden characters
removed. Its text blocks are joined. Above 8 MiB it is cut, and says so with a link to the whole. Output schemas,
prompts and resources are not passed on. Such a tool is marked with `_meta["turnlog/passed_through"]`, and is never
passed on again, so servers form no loop.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial

from mcp import types

from turnlog.core.log.events import (
    CallResult,
    InputRequested,
    InputResolved,
    ToolCallCompleted,
    ToolCallFailed,
    TurnCompleted,
    TurnFailed,
)
from turnlog.core.log.plan_state import PlanState
from turnlog.core.log.state import TurnState
from turnlog.core.schemas.tools import STATUS_AFTER
from turnlog.core.store.row_types import TurnRow
from turnlog.core.threads.visibility import VisibilityFilter
from turnlog.core.tools.results import text_for_model
from turnlog.features.mcp_server import files
from turnlog.features.mcp_server.request import McpRequestContext
from turnlog.util.json_text import decode

CODE_KEY = "turnlog/code"

# These are reported separately, because an agent's answer may not mention them.
NOT_RUN_CODES = frozenset({"denied", "rejected", "expired", "deferred", "skipped", "outcome_unknown"})

# It does not quote the value, which the client's model would read.
UNTRUSTED_NOTE = " A value in the call came from untrusted content. The page shows its source."


def failure(code: str, message: str) -> types.CallToolResult:
    return _result([f"Error {code}: {message}"], code)


def describe_call(event: InputRequested | InputResolved) -> str:
    return event.tool if event.step_id is None else f"{event.tool} in the step {event.step_id!r}"


def input_links(context: McpRequestContext, pending: Sequence[InputRequested]) -> types.CallToolResult:
    lines = [f"{describe_call(one)} needs {_describe_need(one)}: {context.input_url(one.input_id)}" for one in pending]
    lines += [UNTRUSTED_NOTE.strip()] * any(one.untrusted_values for one in pending)
    advice = "Give your user the link. Once they have decided, make this same call again: it joins this one."
    code = "deferred" if any(request.deferred for request in pending) else "input_required"
    return failure(code, "\n".join(["This call waits for a person, and is not done.", *lines, advice]))


async def result_of(context: McpRequestContext, turn: TurnState) -> types.CallToolResult:
    """The result of an agent's turn that has ended."""
    turn = _visibility(context).state(turn)
    calls = [call.result for call in turn.calls.values() if isinstance(call.result, ToolCallCompleted)]
    return await _with_files(context, calls, partial(_texts_of, context, turn))


async def result_of_call(context: McpRequestContext, result: CallResult, turn: TurnRow) -> types.CallToolResult:
    result = _visibility(context).event(result)
    if isinstance(result, ToolCallFailed):
        return _result([text_for_model(result)], result.error.code)
    assert isinstance(result, ToolCallCompleted)
    artifacts_url = f"{context.base_url}/v1/threads/{turn.thread_id}/artifacts"
    return await _with_files(context, [result], partial(_completed, result, artifacts_url))


async def result_passed_through(context: McpRequestContext, result: CallResult, turn: TurnRow) -> types.CallToolResult:
    """Another MCP server's result as the client would have got it from there: whole, and with no envelope."""
    result = result.model_copy(update={"untrusted": False})
    visibility = _visibility(context)
    completed = visibility.event(result)
    if not isinstance(completed, ToolCallCompleted):
        return await result_of_call(context, result, turn)
    value = completed.result
    if completed.truncated and completed.artifact_id:
        store = context.services.store
        whole = await store.read_in_thread(visibility.artifact, turn.thread_key, completed.artifact_id)
        if len(whole) > files.MAX_EMBEDDED_BYTES:
            return await result_of_call(context, result, turn)
        value = decode(whole)["result"]
    # A result with both text and structured content is stored under these two keys.
    has_both = isinstance(value, dict) and value.keys() == {"text", "data"}
    text, structured = (value["text"], value["data"]) if has_both else (value, _object_in(value))
    response = await result_of_call(context, completed.model_copy(update={"result": text, "truncated": False}), turn)
    if isinstance(structured, dict):
        response.structured_content = structured
    return response


def _object_in(value: object) -> object:
    """Structured content that only repeats the text is not stored."""
    with suppress(ValueError):
        return decode(value) if isinstance(value, str) else value
    return None


def _visibility(context: McpRequestContext) -> VisibilityFilter:
    # A turn token's holder is the turn's own program, whose output goes to the model and not to a user.
    return VisibilityFilter() if context.grant else VisibilityFilter.of(context.caller)


async def _with_files(
    context: McpRequestContext, calls: list[ToolCallCompleted], build: Callable[[list[str]], types.CallToolResult]
) -> types.CallToolResult:
    """Build a result from the links to the calls' files, and add the files themselves."""
    urls = {files.url_of(file, context.base_url): file.name for call in calls for file in call.attachments}
    result = build([f"The file {name} is at {url}" for url, name in urls.items()])
    if urls:
        store = context.services.store
        result.content += await store.read_in_thread(files.blocks_of, calls, context.base_url, store.limits)
    return result


def _texts_of(context: McpRequestContext, turn: TurnState, links: list[str]) -> types.CallToolResult:
    texts = [turn.answer.text] if turn.answer else []
    texts += [f"Handed from {handoff.from_agent} to {handoff.agent}." for _, handoff in turn.handoffs]
    texts += [note for plan in _plans_in(turn) for note in _notes_on(plan)]
    texts += links
    errors = list(_errors_of(context, turn))
    texts += [f"Error {code}: {message}" for code, message in errors]
    return _result(texts, errors[0][0] if errors else None)


def _describe_need(request: InputRequested) -> str:
    if request.terms.approver:
        return f"an approval by the role {request.terms.approver!r}"
    return "an approval" if request.kind == "approval" else "an answer"


def _completed(call: ToolCallCompleted, artifacts_url: str, links: list[str]) -> types.CallToolResult:
    # turnlog's own model is told to read the rest with a tool, which an MCP client does not have.
    texts = [text_for_model(call.model_copy(update={"truncated": False}))]
    if call.truncated:
        texts.append(f"This result was cut to fit. The whole is at {artifacts_url}/{call.artifact_id}")
    result = _result(texts + links, None)
    if isinstance(call.result, dict) and not (call.truncated or call.untrusted or call.file_note):
        result.structured_content = call.result
    elif result.structured_content:
        result.structured_content = {"result": call.result}
    return result


def _errors_of(context: McpRequestContext, turn: TurnState) -> Iterator[tuple[str, str]]:
    if isinstance(turn.end, TurnFailed):
        yield turn.end.error.code, turn.end.error.message
    elif not isinstance(turn.end, TurnCompleted):
        yield "cancelled", "The turn was stopped."
    elif turn.end.partial_reason:
        yield turn.end.partial_reason, f"The answer is not complete. {turn.end.partial_detail or ''}".rstrip()
    for call in turn.calls.values():
        if isinstance(call.result, ToolCallFailed) and (code := call.result.error.code) in NOT_RUN_CODES:
            outcome = "may or may not have taken effect" if code == "outcome_unknown" else "was not carried out"
            link = f" Decide: {context.input_url(call.request.input_id)}" if call.request and code == "deferred" else ""
            yield code, f"The agent's call to {call.tool} {outcome}.{link}"
    if any(step.end and step.end.unknown_outcomes for plan in _plans_in(turn) for step in plan.steps.values()):
        yield "outcome_unknown", "A call of one of the agent's steps may or may not have taken effect."
    for decided in turn.echoed_decisions.values():
        if (code := STATUS_AFTER[decided.decision]) in NOT_RUN_CODES:
            yield code, f"The agent's call to {describe_call(decided)} was not carried out."
    for end in (step.end for plan in _plans_in(turn) for step in plan.steps.values()):
        if end and end.status != "completed":
            yield f"step_{end.status}", f"The step {end.step_id!r} ended {end.status}. {end.reason or ''}".rstrip()


def _plans_in(turn: TurnState) -> list[PlanState]:
    return [call.plan for call in turn.calls.values() if call.plan]


def _notes_on(plan: PlanState) -> Iterator[str]:
    yield from (f"The plan was changed. {note}" for note in plan.made.notes)
    for step in plan.steps.values():
        if step.expansion and (count := step.expansion.dropped_count):
            yield f"The step {step.step_id!r} left out {count} of its items: {', '.join(step.expansion.dropped)}"


def _is_json_but_no_object(text: str) -> bool:
    try:
        return not isinstance(decode(text), dict)
    except ValueError:
        return False


def _result(texts: list[str], code: str | None) -> types.CallToolResult:
    structured = None
    # Without structured content, Gemini CLI parses the first text as that, and fails the call unless it is an object.
    if texts and _is_json_but_no_object(texts[0]):
        # Other clients show only the structured content, which must then hide no later text.
        structured = {"result": texts[0]} if len(texts) == 1 else None
        texts = ["\n".join(texts)]
    return types.CallToolResult(
        content=[types.TextContent(text=text) for text in texts],
        structured_content=structured,
        is_error=code is not None,
        _meta={CODE_KEY: code} if code else None,
    )
