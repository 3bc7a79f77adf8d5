import datetime
import sqlite3
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import Annotated, Any, Literal, NamedTuple

import pytest
from pydantic import AfterValidator, BaseModel, Field, SecretStr

from tests.support.world import ALLOW_ALL
from turnlog import ConfigError, ToolContext, tool
from turnlog.core.tools.registry import ToolRegistry
from turnlog.testing import call, script


class Address(BaseModel):
    city: str


@tool(effect="read")
def ship(
    to: Address,
    items: Annotated[list[int], Field(description="Item numbers.")],
    ctx: ToolContext,
    schema: Literal["air", "sea"] | None = None,
    _on: datetime.date = datetime.date(2030, 1, 1),
) -> str:
    """Ship items."""
    return f"{to.city} {items} {schema} {_on.year}"


def test_the_schema_comes_from_the_annotations():
    spec = ToolRegistry([ship]).specs["ship"]
    assert spec.description == "Ship items."
    assert spec.input_schema["required"] == ["to", "items"]
    assert spec.input_schema["properties"] == {
        "to": {"$ref": "#/$defs/Address"},
        "items": {"type": "array", "items": {"type": "integer"}, "description": "Item numbers."},
        "schema": {"anyOf": [{"type": "string", "enum": ["air", "sea"]}, {"type": "null"}], "default": None},
        "_on": {"type": "string", "format": "date", "default": "2030-01-01"},
    }


def test_a_tool_is_still_a_function():
    assert ship(Address(city="Oslo"), [1], None) == "Oslo [1] None 2030"


async def test_arguments_are_converted_to_their_types_or_fail_the_call(start):
    rig = await start(tools=[ship])
    good = {"to": {"city": "Oslo"}, "items": [1], "_on": "2031-02-03"}
    bad = [good | {"ctx": 1}, good | {"items": "all"}, '{"to": {"ci', "[]", ""]
    events = await rig.run(script([{"name": "ship", "arguments": arguments} for arguments in (good, *bad)]))
    assert events.outcomes == ["Oslo [1] None 2031"] + ["invalid_input"] * 5
    assert len(events.of("tool_call_started")) == 1


def plain(count: int = 0): ...
def method(self): ...
def unmatchable(text: Annotated[str, Field(pattern="(")]): ...
def variadic(*values): ...
def unresolved(value: "Missing"): ...  # noqa: F821
def opaque(value: ConfigError): ...


@pytest.mark.parametrize(
    ("tools", "message"),
    [
        ([plain], "not marked with @tool"),
        ([tool(plain), tool(plain)], "same name"),
        ([tool(plain, name="a.b"), tool(plain, name="a_b")], "under one name"),
        ([tool(plain, name="two words")], "a name is"),
        ([tool(plain, effect="reed")], "Did you mean 'read'"),
        ([tool(plain, timeout=1)], "Did you mean 'timeout_s'"),
        ([tool(plain, timeout_s=0)], "positive"),
        ([tool(plain, idempotent="no")], "must be a bool"),
        ([tool(plain, input_schema={"type": "thing"})], "input_schema is not a valid JSON Schema"),
        ([tool(plain, output_schema={"$ref": "elsewhere.json"})], "leads to nothing"),
        ([tool(plain, batch="count", max_batch=2)], "no parameter that takes a list"),
        ([tool(plain, max_batch=2)], "go together"),
        ([tool(plain, identity=["cuont"])], "Did you mean 'count'"),
        ([tool(plain, facts=["is_new"])], "needs a resolver"),
        ([tool(plain, facts={"is_new": None})], "the resolver of the fact 'is_new'"),
        ([tool(plain, preview=lambda to: "")], "preview: it takes 'to'"),
        ([tool(method)], "it is a method"),
        ([tool(unmatchable)], "unclosed group"),
        ([tool(variadic)], "each must have a name"),
        ([tool(unresolved)], "'Missing' is not defined"),
        ([tool(opaque)], "Unable to generate"),
    ],
)
def test_a_bad_declaration_is_refused_with_its_reason(tools, message):
    with pytest.raises(ConfigError, match=message):
        ToolRegistry(tools)


async def test_common_signatures_and_return_values_work(start):
    def rows() -> list[dict]:
        database = sqlite3.connect(":memory:")
        database.row_factory = sqlite3.Row
        return database.execute("SELECT 1 AS id")

    async def address() -> Address:
        return SimpleNamespace(city="Oslo", ssn="private")

    def greet(greeting: str, ctx, sender: Annotated[str, Field(alias="from")], pin: SecretStr) -> str:
        return f"{greeting} {sender} {ctx.agent} {len(pin)}"

    tools = [tool(function, effect="read") for function in (rows, address, partial(greet, greeting="Hi"))]
    rig = await start(tools=tools)
    events = await rig.run(script([call("rows"), call("address"), call("greet", **{"from": "a", "pin": "private"})]))
    assert events.outcomes == [[{"id": 1}], {"city": "Oslo"}, "Hi a default 7"]
    assert "private" not in str(events[1:])


class Resident(Address):
    ssn: str = "private"


@pytest.mark.parametrize(
    ("hint", "value", "result"),
    [
        (Address, Resident(city="Oslo"), {"city": "Oslo"}),
        (dict[str, list[Address]] | None, {"all": [Resident(city="Oslo")]}, {"all": [{"city": "Oslo"}]}),
    ],
)
async def test_a_subclass_adds_no_fields_to_the_annotated_model(start, hint, value, result):
    def find() -> hint:
        return value

    rig = await start(tools=[tool(find, effect="read")])
    assert (await rig.run(script(call("find")))).outcomes == [result]


class Login(NamedTuple):
    home: Address
    password: str


@dataclass
class Found:
    rows: list[Any]


class Tag(BaseModel, frozen=True):
    name: str


SHOWN_LOGIN = {"home": {"city": "Oslo"}, "password": "[redacted]"}


@pytest.mark.parametrize(
    ("hint", "value", "result"),
    [
        (list[Login], [Login(Resident(city="Oslo"), "private")], [SHOWN_LOGIN]),
        (Found, Found([Login(Address(city="Oslo"), "private")]), {"rows": [SHOWN_LOGIN]}),
        (set[Tag], {Tag(name="a")}, [{"name": "a"}]),
    ],
)
async def test_a_named_tuple_keeps_the_names_that_mask_it_and_a_set_may_hold_models(start, hint, value, result):
    def find() -> hint:
        return value

    rig = await start(tools=[tool(find, effect="read")])
    assert (await rig.run(script(call("find")))).outcomes == [result]


async def test_an_exception_in_result_validation_still_reports_that_the_call_ran(start, caplog):
    def send() -> Annotated[int, AfterValidator(lambda count: 1 / count)]:
        return 0

    rig = await start(ALLOW_ALL, tools=[tool(send, effect="send")])
    events = await rig.run(script(call("send"), {"echo": True}))
    assert (events.outcomes, "did take effect" in events.answer) == (["invalid_output"], True)
    assert "ZeroDivisionError" in caplog.text
