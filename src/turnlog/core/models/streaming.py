"""Passes streamed text on to a draft. What the draft hears joins into the final text, with no half of a character.

MERGED: Lets a replay point into its reply's reasoning, so that signed text is stored once and goes back exactly."""

from collections.abc import Callable

from turnlog.core.models.messages import ModelSaid
from turnlog.util.json_text import DEFAULT_MAX_DEPTH, JsonObject, clean_json, clean_text, digest, is_deeper_than


class StreamedText:
    def __init__(self, tell: Callable[[str], None]) -> None:
        self._tell = tell
        self._told: list[str] = []
        self._untold: list[str] = []
        self.add = self._untold.append

    def flush(self) -> None:
        """Tell all that was added, as one piece. The first half of a surrogate pair waits for its second."""
        if not self._untold:
            return
        text = "".join(self._untold)
        self._untold.clear()
        if "\ud800" <= text[-1:] <= "\udbff":
            self._untold.append(text[-1])
            text = text[:-1]
        self._pass_on(text)

    def finish(self) -> str:
        """Tell the rest, and return the whole."""
        self._pass_on("".join(self._untold))
        self._untold.clear()
        return "".join(self._told)

    def _pass_on(self, text: str) -> None:
        if text:
            text = clean_text(text)
            self._told.append(text)
            self._tell(text)


class Unheard:
    """A draft that nobody reads."""

    def add_text(self, text: str) -> None:
        pass

    def add_reasoning(self, text: str) -> None:
        pass


Excerpt = list[int] | str


def excerpt(piece: str, reasoning: str) -> Excerpt:
    """Where the piece starts and ends in the reasoning, or the piece itself if it is not there."""
    piece = clean_text(piece)
    start = reasoning.find(piece)
    return [start, start + len(piece)] if piece and start >= 0 else piece


def quote(found: Excerpt, reasoning: str) -> str:
    return found if isinstance(found, str) else reasoning[found[0] : found[1]]


def seal(replay: JsonObject, reasoning: str) -> JsonObject | None:
    """The replay, fit to store, and tied to the reasoning that it points into. None if it could not be read back."""
    if is_deeper_than(replay, DEFAULT_MAX_DEPTH):
        return None
    return {**clean_json(replay), "reasoning_digest": digest(reasoning)}


def unseal(message: ModelSaid) -> JsonObject:
    """The message's replay. It is empty if the reasoning has changed, because a provider would refuse its signature."""
    if message.replay and message.replay.get("reasoning_digest") == digest(message.reasoning):
        return message.replay
    return {}
