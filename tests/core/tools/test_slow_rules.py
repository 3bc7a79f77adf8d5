"""The CEL library holds the GIL, so the server's own process must not evaluate what could be slow."""

import asyncio

import pytest

from tests.support.world import rules
from turnlog import tool
from turnlog.core.store.calls import rule_state
from turnlog.core.tools import expression_process
from turnlog.core.tools.conditions import Expression, InputSize, Variables
from turnlog.core.tools.expression_process import run_off_loop
from turnlog.testing import call, script

ITEMS = [{"id": n, "cents": n * 1.5} for n in range(300)]
ARGS = {"items": ITEMS, "to": "jo@example.com", "cc": "(a)" * 500, "text": "a " * 300, "n": 3}


@pytest.fixture
def database_url():
    """SQLite alone."""


@pytest.fixture
def evaluated_here(monkeypatch):
    sources, context = [], Variables.context
    monkeypatch.setattr(Variables, "context", lambda self, *named: sources.append(named) or context(self, *named))
    return sources


def result_of(source):
    try:
        return Expression(source).value(Variables({"args": ARGS}))
    except ValueError as error:
        return str(error), type(error.__cause__)


async def test_slow_expressions_leave_the_process_and_give_the_same_results(evaluated_here):
    quick = ["args.n > 2", "allRecipientsIn(args.to, 'example.com')", "[args.to].all(x, x != '')"]
    slow = [
        "args.items.map(x, x.cents)",
        "args.items.filter(x, x.id > 297)",
        "args.items.all(x, args.items.exists_one(y, x == y))",
        "args.items.map(x, x.missing)",
        "args['items'].map(x, x.id + 0.5)",
        "args.text.split(' ').map(x, size(x))",
        "anyRecipientIn(args.cc, 'example.com')",
        "sets.intersects(args.items, args.items)",
        "lists.range(args.n)",
    ]
    expected = [result_of(source) for source in quick + slow]
    evaluated_here.clear()
    assert await run_off_loop(lambda: [result_of(one) for one in quick + slow], InputSize(args=ARGS)) == expected
    assert len(evaluated_here) == len(quick)


@pytest.mark.parametrize(
    ("source", "is_slow"),
    [
        ("args.lines.exists(x, x.cents > args.limit)", False),
        ("args.lines.exists(x, x.cents < 0) || size(args.lines.filter(x, x.cents > 9).map(x, x.sku)) > 3", False),
        ("args.lines.all(x, x.sku.matches('^[A-Z]'))", False),
        ("allRecipientsIn([args.to], 'example.com') && !args.body.contains('(secret')", False),
        ("args.lines.all(x, size(x.sku) > 0 && args.lines.exists_one(y, x == y))", True),
        ("facts.nested.map(x, x)", True),
        ("args.lines.map(x, args.lines)", True),
        ("args.lines.all(x, allRecipientsIn(args.to, x.sku))", True),
        ("allRecipientsIn([(args.to), args.body], 'example.com')", True),
        ("args.body.allRecipientsIn('example.com')", True),
        ("[args.body].all(x, allRecipientsIn(x, 'example.com'))", True),
    ],
)
def test_only_an_expression_that_could_be_slow_needs_a_process(source, is_slow):
    lines = [{"sku": f"A{n}", "name": "Blue pen", "count": 2, "cents": n} for n in range(80)]
    to = ", ".join(f"user{n}@example.com" for n in range(40))
    args = {"lines": lines, "limit": 5, "to": to, "body": "Dear all, " * 300}
    size = InputSize(args=args, facts={"nested": [[[[[[[[{}]]]]]]]] * 150})
    assert Expression(source).is_slow_on(size) == is_slow


async def test_an_endless_expression_fails_and_the_next_one_works(monkeypatch):
    endless, size = "lists.range(100000).map(x, x)", InputSize(args=ARGS)
    expression_process.end_idle_processes()
    monkeypatch.setattr(expression_process, "CPU_LIMIT_S", 0.1)
    results = await run_off_loop(lambda: [result_of(endless), result_of("lists.range(args.n + 1)")], size)
    expression_process.end_idle_processes()
    assert results == [("TimeoutError: it takes more than 0.1 seconds", TimeoutError), [0, 1, 2, 3]]


async def test_a_slow_rule_keeps_its_count_exact_and_no_transaction_evaluates_it(start, evaluated_here):
    @tool(effect="send")
    def pay(items: list[dict]) -> str:
        return "paid"

    config = rules(("pay", "allow"), ("pay", "deny", "size(args.items.filter(x, x.id < 2)) <= counts.org_hour"))
    rig = await start(config, tools=[pay])
    turns = await asyncio.gather(*(rig.run(script(call("pay", items=ITEMS)), f"t{n}") for n in range(3)))
    assert (sorted(events.outcomes[0] for events in turns), evaluated_here) == (["denied", "paid", "paid"], [])


async def test_calls_to_other_tools_do_not_make_a_slow_rule_start_again(start, monkeypatch):
    @tool(effect="send")
    def pay(items: list[dict]) -> str:
        return "paid"

    config = rules(("pay", "allow"), ("pay", "deny", "size(args.items.filter(x, x.id < 2)) <= counts.org_hour"))
    rig, readings, tally = await start(config, tools=[pay]), [], rule_state.tally

    def with_one_more_mail(*args):
        readings.append(tallies := tally(*args))
        tallies.counts["org_hour"]["mail"] = min(len(readings), 5)
        return tallies

    monkeypatch.setattr(rule_state, "tally", with_one_more_mail)
    events = await rig.run(script(call("pay", items=ITEMS)), "t")
    assert (events.outcomes, len(readings)) == (["paid"], 2)
