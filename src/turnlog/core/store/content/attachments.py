"""Stores attachments: uploads, and files that tools return.

Each belongs to one user, and is kept while a thread uses it. So is the version of it that models get.
"""

from collections.abc import Collection, Sequence
from hashlib import sha256
from typing import NamedTuple

from sqlalchemy import bindparam, delete, exists, func, select, update

from turnlog.core.config.models import ModelChoice
from turnlog.core.errors import Problem
from turnlog.core.files.versions import TEXT, ModelVersion, PdfFile, PreparedFile
from turnlog.core.identity.caller import Caller
from turnlog.core.log.events import EventData, ToolCallCompleted, UserMessage
from turnlog.core.schemas.threads import Attachment
from turnlog.core.store import stored_events
from turnlog.core.store.row_types import EventPosition
from turnlog.core.store.sql import Tx, insert_or_update, matching, or_not_found, upsert
from turnlog.core.store.tables import attachment_uses as uses
from turnlog.core.store.tables import attachment_versions as versions
from turnlog.core.store.tables import attachments
from turnlog.core.store.tables import unsent_attachments as unsent
from turnlog.core.store.threads import owned_by
from turnlog.util.file_inspection import File, kind_of
from turnlog.util.json_text import digest
from turnlog.util.timestamps import now_ms
from turnlog.util.units import DAY_S

MAX_UNSENT = 100
FILES_PER_BATCH = 4

_THIS = matching(attachments, "attachment_id")
_OWN = matching(attachments, "org_id", "user_id")
_FIND = select(*attachments.c["name", "media_type", "size"]).where(_THIS, _OWN)
# These two locks keep a file from being deleted while a message that uses it is admitted.
_LOCK_SHARED = _FIND.with_for_update(read=True)
_LOCK = select(attachments.c.size).where(_THIS).with_for_update()
_CONTENT = select(*attachments.c["user_id", "org_id", "name", "media_type", "size", "content"]).where(_THIS)
_REPAIR = update(attachments).where(_THIS, attachments.c.content != bindparam("good")).values(content=bindparam("good"))
_INSERT = upsert(attachments).on_conflict_do_nothing()
_THIS_VERSION = matching(versions, "attachment_id")
_VERSION = select(*versions.c["hash", "content", "media_type", "encoding", "pages"]).where(_THIS_VERSION)
_VERSION_FACTS = select(*versions.c["hash", "encoding"], func.length(versions.c.content)).where(_THIS_VERSION)
_PUT_VERSION = insert_or_update(versions, "hash", "content", "media_type", "encoding", "pages")
_DELETE_VERSION = delete(versions).where(_THIS_VERSION, ~exists().where(matching(uses, "attachment_id")))
_MARK_UNSENT = insert_or_update(unsent, "uploaded_ms")
_UNMARK = delete(unsent).where(matching(unsent, "attachment_id"))
_IS_UNSENT = select(unsent.c.uploaded_ms).where(matching(unsent, "attachment_id"))
# As a join, SQLite would read every attachment that was ever sent.
_IS_OWN = select(_OWN).where(attachments.c.attachment_id == unsent.c.attachment_id).scalar_subquery()
_COUNT_UNSENT = select(func.count()).select_from(unsent).where(_IS_OWN)
_STALE = select(unsent.c.attachment_id).where(unsent.c.uploaded_ms < bindparam("before_ms")).limit(MAX_UNSENT)
_USE = upsert(uses).on_conflict_do_nothing()
_USED = (
    select(uses.c.attachment_id).where(matching(uses, "thread_key")).order_by("attachment_id").limit(FILES_PER_BATCH)
)
_STOP_USING_ONE = delete(uses).where(matching(uses, "thread_key", "attachment_id"))
_DELETE_UNUSED = delete(attachments).where(_THIS, ~exists().where(matching(uses, "attachment_id")))


class NewFile(NamedTuple):
    owner: Caller
    attachment: Attachment
    content: bytes
    version: ModelVersion | None
    version_hash: str | None

    @classmethod
    def of(cls, owner: Caller, file: File, version: ModelVersion | None = None) -> "NewFile":
        """The same owner, name, bytes and version give the same id, so an id always means the same to a model."""
        version_hash = _hash_of(version) if version else None
        described = Attachment(
            attachment_id=_id_of(owner, file.name, sha256(file.content).hexdigest(), version_hash),
            name=file.name,
            media_type=file.media_type,
            kind=kind_of(file.media_type),
            size=len(file.content),
            encoding=version.encoding if version else None,
        )
        return cls(owner, described, file.content, version, version_hash)


def _id_of(owner: Caller, name: str, content_hash: str, version_hash: str | None) -> str:
    return f"file_{digest([owner.org_id, owner.user_id, name, content_hash, *filter(None, [version_hash])])}"


def _hash_of(version: ModelVersion) -> str:
    return sha256(f"{version.media_type} {version.encoding} {version.pages} ".encode() + version.content).hexdigest()


def put(tx: Tx, new: NewFile) -> None:
    """Store a file that an event of this transaction uses. Repairs a damaged copy."""
    owner = owned_by(new.owner)
    # Lock an existing file, since its last thread may be deleting it concurrently.
    if tx.all(_LOCK_SHARED, **owner, attachment_id=new.attachment.attachment_id):
        tx.run(_REPAIR, attachment_id=new.attachment.attachment_id, good=new.content)
    else:
        tx.run(_INSERT, **owner, **new.attachment.model_dump(exclude={"kind", "encoding"}), content=new.content)
    if new.version:
        tx.run(_PUT_VERSION, attachment_id=new.attachment.attachment_id, hash=new.version_hash, **new.version._asdict())


def add_version(tx: Tx, attachment_id: str, version: ModelVersion) -> None:
    """Give a stored file its version, unless it was deleted or another turn was first."""
    if tx.all(_LOCK, attachment_id=attachment_id) and not has_version(tx, attachment_id):
        tx.run(_PUT_VERSION, attachment_id=attachment_id, hash=_hash_of(version), **version._asdict())


def has_version(tx: Tx, attachment_id: str) -> bool:
    return tx.one(_VERSION_FACTS, attachment_id=attachment_id) is not None


def upload(tx: Tx, new: NewFile) -> None:
    put(tx, new)
    tx.run(_MARK_UNSENT, attachment_id=new.attachment.attachment_id, uploaded_ms=now_ms())
    if tx.value(_COUNT_UNSENT, **owned_by(new.owner)) > MAX_UNSENT:
        raise Problem(
            429,
            "too_many_uploads",
            f"{MAX_UNSENT} of your uploads are in no message. Unused uploads are deleted after a day.",
        )


def find(tx: Tx, caller: Caller, attachment_id: str, *, hold: bool = False) -> Attachment:
    row = tx.one(_LOCK_SHARED if hold else _FIND, attachment_id=attachment_id, **owned_by(caller))
    name, media_type, size = or_not_found(row, "attachment", attachment_id)
    _, encoding, _ = tx.one(_VERSION_FACTS, attachment_id=attachment_id) or (None, None, 0)
    kind = kind_of(media_type)
    return Attachment(
        attachment_id=attachment_id, name=name, media_type=media_type, kind=kind, size=size, encoding=encoding
    )


def for_message(tx: Tx, caller: Caller, attachment_ids: tuple[str, ...], model: ModelChoice) -> tuple[Attachment, ...]:
    found = tuple(find(tx, caller, attachment_id, hold=True) for attachment_id in dict.fromkeys(attachment_ids))
    for attachment in found:
        _, _, version_bytes = tx.one(_VERSION_FACTS, attachment_id=attachment.attachment_id) or (None, None, None)
        require_supported(attachment, version_bytes, [model])
    return found


def require_supported(attachment: Attachment, version_bytes: int | None, models: Sequence[ModelChoice]) -> None:
    """Raise a 422 unless one of the models can read the file. `version_bytes` is the size of its version, if any."""
    kind = attachment.kind
    if not models or kind not in ("image", "pdf") or any(kind in model.attachments for model in models):
        return
    if kind == "pdf" and version_bytes:
        return
    name, section = models[0].name, models[0].settings_path
    cause = f"{attachment.name} has no text to extract: it may be scanned. " if version_bytes == 0 else ""
    detail = (
        f"{cause}This model ({name}) takes no {'PDFs' if kind == 'pdf' else 'images'}. "
        f"If it can, the setting {section}.attachments must say so."
    )
    raise Problem(422, "attachment_unsupported", detail)


def file_of(tx: Tx, attachment: Attachment) -> File:
    """The original."""
    return File(attachment.name, content_of(tx, attachment.attachment_id), attachment.media_type)


def for_model(tx: Tx, attachment: Attachment, kinds: Collection[str]) -> File:
    """What a model that takes these kinds of file gets. Text is in UTF-8. A PDF with no text stays a PDF."""
    version = version_of(tx, attachment.attachment_id)
    if attachment.kind == "pdf" and ("pdf" in kinds or not (version and version.content)):
        # An unreadable one from the last release has no page count. The provider's token count corrects the estimate.
        return PdfFile(attachment.name, content_of(tx, attachment.attachment_id), (version and version.pages) or 1)
    if version:
        return File(attachment.name, version.content, version.media_type)
    original = file_of(tx, attachment)
    text = PreparedFile(original).text
    return original if text is None else File(attachment.name, text, TEXT)


def text_of(tx: Tx, attachment: Attachment) -> str | None:
    """The text of a text file, a document or a PDF. None for a file that has none."""
    if attachment.kind not in ("text", "pdf"):
        return None
    # It is decoded only once, since each pass over a large text holds the GIL.
    version = version_of(tx, attachment.attachment_id)
    return version.text if version else PreparedFile(file_of(tx, attachment)).text


def version_of(tx: Tx, attachment_id: str) -> ModelVersion | None:
    """Raises StoreDamaged unless it matches its hash."""
    if not (row := tx.one(_VERSION, attachment_id=attachment_id)):
        return None
    version = ModelVersion(*row[1:])
    if isinstance(version.content, bytes) and _hash_of(version) == row[0]:
        return version
    raise stored_events.damaged(f"the model's version of the attachment {attachment_id} does not match its hash")


def content_of(tx: Tx, attachment_id: str) -> bytes:
    """Raises StoreDamaged unless it matches the hash in its id, which also shows that its version is not missing."""
    row = or_not_found(tx.one(_CONTENT, attachment_id=attachment_id), "attachment", attachment_id)
    user_id, org_id, name, _, size, content = row
    version_hash, _, _ = tx.one(_VERSION_FACTS, attachment_id=attachment_id) or (None, None, 0)
    if isinstance(content, bytes) and len(content) == size:
        owner, content_hash = Caller(user_id, org_id), sha256(content).hexdigest()
        # A version that was added later is not part of the id.
        if any(attachment_id == _id_of(owner, name, content_hash, each) for each in (version_hash, None)):
            return content
    raise stored_events.damaged(f"the attachment {attachment_id} of {user_id} does not match its hash")


def used_by(event: EventData) -> list[str]:
    files = event.attachments if isinstance(event, (UserMessage, ToolCallCompleted)) else ()
    return [attachment.attachment_id for attachment in files] if files else []


def index_event(tx: Tx, at: EventPosition, event: EventData) -> None:
    for attachment_id in used_by(event):
        use(tx, at.thread.thread_key, attachment_id)
        # A copy that fails is deleted, and must not take an upload with it.
        if not at.is_copy:
            tx.run(_UNMARK, attachment_id=attachment_id)


def use(tx: Tx, thread_key: int, attachment_id: str) -> None:
    tx.run(_USE, thread_key=thread_key, attachment_id=attachment_id)


def release(tx: Tx, thread_key: int, attachment_ids: list[str]) -> None:
    """Record that the thread no longer uses these files. Those that no other thread uses are deleted."""
    for attachment_id in attachment_ids:
        tx.run(_STOP_USING_ONE, thread_key=thread_key, attachment_id=attachment_id)
    drop_unused(tx, attachment_ids)


def release_batch(tx: Tx, thread_key: int) -> bool:
    """Release a few of a thread's files, and return whether there may be more.

    Those that no other thread uses are deleted, except any that was uploaded again for a future message.
    """
    used = tx.column(_USED, thread_key=thread_key)
    for attachment_id in used:
        tx.run(_STOP_USING_ONE, thread_key=thread_key, attachment_id=attachment_id)
        tx.all(_LOCK, attachment_id=attachment_id)
    drop_unused(tx, [attachment_id for attachment_id in used if not tx.one(_IS_UNSENT, attachment_id=attachment_id)])
    return len(used) == FILES_PER_BATCH


def stale(tx: Tx) -> list[str]:
    return tx.column(_STALE, before_ms=now_ms() - DAY_S * 1000)


def drop_unused(tx: Tx, attachment_ids: list[str]) -> None:
    for attachment_id in sorted(attachment_ids):
        tx.all(_LOCK, attachment_id=attachment_id)
        tx.run(_UNMARK, attachment_id=attachment_id)
        tx.run(_DELETE_VERSION, attachment_id=attachment_id)
        tx.run(_DELETE_UNUSED, attachment_id=attachment_id)
