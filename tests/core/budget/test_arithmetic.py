from fractions import Fraction

from hypothesis import given
from hypothesis import strategies as st

from turnlog.core.budget.limits import Blocked, Granted, Insufficient, Limit, Meter, decide

amounts = st.integers(0, 10_000)


@st.composite
def meters(draw):
    spent = draw(amounts)
    return Meter(
        limit=Limit("user", "budget.user_day_usd", draw(amounts)),
        spent=spent,
        reserved=draw(st.just(0) | amounts),
        spent_by_turn=draw(st.integers(0, spent)),
        fixed=draw(st.integers(0, 500)),
        each=Fraction(draw(st.integers(0, 30)), 7),
    )


@given(st.lists(meters(), min_size=1, max_size=3), st.integers(10, 1000), st.booleans())
def test_a_grant_fits_every_limit_and_only_reservations_make_a_call_wait(meters, wanted, is_answer):
    outcome = decide(meters, wanted, 10, is_answer=is_answer, warn_if_low=False)
    if isinstance(outcome, Granted):
        assert 10 <= outcome.units <= wanted
        for meter in meters:
            cost = meter.fixed + meter.each * outcome.units
            kept = 0 if is_answer else Fraction(meter.allowance, 5)
            assert cost == 0 or meter.spent + meter.reserved + cost + kept <= meter.limit.amount
    alone = [meter._replace(reserved=0) for meter in meters]
    without_others = decide(alone, wanted, 10, is_answer=is_answer, warn_if_low=False)
    assert not isinstance(without_others, Blocked)
    assert isinstance(outcome, Insufficient) == isinstance(without_others, Insufficient)
