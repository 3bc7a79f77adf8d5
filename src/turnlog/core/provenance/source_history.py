"""The source history: the passages before a call, and the origins of values that follow from them. It does no I/O."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import Any

from turnlog.core.provenance.passages import Passage, untrusted_in
from turnlog.core.provenance.values import Text, Value
from turnlog.core.schemas.provenance import ContentSource, Origin, UntrustedValue
from turnlog.util.json_text import JsonObject, one_line

MOST_TRUSTED_FIRST: tuple[Origin, ...] = ("user", "tool", "model", "untrusted")
# These bound the size of an input's event.
MAX_REPORTED_VALUES = 10
MAX_REPORTED_CHARS = 200
MAX_REPORTED_ORIGINS = 100

_PLAIN_NAME = re.compile(r"[A-Za-z_]+")


@dataclass(frozen=True, slots=True)
class Provenance:
    """What rules and approvals know about the sources of one call."""

    #: The model had been shown untrusted content.
    untrusted: bool = False
    #: By the argument's name.
    origins: Mapping[str, Origin] = field(default_factory=dict)
    #: The first few.
    untrusted_values: tuple[UntrustedValue, ...] = ()

    @property
    def reported_origins(self) -> dict[str, Origin]:
        named = [(name, origin) for name, origin in self.origins.items() if len(name) <= MAX_REPORTED_CHARS]
        return dict(named[:MAX_REPORTED_ORIGINS])


class SourceHistory:
    """The passages that come before a call's reply, in which its values are looked up.

    - A value that a person typed, as an answer or as an edit of a call, is `user` unless it was in the default or in
      the call before. So is one in a schedule that a person made.
    - A trusted tool's result lends trust only if it came before any call on the branch took the value as an argument.
      It lends none to a value from untrusted content that a call took in pieces, such as a name and a domain.
    - No trust comes from the model's own words (replies, summaries, memories, follow-ups, a step's goal and answer, a
      question's choices), from error messages, from the arguments of a call from code, or from a message sent over
      `/mcp`. After a call's arguments are erased, none comes from a later result on its branch.
    - An argument that is missing, empty, null or a boolean is `model`. A list or an object takes its least trusted
      part, in the order `untrusted`, `model`, `tool`, `user`.
    - A step's values are also looked up in its ancestors' branches.
    - Of a file with over 1 MiB of text, only the start is searched, with the pages that the model has read.

    A memory with no record of what the model had read is untrusted. It stops being so when the model stores the same
    text in a thread that has no untrusted content. An edit or a regenerate keeps a message's `untrusted` and `quotes`,
    and does not make a follow-up or an imported message the user's own.
    """

    def __init__(self, passages: Sequence[Passage] = ()) -> None:
        """`passages` are in the order of the branch."""
        self._user = [one for one in passages if one.role == "user"]
        self._calls = [one for one in passages if one.role in ("tool", "argument", "written", "erased")]
        self._untrusted = untrusted_in(passages)

    @property
    def is_untrusted(self) -> bool:
        return bool(self._untrusted)

    def provenance_of(
        self, arguments: JsonObject, schema: JsonObject, *, shown: JsonObject, typed: Sequence[Passage] = ()
    ) -> Provenance:
        """`shown` are the arguments with secrets masked, and `typed` is what a person has edited into them."""
        has_keys = any(isinstance(argument, (dict, list)) for argument in arguments.values())
        declared, readable = set(_property_names(schema) if has_keys else ()), Text(shown)
        origins, reported = dict[str, Origin](), list[UntrustedValue]()
        for name, argument in arguments.items():
            found = set[Origin]()
            for origin, value, source in self._trace(argument, declared, typed):
                found.add(origin)
                if source and len(reported) < MAX_REPORTED_VALUES:
                    start = one_line(value.text, MAX_REPORTED_CHARS) if readable.resembles(value) else None
                    reported.append(UntrustedValue(argument=name[:MAX_REPORTED_CHARS], value=start, source=source))
                if "untrusted" in found and len(reported) == MAX_REPORTED_VALUES:
                    break
            origins[name] = max(found, key=MOST_TRUSTED_FIRST.index, default="model")
        return Provenance(self.is_untrusted, origins, tuple(reported))

    def origin_of(self, value: Value, typed: Sequence[Passage] = ()) -> tuple[Origin, ContentSource | None]:
        """The value's origin and, if that is `untrusted`, its first source."""
        if any(one.vouches_for(value) for one in (*self._user, *typed)):
            return "user", None
        source = next((one.source for one in self._untrusted if one.text.resembles(value)), None)
        if self._is_from_tool(value, is_also_untrusted=source is not None):
            return "tool", None
        return "untrusted" if source else "model", source

    def _trace(
        self, argument: Any, declared: set[str], typed: Sequence[Passage]
    ) -> Iterator[tuple[Origin, Value, ContentSource | None]]:
        """The origins that the argument's parts give it, each with the value to report and its source."""
        for scalar, is_field_name in dict.fromkeys(_parts_of(argument, declared)):
            origin, source = self.origin_of(value := Value(scalar), typed)
            # The model chooses the names of fields, so one that appears nowhere says nothing of their values.
            if source or not is_field_name:
                yield origin, value, source
            if self._untrusted and not source:
                # A text that holds an untrusted address is at best `model`, even if a trusted tool formatted it.
                suspects = (one for one in value.addresses() if one.loose in self._untrusted_addresses)
                traced = ((one, found) for one in suspects if (found := self.origin_of(one, typed)[1]))
                yield from (("model", *pair) for pair in islice(traced, MAX_REPORTED_VALUES))

    @cached_property
    def _untrusted_addresses(self) -> frozenset[str]:
        """An index, so that a text with thousands of addresses does not search the history for each."""
        return frozenset[str]().union(*(one.text.addresses for one in self._untrusted))

    def _is_from_tool(self, value: Value, *, is_also_untrusted: bool) -> bool:
        """Whether a trusted result held the value before any call took it. A later result may only repeat it."""
        first = next((n for n, one in enumerate(self._calls) if one.role == "tool" and one.text.has(value)), None)
        # A directory also returns an address for a name and a domain, so pieces count only with another sign.
        return first is not None and not any(
            one.role == "erased" or one.text.could_yield(value) or (is_also_untrusted and one.text.has_pieces_of(value))
            for one in self._calls[:first]
            if one.role != "tool"
        )


def _parts_of(argument: Any, declared: set[str]) -> Iterator[tuple[str | int | float, bool]]:
    """What could have been copied into an argument, each with whether it looks like the name of a field."""
    if isinstance(argument, dict):
        yield from ((key, bool(_PLAIN_NAME.fullmatch(key))) for key in argument if key not in declared)
        argument = list(argument.values())
    if isinstance(argument, list):
        for item in argument:
            yield from _parts_of(item, declared)
    elif argument is not None and not isinstance(argument, bool) and str(argument).strip():
        yield argument, False


def _property_names(schema: Any) -> Iterator[str]:
    if isinstance(schema, dict):
        yield from schema["properties"] if isinstance(schema.get("properties"), dict) else ()
        schema = list(schema.values())
    for inner in schema if isinstance(schema, list) else ():
        yield from _property_names(inner)
