from turnlog.core.store.paused_turns import SLACK_MS as SLACK_MS
from turnlog.core.store.paused_turns import mend as mend
