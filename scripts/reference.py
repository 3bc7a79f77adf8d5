"""Generates docs/reference/ from the code: `python -m scripts.reference`. A test fails if the pages are stale."""

import ast
import dataclasses
import inspect
import json
import re
import typing
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache, cached_property
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import PydanticJsonSchemaWarning

import turnlog
from scripts import sync_stub
from turnlog.app import FEATURES
from turnlog.cli.root import build_all
from turnlog.core import error_codes
from turnlog.core.log.events import EVENT_TYPES
from turnlog.features.channels.metrics import GAUGES as CHANNEL_GAUGES
from turnlog.telemetry import content_capture, spans
from turnlog.telemetry.metrics import Metrics

ROOT = Path(__file__).parent.parent
FOLDER = ROOT / "docs/reference"
SURFACE = ROOT / "tests/released/surface.txt"
NOTICE = "<!-- Generated from the code by `python -m scripts.reference`. Do not edit. -->"
INTEGRATIONS = (f"turnlog.integrations.{name}" for name in ("langchain", "openai_agents", "pydantic_ai"))
MODULES = ("turnlog", "turnlog.client", "turnlog.testing", *INTEGRATIONS)
VARIABLES = {
    "TURNLOG_TOKEN": "The owner's bearer token. Unset: created on first start, as `token` in the data folder.",
    "TURNLOG_SECRET_KEY": "The keys that encrypt credentials, newest first, separated by commas. Each is at least 32 "
    "random characters. Unset: the file `keys` in the data folder.",
    "TURNLOG_DATABASE_URL": "`postgresql://…`, which needs the extra `cluster`. Unset: SQLite, as `turnlog.db` in the "
    "data folder.",
    "TURNLOG_TEMPORAL_ADDRESS": "Temporal's `host:port`. When it is set, workers run the turns.",
    "TURNLOG_URL": "The server that commands use.",
    "HTTPS_PROXY, HTTP_PROXY": "The proxy for all outbound connections except to loopback: an `http://` or `https://` "
    "address, with an optional percent-encoded user name and password. The lower-case names take priority.",
    "NO_PROXY": "Domains or addresses (with or without a port), CIDR ranges, or `*`.",
}
#: Settings that turn on the built-in tools.
EVERY_TOOL = {
    "tools": {"memory": True, "follow_ups": True, "ask_user": True},
    "sandbox": {"enabled": True},
    "research": {"exa": {}, "parallel": {}, "firecrawl": {}, "hunter": {}},
    "fullenrich": {},
    "server": {"public_url": "https://agents.example.com"},
}
#: For each heading of details.md, the modules, classes and functions whose docstrings it shows.
DETAILS = {
    "Rule conditions": ["core.tools.policy:PolicyInput", "core.tools.conditions", "core.tools.amounts"],
    "The path of a call": ["core.tools.invoker"],
    "Origins": ["core.provenance.source_history:SourceHistory", "core.provenance.values"],
    "Arguments and results": ["core.tools.argument_coercion", "core.tools.tables", "core.tools.redaction"],
    "Tools from other frameworks": ["core.tools.framework_tools"],
    "Documents": [
        "core.files.office.word",
        "core.files.office.excel",
        "core.files.office.powerpoint",
        "core.files.pdf",
        "core.files.plain_text",
        "core.files.worker",
        "core.runner.text_files",
    ],
    "Pictures": ["core.files.pictures", "core.models.image_limits"],
    "Model providers": [
        "adapters.pydantic_ai.adapter",
        "adapters.pydantic_ai.structured_output",
        "adapters.pydantic_ai.cloud_credentials",
        "adapters.pydantic_ai.model_objects",
        "adapters.openai_compatible.adapter",
        "core.models.repairs",
    ],
    "Model requests": [
        "core.models.selection",
        "core.runner.compaction",
        "core.runner.refusal_search",
        "core.runner.dates",
        "core.budget.limits",
    ],
    "Handoffs": ["core.runner.handoffs:AgentSwitcher"],
    "Plans": [
        "core.plans.parsing",
        "core.plans.maps",
        "core.plans.verification",
        "core.plans.results",
        "core.budget.step_shares",
    ],
    "Cron": ["features.schedules.timing:Cron"],
    "Notifications": ["features.notifications.payloads", "features.notifications.webhook_sender"],
    "MCP client": [
        "features.mcp_client.config_file",
        "features.mcp_client.source:McpSource",
        "features.mcp_client.held_calls",
        "features.mcp_client.reconcilers",
    ],
    "MCP server": ["features.mcp_server.routes:McpEndpoint", "features.mcp_server.results"],
    "Skills": ["features.skills.parsing:parse_skill", "features.skills.required_tools", "features.skills.discovery"],
    "Research": [
        "features.research.vendor:VendorClient",
        "features.research.exa",
        "features.research.parallel",
        "features.research.firecrawl",
        "features.research.hunter",
        "features.fullenrich.provider",
    ],
    "Sandbox": ["features.sandbox.tools", "features.sandbox.bubblewrap"],
    "Coding CLIs": [
        "features.coding_agents.tool_calls",
        "features.coding_agents.modes",
        "features.coding_agents.known_clis",
        "features.coding_agents.process_pool",
    ],
    "Slack": ["features.channels.slack.channel:SlackChannel", "features.channels.slack.cards"],
    "Email": [
        "features.channels.email.channel:EmailChannel",
        "features.channels.email.authentication",
        "features.channels.limits",
    ],
    "Single sign-on": ["features.oidc.routes", "features.oidc.tokens"],
    "Retention": ["features.retention.service", "features.retention.expiry"],
    "Backups and thread files": ["features.backups.archive", "features.exports.file_format"],
}
BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}
BOUNDS |= {"maxLength": "length ≤", "maxItems": "items ≤"}

Schema = dict[str, Any]


def table(heads: list[str], rows: Iterable[Iterable[str]]) -> str:
    """A Markdown table without its empty columns, or nothing if there are no rows."""
    cells = [[" ".join(cell.split()).replace("|", "\\|") for cell in row] for row in rows]
    used = [index for index in range(len(heads)) if any(row[index] for row in cells)]
    lines = [heads, ["---"] * len(heads), *cells] if cells else []
    return "\n".join(f"| {' | '.join(line[index] for index in used)} |" for line in lines)


def anchor(heading: str) -> str:
    """The fragment that GitHub gives a heading."""
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


def own_doc(value: Any) -> str:
    """The docstring, unless it is inherited or was generated for a dataclass or a named tuple."""
    text = inspect.cleandoc(value.__doc__ or "")
    return "" if inspect.isclass(value) and text.startswith(f"{value.__name__}(") else text


def own_bases(cls: type) -> list[type]:
    return [base for base in cls.__mro__ if base.__module__.startswith("turnlog.")]


@cache
def comments_in(cls: type) -> dict[str, str]:
    """The `#:` comment above each attribute of a class and of its bases."""
    found = {}
    for base in reversed(own_bases(cls)):
        module = inspect.getsource(import_module(base.__module__))
        body = re.search(rf"^class {base.__name__}\b.*\n((?:[ )].*\n|\n)*)", module, re.MULTILINE)
        for comment, name in re.findall(r"((?: +#: .*\n)+) +(?:self\.)?(\w+)", body[1] if body else ""):
            found[name] = " ".join(comment.replace("#:", "").split())
    return found


def field_doc(cls: type, name: str) -> str:
    field = getattr(cls, "model_fields", {}).get(name)
    return (field and field.description) or comments_in(cls).get(name, "")


# JSON Schema


def schema_name(schema: Schema) -> str:
    return schema.get("$ref", "").rpartition("/")[2]


def alternatives(schema: Schema) -> list[Schema]:
    return schema.get("anyOf") or schema.get("oneOf") or [schema]


def number(value: float) -> str:
    return f"{int(value):,}" if value == int(value) else str(value)


def type_text(schema: Schema, *, show_null: bool = True) -> str:
    """A schema's type and limits, in words. A named schema becomes a link to its heading."""
    if alternatives(schema) != [schema]:
        return " or ".join(type_text(one) for one in alternatives(schema) if show_null or one.get("type") != "null")
    if name := schema_name(schema):
        return f"[{name}](#{anchor(name)})"
    if values := schema.get("enum") or ([schema["const"]] if "const" in schema else []):
        return " or ".join(f"`{json.dumps(value)}`" for value in values)
    text = schema.get("type", "any")
    if schema.get("items"):
        text = f"list of {type_text(schema['items'])}"
    elif isinstance(inner := schema.get("additionalProperties"), dict):
        text = f"map of {type_text(inner)}"
    limits = ", ".join(f"{sign} {number(schema[key])}" for key, sign in BOUNDS.items() if key in schema)
    return f"{text} ({limits})" if limits else text


def default_text(schema: Schema, *, is_required: bool) -> str:
    if schema.get("default") is None:
        return "required" if is_required else ""
    value = schema["default"]
    return f"`{number(value).replace(',', '_') if type(value) in (int, float) else json.dumps(value)}`"


# Settings


@dataclasses.dataclass
class SettingsTable:
    heading: str
    description: str
    keys: dict[str, Schema]
    required: list[str]
    #: The name of its schema. Two tables with one name have the same keys.
    name: str


def settings_tables() -> list[SettingsTable]:
    """Every table of `turnlog.toml`, at any depth."""
    root = FEATURES.settings_model.model_json_schema()

    def nested(path: str, field: Schema) -> tuple[str, str, str] | None:
        first = alternatives(field)[0]
        places = (
            (first, path, "[{}]"),
            (first.get("items"), path, "[[{}]]"),
            (first.get("additionalProperties"), f"{path}.NAME", "[{}]"),
        )
        for schema, place, form in places:
            if isinstance(schema, dict) and schema_name(schema):
                return schema_name(schema), place, form.format(place)
        return None

    def below(prefix: str, section: Schema) -> Iterator[SettingsTable]:
        for key, field in section["properties"].items():
            if found := nested(prefix + key, field):
                name, path, heading = found
                inner = root["$defs"][name]
                keys = {key: one for key, one in inner["properties"].items() if not nested(key, one)}
                yield SettingsTable(heading, field.get("description", ""), keys, inner.get("required", []), name)
                yield from below(f"{path}.", inner)

    return sorted(below("", root), key=lambda one: one.heading.strip("[]"))


def settings_page() -> Iterator[str]:
    yield "# Settings"
    yield (
        "Commands read `turnlog.toml` in the current folder, or the file given with `--config`. Every section is "
        "optional, and an unknown key is an error. Paths are relative to the file. A key that ends in `_s` is in "
        "seconds. `turnlog check` reports every problem and starts nothing."
    )
    tables = settings_tables()
    yield " · ".join(f"[`{one.heading}`](#{anchor(one.heading)})" for one in tables)
    yield "## Environment variables"
    yield table(["Variable", "Meaning"], ([f"`{name}`", text] for name, text in VARIABLES.items()))
    shown = set()
    for one in tables:
        yield from (f"## `{one.heading}`", one.description)
        rows = [
            [
                f"`{key}`",
                type_text(field, show_null=False),
                default_text(field, is_required=key in one.required),
                field.get("description", ""),
            ]
            for key, field in one.keys.items()
        ]
        yield "" if one.name in shown else table(["Key", "Type", "Default", "Meaning"], rows)
        shown.add(one.name)


# Commands


def commands_page() -> Iterator[str]:
    yield "# Commands"
    yield "`python -m turnlog` is the same as `turnlog`. [Chatting](../chat.md) says which server a command uses."
    commands = dict(walk_commands("turnlog", build_all()))
    rows = {name: [parameter_row(one) for one in visible_parameters(command)] for name, command in commands.items()}
    everywhere = [row for own in rows.values() for row in own]
    common = [row for row in dict.fromkeys(everywhere) if row[0].startswith("`--") and everywhere.count(row) >= 10]
    heads = ["Argument or option", "Default", "Meaning"]
    yield from ("## Common options", table(heads, common))
    for name, command in commands.items():
        yield f"{'###' if name.count(' ') > 1 else '##'} `{name}`"
        yield inspect.cleandoc(command.help or "")
        yield table(heads, (row for row in rows[name] if row not in common))
        if shared := [row[0].split()[0].strip("`,") for row in rows[name] if row in common]:
            yield f"Common options: {', '.join(f'`{option}`' for option in shared)}."


def walk_commands(name: str, command: Any) -> Iterator[tuple[str, Any]]:
    yield name, command
    for inner_name, inner in sorted(getattr(command, "commands", {}).items()):
        if not inner.hidden:
            yield from walk_commands(f"{name} {inner_name}", inner)


def visible_parameters(command: Any) -> list[Any]:
    return [one for one in command.params if not getattr(one, "hidden", False)]


def parameter_row(parameter: Any) -> tuple[str, str, str]:
    kind = parameter.type_descriptor.annotation
    choices = "|".join(typing.get_args(kind)) if typing.get_origin(kind) is typing.Literal else ""
    name = choices or parameter.metavar or parameter.name.upper()
    if parameter.param_type_name == "option":
        name = ", ".join([*parameter.opts, *parameter.secondary_opts]) + ("" if parameter.is_flag else f" {name}")
    default = "required" if parameter.required else f"`{parameter.default}`" if parameter.default else ""
    return f"`{name}`", default, getattr(parameter, "help", None) or ""


# Routes and events


def routes_page() -> Iterator[str]:
    yield "# Routes"
    yield "A server publishes the same at `/openapi.json`. [The HTTP API](../http.md) explains sign-in and streams."
    openapi = turnlog.Turnlog(run_turns=False).app.openapi()
    for path, operations in sorted(openapi["paths"].items()):
        for method, operation in operations.items():
            yield from (f"### `{method.upper()} {path}`", operation.get("description") or operation.get("summary", ""))
            rows = [
                [
                    f"`{one['name']}`",
                    one["in"],
                    type_text(one["schema"], show_null=False),
                    default_text(one["schema"], is_required=one["required"]),
                    one.get("description", ""),
                ]
                for one in operation.get("parameters", ())
                if one["in"] != "path"
            ]
            yield table(["Parameter", "In", "Type", "Default", "Meaning"], rows)
            body = [f"Body: {content_text(operation['requestBody'])}."] if "requestBody" in operation else []
            responses = ((status, one) for status, one in operation["responses"].items() if status[0] in "23")
            yield " ".join([*body, *(f"{status}: {content_text(one) or 'no JSON body'}." for status, one in responses)])
    yield "## Schemas"
    for name, schema in openapi["components"]["schemas"].items():
        yield from schema_section(name, schema, model_for(schema))


def model_for(schema: Schema) -> type | None:
    """The class behind a schema of the API. Its `#:` comments are not in the schema."""
    models = [BaseModel]
    for model in models:  # The list grows as subclasses are found.
        models += model.__subclasses__()
    ours = (one for one in models if one.__module__.startswith("turnlog.") and one.__name__ == schema.get("title"))
    return next((one for one in ours if set(one.model_fields) == set(schema.get("properties", ()))), None)


def content_text(message: Schema) -> str:
    return ", ".join(
        type_text(one.get("schema", {})) if media_type == "application/json" else f"`{media_type}`"
        for media_type, one in message.get("content", {}).items()
    )


def schema_section(name: str, schema: Schema, cls: type | None = None) -> Iterator[str]:
    yield from (f"### `{name}`", schema.get("description", ""))
    rows = [
        [
            f"`{key}`",
            type_text(one),
            default_text(one, is_required=key in schema.get("required", ())),
            one.get("description") or (field_doc(cls, key) if cls else ""),
        ]
        for key, one in schema.get("properties", {}).items()
    ]
    yield table(["Field", "Type", "Default", "Meaning"], rows) if "properties" in schema else type_text(schema)


def events_page() -> Iterator[str]:
    yield "# Events"
    yield "These are the fields of each event's `data`. [The HTTP API](../http.md#events) describes the envelope."
    yield " · ".join(f"[`{name}`](#{name})" for name in EVENT_TYPES)
    yield "## Event types"
    definitions, used = {}, []
    for name, cls in EVENT_TYPES.items():
        with warnings.catch_warnings(action="ignore", category=PydanticJsonSchemaWarning):  # of a private default
            schema = cls.model_json_schema(mode="serialization")
        definitions |= schema.pop("$defs", {})
        schema["properties"] = {key: one for key, one in schema["properties"].items() if key not in cls.private}
        used += re.findall(r"#/\$defs/([\w-]+)", json.dumps(schema))
        yield from schema_section(name, schema, cls)
    for name in used:  # The list grows as nested schemas are found.
        used += set(re.findall(r"#/\$defs/([\w-]+)", json.dumps(definitions[name]))) - set(used)
    yield "## Schemas"
    for name in sorted(set(used)):
        yield from schema_section(name, definitions[name])


# Errors


def errors_page() -> Iterator[str]:
    yield from ("# Error codes", "## Requests")
    yield "An error is an RFC 9457 problem, with a stable `code` and a `detail`. After a 503, repeat the request."
    codes = error_codes.REQUEST_ERRORS
    rows = ([str(status), f"`{code}`", text] for status in codes for code, text in codes[status].items())
    yield table(["Status", "Code", "Meaning"], rows)
    for heading, place, meanings in (
        ("Calls", "`error.code` of a `tool_call_failed` event", error_codes.CALL_ERRORS),
        ("Turns", "`error.code` of a failed turn", error_codes.TURN_ERRORS),
        ("Partial answers", "`partial_reason` of a completed turn", error_codes.PARTIAL_REASONS),
    ):
        yield from (f"## {heading}", f"The {place}.")
        yield table(["Code", "Meaning"], ([f"`{code}`", text] for code, text in meanings.items()))


# Built-in tools, telemetry and the details of features


def tools_page() -> Iterator[str]:
    yield "# Built-in tools"
    yield "Each description is the one that the model reads. [The guide](../built-in-tools.md) turns them on."
    agents = [turnlog.Agent("default", handoffs=["other"]), turnlog.Agent("other")]
    server = turnlog.Turnlog(EVERY_TOOL, agents=agents, run_turns=False)
    definitions = {}
    for name, spec in sorted(server._setup.resolver.declared.specs.items()):
        definitions |= spec.input_schema.get("$defs", {})
        schema = spec.input_schema | {"description": f"Effect: `{spec.effect}`.\n\n{spec.description}"}
        yield from schema_section(name, schema)
    for name, schema in definitions.items():
        yield from schema_section(name, schema)


def telemetry_page() -> Iterator[str]:
    yield from ("# Metrics, spans and logs", "[The guide](../observability.md) says how to collect them.")
    yield from ("## Metrics", own_doc(Metrics))
    rows = [
        (one._name + ("_total" if one._type == "counter" else ""), one._type, one._labelnames, one._documentation)
        for one in vars(Metrics()).values()
        if hasattr(one, "_labelnames")
    ]
    rows += [(f"turnlog_channel_{name}", "gauge", ["channel"], text) for name, (text, _) in CHANNEL_GAUGES.items()]
    cells = ([f"`{name}`", kind, code_list(labels), text] for name, kind, labels, text in rows)
    yield table(["Metric", "Type", "Labels", "Meaning"], cells)
    yield from ("## Spans", docstring_of("telemetry.otlp"))
    builders = (spans._common_attributes, spans.turn_span, spans.model_span, spans.tool_span, spans._usage_attributes)
    cells = ([own_doc(one), code_list(attributes_in(one))] for one in (*builders, content_capture._content_of))
    yield table(["Span", "Attributes"], cells)
    yield from ("## Logs", docstring_of("telemetry.logs"))


def code_list(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def attributes_in(function: Any) -> list[str]:
    """The names of the span attributes in a function's source."""
    texts = (str(node.value) for node in ast.walk(ast.parse(inspect.getsource(function))) if type(node) is ast.Constant)
    return sorted({text for text in texts if re.fullmatch(r"(gen_ai|turnlog|error)\.[\w.]+", text)})


def docstring_of(name: str) -> str:
    return own_doc(resolve_name(f"turnlog.{name}"))


def details_page() -> Iterator[str]:
    yield "# Formats, limits and edge cases"
    yield "Each part is the docstring of the code that defines the behaviour, and links to it."
    yield " · ".join(f"[{heading}](#{anchor(heading)})" for heading in DETAILS)
    for heading, names in DETAILS.items():
        yield f"## {heading}"
        for name in names:
            path = name.partition(":")[0].replace(".", "/") + ".py"
            yield from (f"[`{path}`](../../src/turnlog/{path})", docstring_of(name))


# Python


@cache
def public_members() -> dict[str, list[str]]:
    """The public names in each module, class and part of the client."""
    members = defaultdict(list)
    for name in re.findall(r"^python (\S+)$", SURFACE.read_text(), re.MULTILINE):
        parent, _, member = name.rpartition(".")
        members[parent].append(member)
    return dict(members)


def annotation_text(annotation: Any) -> str:
    """An annotation without module names."""
    text = annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
    if typing.get_origin(annotation) is typing.Annotated:
        return annotation_text(typing.get_args(annotation)[0])
    if typing.get_origin(annotation) is typing.Union:
        return " | ".join(map(annotation_text, typing.get_args(annotation)))
    if typing.get_origin(annotation) in (list, tuple, dict) and "Annotated" in text:
        return f"{annotation.__name__}[{', '.join(map(annotation_text, typing.get_args(annotation)))}]"
    text = re.sub(r"<class '(.*?)'>", r"\1", text)
    text = re.sub(r"ForwardRef\('(.*?)'.*?\)", r"\1", text)
    return re.sub(r"\b(?:\w+\.)+(?=\w)|~", "", text).replace("NoneType", "None")


def value_text(value: Any) -> str:
    """A default's `repr`, or `...` where that could differ between runs."""
    return repr(value) if isinstance(value, str | int | float | tuple | None) else "..."


def signature(name: str, function: Any, *, is_constructor: bool = False) -> str:
    """A code block with the function's signature. `**options: Unpack[…]` is expanded."""
    found, parts = inspect.signature(function), []
    parameters = [one for one in found.parameters.values() if one.name not in ("self", "cls") and one.name[0] != "_"]
    for previous, one in zip([None, *parameters], parameters, strict=False):
        options = typing.get_args(one.annotation)[0] if typing.get_origin(one.annotation) is typing.Unpack else None
        if previous and previous.kind is one.POSITIONAL_ONLY and one.kind is not one.POSITIONAL_ONLY:
            parts.append("/")
        if (options or one.kind is one.KEYWORD_ONLY) and (not previous or previous.kind < one.VAR_POSITIONAL):
            parts.append("*")
        if options:
            parts += [f"{key}: {annotation_text(kind)} = ..." for key, kind in options.__annotations__.items()]
            continue
        stars = {one.VAR_POSITIONAL: "*", one.VAR_KEYWORD: "**"}.get(one.kind, "")
        kind = "" if one.annotation is one.empty else f": {annotation_text(one.annotation)}"
        parts.append(f"{stars}{one.name}{kind}" + ("" if one.default is one.empty else f" = {value_text(one.default)}"))
    start = f"{'class' if is_constructor else 'async def' if inspect.iscoroutinefunction(function) else 'def'} {name}("
    has_result = not is_constructor and found.return_annotation is not found.empty
    end = f") -> {annotation_text(found.return_annotation)}" if has_result else ")"
    if len(text := start + ", ".join(parts) + end) > 110:
        text = start + "".join(f"\n    {part}," for part in parts) + "\n" + end
    return f"```py\n{text}\n```"


def options_table(function: Any) -> str:
    """The meanings of a function's `**options: Unpack[…]`."""
    unpacked = (one for one in function.__annotations__.values() if typing.get_origin(one) is typing.Unpack)
    meanings = (pair for one in unpacked for pair in comments_in(typing.get_args(one)[0]).items())
    return table(["Option", "Meaning"], ([f"`{name}=`", text] for name, text in meanings))


def attribute_row(cls: type, name: str) -> list[str]:
    value = inspect.getattr_static(cls, name, None)
    if isinstance(value, property | cached_property):
        getter = value.fget if isinstance(value, property) else value.func
        return [f"`{name}`", f"`{annotation_text(getter.__annotations__['return'])}`", own_doc(getter)]
    kinds = (base.__annotations__[name] for base in own_bases(cls) if name in vars(base).get("__annotations__", {}))
    kind = repr(value) if isinstance(value, str) else annotation_text(next(kinds, ""))
    return [f"`{name}`", kind and f"`{kind}`", field_doc(cls, name)]


def members_section(path: str, cls: type, instance: object = None) -> Iterator[str]:
    names = public_members().get(path, [])
    methods = [name for name in names if inspect.isroutine(getattr(cls, name, None)) and callable(getattr(cls, name))]
    parts = [name for name in names if f"{path}.{name}" in public_members()]
    attributes = (attribute_row(cls, name) for name in names if name not in methods + parts)
    yield table(["Attribute", "Type or value", "Meaning"], attributes)
    for name in methods:
        method = getattr(cls, name)
        yield from (f"#### `{path}.{name}`", signature(name, method), own_doc(method))
    for name in parts:
        part = type(getattr(instance, name))
        yield from (f"### `{path}.{name}`", own_doc(part))
        yield from members_section(f"{path}.{name}", part)


def class_section(path: str, cls: type) -> Iterator[str]:
    # The released list has a constructor's parameters only if users call it.
    if re.search(rf"^python {re.escape(path)} \w+=", SURFACE.read_text(), re.MULTILINE):
        yield signature(cls.__name__, cls.__init__, is_constructor=True)
    if issubclass(cls, Exception):
        yield f"A subclass of `{cls.__bases__[0].__name__}`."
    yield own_doc(cls)
    if typing.is_typeddict(cls):
        yield table(["Key", "Type", "Meaning"], (attribute_row(cls, name) for name in cls.__annotations__))
    instance = turnlog.Client("http://127.0.0.1", "token") if cls is turnlog.Client else None
    yield from members_section(path, cls, instance)


def python_page() -> Iterator[str]:
    yield "# Python API"
    yield "These names are public. [Using turnlog from Python](../python.md) and [Tools](../tools.md) have examples."
    for module in map(import_module, MODULES):
        yield f"## `{module.__name__}`"
        paths = {name: f"{module.__name__}.{name}" for name in public_members()[module.__name__]}
        yield " · ".join(f"[`{name}`](#{anchor(path)})" for name, path in paths.items())
        for name, path in paths.items():
            value = getattr(module, name)
            yield f"### `{path}`"
            if path == "turnlog.Client":
                yield "The same as [`turnlog.client.Client`](#turnlogclientclient)."
            elif inspect.isclass(value):
                yield from class_section(path, value)
            elif inspect.isfunction(value):
                yield from (signature(name, value), own_doc(value), options_table(value))
            else:
                yield f"The type `{annotation_text(value)}`."


def pages() -> dict[Path, str]:
    generators = {
        "python": python_page,
        "settings": settings_page,
        "commands": commands_page,
        "routes": routes_page,
        "events": events_page,
        "errors": errors_page,
        "tools": tools_page,
        "telemetry": telemetry_page,
        "details": details_page,
    }
    return {
        FOLDER / f"{name}.md": "\n\n".join([NOTICE, *filter(None, generate())]) + "\n"
        for name, generate in generators.items()
    }


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for page, content in pages().items():
        page.write_text(content)
    sync_stub.STUB.write_text(sync_stub.source())
