"""Routes for threads and their logs."""

from typing import Annotated

from fastapi import Query, Response

from turnlog.core.errors import Problem
from turnlog.core.schemas.sharing import OWN, OwnedThreadPage, OwnerFilter
from turnlog.core.schemas.threads import EventPage, Thread, ThreadPage
from turnlog.server.auth.authenticator import AuthenticatedRequest
from turnlog.server.routing import Address, Body, Limit, Org, Owner, authenticated_router
from turnlog.server.streams import STREAM_RESPONSES, Cursor, EventStream, LastEventId
from turnlog.util.json_text import JsonObject, encode

router = authenticated_router("threads")


class ThreadChange(Body):
    title: str | None = None
    metadata: JsonObject | None = None


@router.get("/threads")
async def list_threads(
    request: AuthenticatedRequest,
    cursor: str | None = None,
    limit: Limit = 50,
    q: Annotated[str, Query(max_length=200)] = "",
    owner: Owner = None,
    org: Org = None,
) -> ThreadPage | OwnedThreadPage:
    """List the caller's threads, most recently active first.

    `q` finds threads that have each of its words in the title, a message or an attachment's name. A page of a search
    may be empty and still have `has_more`. With `org` or `owner`, the operator lists an organisation's or a user's
    threads.

    A search covers every branch, and is always current. Case and accents do not count. Latin, Greek and Cyrillic words
    and numbers match from their start, and other scripts anywhere: `4711` finds "INV4711", but `cat` does not find
    "education". Double quotes match a phrase. One request reads at most 2,000 chats or about 16 MiB.
    """
    owner_filter = OwnerFilter(org, owner)
    if owner_filter == OWN:
        return await request.services.threads.list(request.caller, cursor, limit, q)
    if q:
        raise Problem(422, "invalid_request", "`q` searches your own threads, so it takes no `org` or `owner`.")
    return await request.services.threads.list_across(request.caller, owner_filter, cursor, limit)


@router.get("/outside/threads")
async def list_outside_threads(
    request: AuthenticatedRequest, address: Address = "", cursor: str | None = None, limit: Limit = 50
) -> OwnedThreadPage:
    """List the threads of the outside users whom the caller's role looks after. Read one with its `owner`.

    The listing and each read are audited.

    A server records the same read once in five minutes.
    """
    return await request.services.threads.list_outside(request.caller, address, cursor, limit)


@router.get("/threads/{thread_id}")
async def get_thread(request: AuthenticatedRequest, thread_id: str, owner: Owner = None, org: Org = None) -> Thread:
    """Get a thread."""
    return await request.services.threads.get(request.caller, thread_id, OwnerFilter(org, owner))


@router.patch("/threads/{thread_id}")
async def change_thread(request: AuthenticatedRequest, thread_id: str, body: ThreadChange) -> Thread:
    """Replace a thread's title, its metadata, or both."""
    return await request.services.threads.change(request.caller, thread_id, body.title, body.metadata)


@router.delete("/threads/{thread_id}", status_code=204)
async def delete_thread(request: AuthenticatedRequest, thread_id: str) -> None:
    """Stop a thread's turns, and delete it with all its content. After a 503, repeat the request."""
    await request.services.deletion.delete(request.caller, thread_id)


@router.get("/threads/{thread_id}/events", response_model=EventPage)
async def list_events(
    request: AuthenticatedRequest,
    thread_id: str,
    after: Cursor = None,
    before: Cursor = None,
    limit: Limit = 200,
    owner: Owner = None,
    org: Org = None,
) -> Response:
    """List a page of a thread's events, in ascending order.

    With `after`, the page starts after that `seq`. Without it, the page is the newest, or the last before `before`.

    A page has up to 1,000 events or 8 MiB.
    """
    page = await request.services.threads.events(
        request.caller, thread_id, after, before, limit, OwnerFilter(org, owner)
    )
    events = b",".join(event.body for event in page.events)
    body = b'{"events":[%b],"has_more":%b,"tip":%d}' % (events, encode(page.has_more), page.tip)
    return Response(body, media_type="application/json")


@router.get("/threads/{thread_id}/stream", response_class=Response, responses=STREAM_RESPONSES)
async def stream_thread(
    request: AuthenticatedRequest,
    thread_id: str,
    after: Cursor = None,
    last_event_id: LastEventId = None,
    owner: Owner = None,
    org: Org = None,
) -> Response:
    """Stream a thread's stored and then live events, as server-sent events.

    The stream does not end. Resume it with `after` or `Last-Event-ID`. Each frame's data is a `StreamFrame`.

    If both are given, the greater one counts. An idle stream gets a comment every 10 seconds. A coding CLI's
    `cli_update` frames have the shape of a `Delta`, with lines of JSON as `text`. Each connection starts with the
    current `tool_progress` texts, and the turn's end clears them.

    A steer is stored when it arrives, so it can precede a reply that was written without it. To show the order that the
    model saw, put a reply above the latest `unseen_steers` steers, and a draft above those with a `seq` over
    `after_seq`.

    The stream closes within about a second when the token or a share ends, or rights change. The turn continues.
    """
    cursor = max(after or 0, last_event_id or 0)
    batches = await request.services.threads.follow(request.caller, thread_id, cursor, OwnerFilter(org, owner))
    return EventStream(batches, request.limits.stalled_reader_s)


@router.get("/threads/{thread_id}/artifacts/{artifact_id}", response_model=JsonObject)
async def get_artifact(
    request: AuthenticatedRequest, thread_id: str, artifact_id: str, owner: Owner = None, org: Org = None
) -> Response:
    """Get the full fields of a truncated event, by its `artifact_id`."""
    content = await request.services.threads.artifact(request.caller, thread_id, artifact_id, OwnerFilter(org, owner))
    return Response(content, media_type="application/json")
