import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.values import json_values
from turnlog.util.json_schema import schema_problem, value_problem
from turnlog.util.json_text import parse
from turnlog.util.truncation import cut, size_of


def test_surrogate_pairs_are_joined_and_halves_replaced():
    assert parse(b'\xef\xbb\xbf{"\\udc00": "\\ud83d\\ude00 \\ud83d \\u0000"}') == {"\ufffd": "😀 \ufffd \0"}


@pytest.mark.parametrize("depth", [65, 300, 50_000])
def test_deep_nesting_is_refused(depth):
    assert parse("[" * 64 + "]" * 64)
    with pytest.raises(ValueError, match="more than 64 levels"):
        parse("[" * depth + "]" * depth)


@given(json_values, st.integers(4, 3000))
def test_a_cut_value_fits(value, budget):
    assert size_of(cut(value, budget)) <= budget


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "text"},
        {"$ref": "#/nowhere"},
        {"items": {"$ref": "other.json"}},
        {"pattern": "("},
        {"$schema": []},
        {"$dynamicRef": "#no"},
        {"$ref": "#/enum", "enum": [1]},
        {"pattern": "a{99999999999999999999}"},
    ],
)
def test_a_schema_that_cannot_be_applied_is_refused(schema):
    assert schema_problem(schema)


def test_a_recursive_schema_works():
    tree = {"type": "array", "items": {"$ref": "#"}}
    assert schema_problem(tree) is None
    assert value_problem([[], [[]]], tree) is None
    assert value_problem([[1]], tree) == "$[0][0]: 1 is not of type 'array'"


def test_an_earlier_draft_is_read_by_its_own_rules():
    pair = {"$schema": "http://json-schema.org/draft-07/schema#", "items": [{"type": "string"}]}
    assert schema_problem(pair) is None
    assert value_problem([1], pair)
