"""The AI SDK's UI message stream and AG-UI, as projections of the log. Neither keeps any state of its own."""
