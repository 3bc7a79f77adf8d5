"""The commands that look at a server or change it, and never ask a model. One module for each group."""
