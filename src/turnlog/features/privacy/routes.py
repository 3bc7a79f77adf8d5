"""HTTP routes that export and erase users' data."""

from typing import Annotated

from fastapi import Path, Query, Response
from fastapi.responses import StreamingResponse

from turnlog.features.privacy.schemas import EventErasure
from turnlog.features.privacy.service import PrivacyService
from turnlog.server.auth.authenticator import AuthenticatedRequest
from turnlog.server.routing import Org, authenticated_router, download_headers

router = authenticated_router("privacy")

ZIP = "application/zip"

Owner = Annotated[str | None, Query(description="For an admin: the user whose thread it is.")]


@router.get("/users/{user_id:path}/export", response_class=Response, responses={200: {"content": {ZIP: {}}}})
async def export_user(request: AuthenticatedRequest, user_id: str, org_id: Org = None) -> Response:
    """Download all of a user's data as a ZIP archive. Allowed for that user, also as `me`, and for their admins.

    - `manifest.json`: `format` (1), `exported_at`, `user` and `withheld`.
    - `threads/N-ID/`: `thread.json`, `events.jsonl` (untruncated) and `artifacts/ID.json`. A share with an empty
      `reader_id` is for the whole organisation.
    - `attachments/ID/NAME` and `attachments/ID.json`: a file, and its exact name, type and size.
    - A `.jsonl` file of the user's rows, without secrets, for each of `memories`, `connections`, `tokens`, `charges`,
      `counts`, `amounts`, `deleted_calls`, `schedules`, `firings`, `deliveries`, `pending_messages`, `jobs`,
      `audit` and `skill_revisions`. Times are RFC 3339, and charges are in `cost_nano_usd`.
    - `damaged.jsonl`: the `path` of any damaged content that was `left_out`.
    """
    parts = await PrivacyService(request.services.store).export(request.caller, user_id, org_id)
    return StreamingResponse(parts, headers=download_headers("turnlog-export.zip"), media_type=ZIP)


@router.delete("/users/{user_id:path}", status_code=204)
async def erase_user(request: AuthenticatedRequest, user_id: str, org_id: Org = None) -> None:
    """Offboard a user and delete all their data. Ledger rows are kept under a pseudonym."""
    await PrivacyService(request.services.store).erase_user(request.services.users, request.caller, user_id, org_id)


@router.post("/threads/{thread_id}/events/{seq}/erase")
async def erase_event(
    request: AuthenticatedRequest,
    thread_id: str,
    seq: Annotated[int, Path(ge=1, le=2**62)],
    owner: Owner = None,
    org: Org = None,
) -> EventErasure:
    """Replace an event's content, and the server's copies of it, with a tombstone. A running turn is cancelled.

    Its texts and result become `[erased]` and its arguments `{}`. Its reasoning and unmasked copies are deleted. These
    are erased with it:

    - For any event: its words in the search index, its artifact, its files and its copy in the sandbox's `/inputs`. Its
      copies in the user's related threads: forks in both directions, steps and imports, even if the threads between
      were deleted. Later summaries in all of them.
    - For a message: its `context`, attachments that no other event uses, their `read_result` pages, a title made from
      it, and steps' messages that quote it.
    - For a message with other versions: its regenerates, edits that contain its whole text, and versions that it
      contains as whole paragraphs. Other versions lose only shared attachments and `context`.
    - For a call's arguments: its facts, and their copies in inputs, edits, errors and deferred runs. A deferred input
      is cancelled, and the call can no longer run.
    - For a result: its replays, its `read_result` pages, and answers that the server wrote from it.
    - For a map's items: its steps' messages, and the items in their ids. `STEP/ITEM` becomes `STEP/erased-1`.
    - For a decision or an outcome: the results and notes that carried its words.

    The turns queued behind a running turn are cancelled too. If it has not stopped in five seconds, the answer is 503
    `still_stopping`: repeat the request. A plan is running while any step is. A waiting turn is cancelled only if its
    own event, attachment or `context` is erased.
    """
    return await PrivacyService(request.services.store).erase_event(request.caller, thread_id, seq, owner, org)
