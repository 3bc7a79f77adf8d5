"""Converts an event to and from its stored form: the served bytes, the private part, and any overflow artifact."""

from typing import NamedTuple

from turnlog.core.log.events import EVENT_TYPES, EventData
from turnlog.util.ids import new_id
from turnlog.util.json_text import JsonObject, decode, encode
from turnlog.util.timestamps import rfc3339
from turnlog.util.truncation import cut, fair_shares, size_of

VERSION = 1


class NewerDataError(Exception):
    """The log holds something that only a later release can read. This release must not change the thread."""


class ServedEvent(NamedTuple):
    """An event in the form that is sent to readers."""

    seq: int
    turn_id: str | None
    type: str
    body: bytes


class Artifact(NamedTuple):
    """The complete `data` of a truncated event, as JSON."""

    artifact_id: str
    content: bytes


class PackedEvent(NamedTuple):
    served: ServedEvent
    private: bytes | None
    overflow: Artifact | None


def pack(
    data: EventData, *, thread_id: str, turn_id: str | None, seq: int, time_ms: int, max_bytes: int
) -> PackedEvent:
    envelope = {
        "v": VERSION,
        "id": new_id("evt"),
        "thread_id": thread_id,
        "turn_id": turn_id,
        "seq": seq,
        "type": data.type,
        "time": rfc3339(time_ms),
    }
    return _pack_into(envelope, data, max_bytes)


def repack(body: bytes, data: EventData, max_bytes: int) -> PackedEvent:
    """Pack new data with a stored event's id, position and time."""
    envelope = decode(body)
    del envelope["data"]
    return _pack_into(envelope, data, max_bytes)


def private_part(data: EventData) -> bytes | None:
    if not data.private:
        return None
    private = data.__pydantic_serializer__.to_json(data, include=data.private, exclude_defaults=True)
    return None if private == b"{}" else private


def unpack(body: bytes, private: bytes | None, overflow: bytes | None) -> EventData | None:
    """The event as it was before `pack`; None for a type that a later release added."""
    return unpack_envelope(decode(body), private, overflow)


def unpack_envelope(envelope: JsonObject, private: bytes | None, overflow: bytes | None) -> EventData | None:
    if envelope["v"] > VERSION:
        raise NewerDataError(f"event {envelope['seq']} of thread {envelope['thread_id']!r} has version {envelope['v']}")
    kind = EVENT_TYPES.get(envelope["type"])
    if kind is None:
        return None
    fields = decode(overflow) if overflow else envelope["data"]
    return kind.model_validate(fields | decode(private) if private else fields)


def _pack_into(envelope: JsonObject, data: EventData, max_bytes: int) -> PackedEvent:
    whole = data.__pydantic_serializer__.to_json(data, exclude=data.private, exclude_defaults=True)
    body, overflow = b'%b,"data":%b}' % (encode(envelope)[:-1], whole), None
    if len(body) > max_bytes:
        overflow, public = Artifact(new_id("art"), whole), decode(whole)
        envelope["data"] = public
        # A result that was already truncated for the model points to a more complete artifact than this one.
        public.setdefault("artifact_id", overflow.artifact_id)
        public["truncated"] = True
        _truncate_content(public, data.content, excess=size_of(envelope) - max_bytes)
        body = encode(envelope)
    return PackedEvent(ServedEvent(envelope["seq"], envelope["turn_id"], data.type, body), private_part(data), overflow)


def _truncate_content(public: JsonObject, names: tuple[str, ...], excess: int) -> None:
    slots = [(public, name) for name in names if name in public]
    slots += [(call, "arguments") for call in public.get("calls", ())]
    sizes = [size_of(holder[name]) for holder, name in slots]
    # No value shrinks below four bytes, so each gets those in addition to its share.
    shares = fair_shares(sizes, sum(sizes) - excess - 4 * len(slots))
    for (holder, name), share, size in zip(slots, shares, sizes, strict=True):
        holder[name] = cut(holder[name], share + 4, size)
