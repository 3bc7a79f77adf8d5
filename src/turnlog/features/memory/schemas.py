"""The API's resources for memories."""

from turnlog.core.schemas.threads import Resource


class Memory(Resource, frozen=True):
    """A short note about a user, which the model can find in later threads."""
    memory_id: str
    kind: str
    text: str
    created_at: str


class MemoryList(Resource, frozen=True):
    memories: list[Memory]
