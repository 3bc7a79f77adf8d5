"""Plans and delegation: a call that is answered by other turns, each in a thread of its own."""
