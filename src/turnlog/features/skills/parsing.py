"""Parses SKILL.md. It accepts whatever it can understand, and refuses the rest with a cause.

Real front matter is often invalid YAML, so each key is parsed separately and an error under an unused key is harmless.
The YAML parser sees only single quoted or block scalars and constructs nothing: it expands no alias and follows no tag.
"""

import re
import textwrap
from itertools import islice

from turnlog.features.skills.schemas import MAX_TEXT_BYTES, SKILL_NAME, InvalidSkill, Package, Skill
from turnlog.util.json_text import clean_text, one_line
from turnlog.util.text_files import decode_text
from turnlog.util.units import KIB

MAX_DESCRIPTION_CHARS = 1024
MAX_TOOLS = 200
MAX_NAME_CHARS = 64


MAX_FRONT_MATTER_CHARS = 32 * KIB

_OPENING = re.compile(r"\s*-{3,}[^\S\n]*\n")
_CLOSING = re.compile(r"^(?:-{3,}|\.{3})[^\S\n]*(?:\n|\Z)", re.MULTILINE)
_KEY = re.compile(r"""["']?([A-Za-z][\w-]*)["']?[^\S\n]*:(?!//)(.*)""")
_COMMENT = re.compile(r"(?:^|(?<=\s))#.*")
# A word, with its brackets if it has any: `Bash(git add:*)`.
_WORD = re.compile(r"""[^\s,\[\]"'()]+(?:\([^()]*\))?""")
_PUNCTUATION = re.compile(r"[-|>+~]+")


def parse_skill(data: bytes, folder_name: str, package: Package | None = None) -> Skill:
    """Parse a SKILL.md of up to 256 KiB, with 32 KiB of front matter. Raises InvalidSkill.

    - `name`: the folder's name replaces a missing or invalid one.
    - `description`: required, and truncated at 1,024 characters.
    - `disable-model-invocation`: the model loads the skill only when asked for it by name.
    - `allowed-tools`: the tools that it needs. The skill is hidden while one is missing, and loading it shows up to 40
      hidden tools.
    """
    text = _as_text(data)
    front = FrontMatter(text)
    written_name, description = front.label("name"), " ".join(clean_text(front.prose("description")).split())
    name, tools = _choose_name(written_name, folder_name), front.words("allowed-tools")
    if not (shown := one_line(description, MAX_DESCRIPTION_CHARS)):
        raise InvalidSkill("its front matter has no description. Say what the skill does, and when to use it")
    if len(tools) > MAX_TOOLS:
        raise InvalidSkill(f"allowed-tools names more than {MAX_TOOLS} tools")
    warnings = []
    if written_name and written_name != name:
        warnings.append(f"{written_name[:100]!r} cannot be a skill's name, so it is called {name!r}.")
    if len(description) > MAX_DESCRIPTION_CHARS:
        warnings.append(f"The description was cut at {MAX_DESCRIPTION_CHARS} characters.")
    return Skill(
        name=name,
        description=shown,
        text=text,
        body_starts_at=front.ends_at,
        tools=tools,
        only_when_asked=front.label("disable-model-invocation").lower() in ("true", "yes"),
        package=package,
        warnings=tuple(warnings),
    )


def _as_text(data: bytes) -> str:
    if len(data) > MAX_TEXT_BYTES:
        raise InvalidSkill(f"it is larger than {MAX_TEXT_BYTES} bytes. Move some of it to other files of the skill")
    try:
        text = decode_text(data)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InvalidSkill(f"line {line} is not {error.encoding.upper()} text. Save the file as UTF-8") from None
    if "\0" in text:
        raise InvalidSkill("it holds a zero byte, so it is not text")
    return text


def _choose_name(written: str, folder_name: str) -> str:
    for name in (written, folder_name, _slug(written), _slug(folder_name)):
        if SKILL_NAME.fullmatch(name):
            return name
    raise InvalidSkill("its front matter has no name. Give it one of letters, digits and hyphens")


def _slug(text: str) -> str:
    return re.sub(r"[\W_]+", "-", text.lower()).strip("-")[:MAX_NAME_CHARS]


class FrontMatter:
    def __init__(self, text: str) -> None:
        """Raises InvalidSkill if the text has none."""
        opening = _OPENING.match(text)
        if not opening:
            raise InvalidSkill("it does not begin with front matter: a line ---, a name, a description and a line ---")
        closing = _CLOSING.search(text, opening.end())
        if not closing:
            raise InvalidSkill("its front matter never ends. Close it with a line ---")
        if closing.start() - opening.end() > MAX_FRONT_MATTER_CHARS:
            raise InvalidSkill(f"its front matter is longer than {MAX_FRONT_MATTER_CHARS} characters")
        self.ends_at = closing.end()
        self._values = _values_by_key(text[opening.end() : closing.start()])

    def prose(self, key: str) -> str:
        """A text value. Unquoted text is taken literally, including colons, brackets and `#`."""
        written = self._values.get(key, "").strip()
        return _unquoted(written) if written.startswith(("'", '"', "|", ">")) else written

    def label(self, key: str) -> str:
        """A short value, without a trailing comment."""
        return _COMMENT.sub("", self.prose(key)).strip()

    def words(self, key: str) -> tuple[str, ...]:
        """The items of a block list, a flow list, or text separated by spaces or commas."""
        found = _WORD.findall(_COMMENT.sub("", self._values.get(key, "")))
        return tuple(dict.fromkeys(word for word in found if not _PUNCTUATION.fullmatch(word)))


def _values_by_key(block: str) -> dict[str, str]:
    values: dict[str, list[str]] = {}
    lines: list[str] = []
    for line in textwrap.dedent(block).split("\n"):
        if entry := _KEY.match(line):
            lines = values[entry[1].lower().replace("_", "-")] = [entry[2]]
        elif not line.startswith("#"):
            lines.append(line)
    return {key: "\n".join(lines) for key, lines in values.items()}


def _unquoted(written: str) -> str:
    import yaml

    try:
        events = list(islice(yaml.parse(written, yaml.BaseLoader), 5))
    except (yaml.YAMLError, ValueError, OverflowError):
        events = []
    match events:
        case [_, _, yaml.ScalarEvent(value=text), _, yaml.StreamEndEvent()]:
            return str(text)
    # Such as 'It's this', or "C:\Users".
    return written[1:-1] if written[0] == written[-1] else written.lstrip("|>-+")
