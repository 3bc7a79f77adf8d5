"""Plans and delegation: tool calls whose work is done by other turns, each in its own thread."""
