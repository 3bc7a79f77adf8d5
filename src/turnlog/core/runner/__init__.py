"""Moves a thread forward: asks the model, runs its calls, ends the turn."""
