import pytest
from hypothesis import given
from hypothesis import strategies as st

from turnlog.core.config.models import ModelChoice
from turnlog.core.identity.caller import OWNER
from turnlog.core.log import events as e
from turnlog.core.log.base import BrokenLog
from turnlog.core.log.state import fold
from turnlog.core.log.turn_config import TurnConfig
from turnlog.core.models.messages import Usage
from turnlog.core.schemas.threads import TurnUsage

OPENING = e.UserMessage(text="hi", key=None, command=TurnConfig(caller=OWNER, model=ModelChoice(name="m")))
STARTED = e.TurnStarted(model="m", instructions_hash="i", tools_hash="t")
ASKS = e.AssistantMessage(message_id="1", text="", calls=(e.RequestedCall(call_id="c", tool="t", arguments={}),))
RESULT = e.ToolCallCompleted(call_id="c", tool="t", result=1)
ANSWER = e.AssistantMessage(message_id="2", text="done", calls=())
COMPLETED = e.TurnCompleted(usage=TurnUsage.of(Usage()), partial_reason=None)
STEER = e.UserMessage(text="also", key=None, steer=True)
CANCEL = e.CancelRequested(reason="cancelled")


@given(st.integers(0, 4), st.sampled_from([STEER, CANCEL]))
def test_external_events_fold_to_the_same_state_at_any_position(place, theirs):
    ours = [STARTED, ASKS, RESULT, ANSWER]
    assert fold("x", [OPENING, *ours[:place], theirs, *ours[place:]]) == fold("x", [OPENING, *ours, theirs])


def test_a_reply_that_did_not_see_a_steer_is_no_answer():
    assert fold("x", [OPENING, STARTED, ANSWER]).answer == ANSWER
    assert fold("x", [OPENING, STARTED, STEER, ANSWER]).answer is None


@pytest.mark.parametrize(
    ("events", "breach"),
    [
        ([STARTED], "does not open"),
        ([OPENING, OPENING], "opened twice"),
        ([OPENING, STARTED, ASKS, COMPLETED], "no result"),
        ([OPENING, STARTED, ASKS, ANSWER], "no result"),
        ([OPENING, STARTED, ASKS, RESULT, RESULT], "not open"),
        ([OPENING, STARTED, CANCEL, ANSWER, COMPLETED], "ignores a cancel"),
        ([OPENING, STARTED, ANSWER, COMPLETED, COMPLETED], "after the end"),
    ],
)
def test_folding_a_broken_log_raises(events, breach):
    with pytest.raises(BrokenLog, match=breach):
        fold("x", events)
