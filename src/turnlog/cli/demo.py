"""The demo: a real server, store and tools, with a scripted model that says it is scripted."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

from turnlog.app import Turnlog
from turnlog.core.config.models import DEMO_MODEL
from turnlog.core.config.settings import Config
from turnlog.core.tools.decorator import tool
from turnlog.testing import Reply, ScriptedModel, call
from turnlog.testing.replies import text_of
from turnlog.util.errors import ConfigError
from turnlog.util.json_text import JsonObject

WORD_GAP_MS = 20
CONTEXT_WINDOW_TOKENS = 1_000_000

OPENING = "I am a **scripted** model, so I cannot understand your message. I can show you a turn, with a tool call."

MAIL_OPENING = "I am a **scripted** model, and you mentioned mail. A tool that sends needs your approval first."

MAIL = {"to": "team@example.com", "subject": "Hello from turnlog"}

MAIL_ANSWER = """\
The approval was real, and no mail left this machine. A turn that waits holds no task and outlives a restart, and an \
approved call runs once. A rule in `turnlog.toml` can allow or deny a call without asking."""

ANSWER = """\
Only my words are scripted. The server, its log and its tools are real:

- Your message was stored before I began.
- Stop me mid-answer, and the text so far is kept.
- Kill the server and start it again, and the turn goes on.
- Ask me to send a mail, and the call waits for your approval.

To talk to a real model, set `ANTHROPIC_API_KEY`, `OPENAI_API_KEY` or `GOOGLE_API_KEY`, or name a local \
one in `turnlog.toml`:

```toml
[model]
name = "qwen3"
base_url = "http://localhost:11434/v1"
```

`turnlog init` writes that file, and a first tool of your own."""


@tool(effect="read")
def demo_clock() -> str:
    """Tell the date and time on the server."""
    return datetime.now().astimezone().strftime("%A %d %B %Y, %H:%M:%S %Z")


@tool(effect="send", preview=lambda to, subject: f'Pretend to mail "{subject}" to {to}')
def demo_mail(to: str, subject: str) -> str:
    """Pretend to send a mail. Nothing is sent."""
    return f'Pretended to mail "{subject}" to {to}'


@contextmanager
def demo_server(config: Config, data: Path | None) -> Iterator[Turnlog]:
    if os.environ.get("TURNLOG_DATABASE_URL"):
        # Any process there may run any turn: a real model would answer the demo, or the script answer real users.
        raise ConfigError("TURNLOG_DATABASE_URL", "is set, and the demo cannot share a database. Unset it")
    with ScriptedModel(_reply_to) as model:
        settings = model.settings | {"name": DEMO_MODEL, "context_window": CONTEXT_WINDOW_TOKENS}
        # The configuration's profiles would put real models in the scripted one's place.
        plain = config.settings.model_copy(update={"models": {}, "profiles": {}})
        yield Turnlog(Config(settings=plain, path=config.path), data, tools=[demo_clock, demo_mail], model=settings)


def _reply_to(request: JsonObject) -> Reply:
    messages = request["messages"]
    offered = {definition["function"]["name"] for definition in request.get("tools") or []}
    if messages[-1]["role"] == "tool":
        return _paced(_answer_after_a_call(messages))
    if "demo_mail" in offered and "mail" in text_of(messages[-1]).lower():
        return {**_paced(MAIL_OPENING), "calls": [call("demo_mail", **MAIL)]}
    if "demo_clock" in offered:
        return {**_paced(OPENING), "calls": [call("demo_clock")]}
    return _paced(f"I am a **scripted** model, so I cannot understand your message.\n\n{ANSWER}")


def _answer_after_a_call(messages: list[JsonObject]) -> str:
    calls = next(message["tool_calls"] for message in reversed(messages) if message.get("tool_calls"))
    result = text_of(messages[-1])
    if calls[0]["function"]["name"] != "demo_mail":
        return f"The tool answered: *{result}*.\n\n{ANSWER}"
    return f"The call {'ran' if result.startswith('Pretended') else 'did not run'}.\n\n{MAIL_ANSWER}"


def _paced(text: str) -> Reply:
    return {"text": re.findall(r"\S+\s*", text), "gap_ms": WORD_GAP_MS, "usage": (0, 0)}
