import pytest

from turnlog.cli.conversation.screen import complete_blocks_length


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
def test_only_whole_blocks_are_settled(settled, still_open):
    assert complete_blocks_length(settled + still_open) == len(settled)
