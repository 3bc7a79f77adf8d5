"""Parsing plans and items, and comparing rejections. No server is needed."""

import json
from graphlib import TopologicalSorter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from turnlog.core.plans import parsing
from turnlog.core.plans.maps import parse_items
from turnlog.core.plans.verification import is_same_rejection
from turnlog.util.truncation import cut_middle


def steps(*specs, **fields):
    """Each spec is an id, and after a colon the ids that it depends on."""
    parts = (spec.partition(":") for spec in specs)
    return [{"id": name, "goal": "work", "depends_on": list(edges), **fields} for name, _, edges in parts]


@pytest.mark.parametrize(
    ("given", "fault", "repaired"),
    [
        (steps("a", "a"), "'a' is repeated", {"a": [], "a-2": []}),
        (steps(" ", "b"), "empty id", {"step-1": [], "b": []}),
        (steps("a:x"), "unknown step 'x'", {"a": []}),
        (steps("a:a"), "depends on itself", {"a": []}),
        (steps("a:c", "b:a", "c:b"), "cycle: a -> c -> b -> a", {"a": [], "b": ["a"], "c": ["b"]}),
        (steps(*"abcdefghijklm"), "13 steps", {name: [] for name in "abcdefghijkl"}),
        ([*steps("a"), {"id": "b"}], "Step 2 has no goal", {"a": []}),
        (steps("a") + steps("b", map_over="a"), "no map_reason", {"a": [], "b": ["a"]}),
        ("not a list", "must be a list", {}),
    ],
)
def test_a_problem_is_reported_and_repaired(given, fault, repaired):
    draft = parsing.parse_plan(given)
    assert [fault in one.what for one in draft.problems] == [True]
    assert {name: step.depends_on for name, step in draft.steps.items()} == repaired


def test_what_small_models_send_is_understood():
    draft = parsing.parse_plan('[{"id": 2, "goal": "b", "depends_on": 1, "map_over": null}, {"id": 1, "goal": "a"}]')
    assert (draft.problems, draft.steps["2"].depends_on) == ([], ["1"])
    first = {"id": 0, "goal": "a", "map_over": False, "success_criteria": {"has": "a date"}}
    draft = parsing.parse_plan([first, {"id": "b", "goal": "b", "depends_on": 0}])
    assert (draft.problems, draft.steps["b"].depends_on, draft.steps["0"].criteria) == ([], ["0"], '{"has":"a date"}')
    (fault,) = parsing.parse_plan([first, {"id": "b", "goal": "b", "depends_on": [{"id": 0}]}]).problems
    assert "unknown step" in fault.what


NAMES = st.sampled_from(["a", "b", "c", "d", "a-2", "", "a/b", None, 1])
ENTRIES = st.fixed_dictionaries(
    {"id": NAMES, "goal": st.sampled_from(["work", "Summarise the findings", ""])},
    optional={"depends_on": st.lists(NAMES) | NAMES, "map_over": NAMES, "map_reason": st.just("why")},
)


@given(st.lists(ENTRIES | NAMES, max_size=14))
def test_any_input_becomes_a_graph_that_can_run(entries):
    found = parsing.parse_plan(entries).steps
    order = list(TopologicalSorter({name: step.depends_on for name, step in found.items()}).static_order())
    assert sorted(order) == sorted(found)
    assert all(step.map_over in ("", *step.depends_on) for step in found.values())


@pytest.mark.parametrize(
    ("goal", "is_dropped"),
    [
        ("Summarize the findings for the user", True),
        ("Combine the results into one answer", True),
        ("Write the final report.", True),
        ("Summarise the findings and mail them to Ann", False),
        ("Pick the three worst", False),
    ],
)
def test_a_closing_step_that_only_summarises_is_dropped(goal, is_dropped):
    draft = parsing.parse_plan([*steps("a", "b"), {"id": "z", "goal": goal, "depends_on": ["a", "b"]}])
    assert ("z" not in draft.steps, len(draft.as_event("call").notes)) == (is_dropped, is_dropped)
    assert list(parsing.parse_plan([{"id": "z", "goal": goal}]).steps) == ["z"]


@pytest.mark.parametrize(
    ("answer", "items"),
    [
        ('I tried ["x"] first.\n```json\n["red", "Red ", "blue", "", null]\n```\nSee [1].', ["red", "blue"]),
        ('{"items": [{"name": "a", "tags": ["x"]}, {"name": "A"}]}', ['{"name": "a", "tags": ["x"]}']),
        ("Found:\r\n- red\r\n  - a detail\r\n2. blue", ["red", "blue"]),
        ("- none of them\n[]", []),
        ("Nothing. " + "[1" * 5000, []),
        ("[3, 4]", ["3", "4"]),
        ('[\n  ["a", 1],\n  ["b", 2]\n]', ['["a", 1]', '["b", 2]']),
        (json.dumps([{"id": "a", "tags": ["x"]}] * 300, indent=1), ['{"id": "a", "tags": ["x"]}']),
        ("[" * 900 + "]" * 900, []),
    ],
    ids=range(9),
)
def test_items_are_found(answer, items):
    assert list(parse_items(answer).values()) == items


def test_items_that_only_share_a_name_are_not_merged():
    people = [{"name": "Jo Lee", "email": f"{user}@example.com"} for user in ("jo", "lee", "lee")]
    found = parse_items(json.dumps([*people, "001aBc", "001AbC"]))
    assert list(found.values()) == [*map(json.dumps, people[:2]), "001aBc", "001AbC"]


def test_an_items_id_does_not_depend_on_its_position():
    forwards, backwards = parse_items('["a b", "a-b", "日本"]'), parse_items('["日本", "a-b", "a b"]')
    assert (forwards, len(forwards)) == (backwards, 3)


def test_a_reworded_rejection_counts_as_the_same():
    first = "The answer claims that version 2.1 is deployed, but no call shows the deployed version of the service."
    again = "No call's result shows which version of the service is deployed, so the claim of 2.1 is unsupported."
    other = "It lists only two of the three regions that the criteria require, and omits their owners."
    assert [is_same_rejection(first, second) for second in (again, other)] == [True, False]
    assert [is_same_rejection("Wrong date.", second) for second in ("wrong date", "Wrong name.")] == [True, False]


def test_truncation_keeps_the_conclusion_and_is_marked():
    cut = cut_middle("start " + "x" * 5000 + " so: yes", 200)
    assert (cut[:6], cut[-8:], "characters are cut" in cut, len(cut) <= 200) == ("start ", " so: yes", True, True)
