"""Runs turns: requests replies from the model, runs their tool calls and ends the turn."""
