import pytest

from tests.cli.processes import CTRL_C, CTRL_D, ENTER, PROMPT
from turnlog.cli.conversation.screen import complete_blocks_length
from turnlog.client import Client
from turnlog.testing import call, script


def test_piped_lines_are_turns_of_one_thread(served):
    lines = [script([call("lookup", key="a"), call("missing")], "**First**"), "", script({"status": 400}), "Third"]
    done = served.run("chat", "--thread", "piped", stdin="\n".join(lines))
    assert done.returncode == 0
    for expected in ("← lookup: value of a", "tool_unavailable", "\n**First**\n", "The turn failed", "> Third\n"):
        assert expected in done.stdout
    assert "\x1b" not in done.stdout


def test_ctrl_c_stops_the_turn_and_not_the_chat(project, model):
    with project.start_in_terminal("chat") as chat:
        chat.expect(PROMPT)
        chat.type(script({"words": 3, "hold": "chat"}) + ENTER)
        chat.expect("w0 w1 w2")
        chat.type(CTRL_C)
        chat.expect("Stopped")
        chat.expect(PROMPT)
        chat.type(CTRL_C)
        chat.expect("Ctrl-D leaves the chat")
        chat.expect(PROMPT)
        chat.type(script({"text": ["**bo", "ld** move"]}) + ENTER)
        chat.expect("bold move")
        chat.expect(PROMPT)
        assert "@script" in project.run("threads").stdout
        chat.type(CTRL_D)
        assert chat.wait() == 0
    assert "--thread thread_" in chat.text
    assert model.requests[-1]["messages"][-2]["content"].startswith("w0 w1 w2")


async def test_continue_shows_history_and_follows_the_running_and_queued_turns(served, model):
    async with Client(served.url, served.token) as client:
        await client.ask("An old question", thread_id="old")
        await client.send(script({"words": 2, "hold": "old"}), thread_id="old")
        await client.send(script({"words": 3}), thread_id="old")
    with served.start_in_terminal("chat", "--continue") as chat:
        chat.expect("> An old question")
        chat.expect("w0 w1")
        model.release("old")
        chat.expect("w0 w1 w2")
        chat.expect(PROMPT)
        chat.type("/exit" + ENTER)
        assert chat.wait() == 0


def test_a_discarded_draft_is_marked(served, model):
    message = script({"text": "# Head\n\n**b**ody\n", "hold": "cut", "cut_after": 1})
    with served.start_in_terminal("run", message) as run:
        run.expect("body")
        model.release("cut")
        run.expect("a draft that the model did not finish")
        assert run.wait() == 3


def test_no_text_controls_the_terminal(served):
    hostile = "\x1b]0;title\x07 \x1b[2J &#27;[2J &#x202e; [red]x[/red] List<int> [label](http://example.com/hidden)"
    with served.start_in_terminal("run", script(call("lookup", key=hostile), hostile)) as command:
        assert command.wait() == 0
    for sequence in (b"\x1b]", b"\x07", b"\x1b[2J", "\u202e".encode()):
        assert sequence not in command.raw
    answer = command.text.rpartition(" ms)")[2]
    for shown in ("[red]x[/red]", "List<int>", "example.com/hidden"):
        assert shown in answer


@pytest.mark.parametrize(
    ("settled", "still_open"),
    [
        ("", "One paragraph\nof two lines\n"),
        ("First.\n\n", "Second.\nAnd"),
        ("", "A title, perhaps\n==="),
        ("Code:\n\n", "```\none\n\ntwo\n"),
        ("", "1. one\n\n2"),
        ("", "- one\n\n  more of one\n"),
        ("a\r\n\r\n", "| a |\n|---|\n| 1 |\n"),
    ],
)
def test_only_complete_markdown_blocks_are_printed_permanently(settled, still_open):
    assert complete_blocks_length(settled + still_open) == len(settled)
