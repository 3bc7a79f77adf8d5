"""The core: the event log, its store, the turn runner and the tool path. It imports no feature, adapter or route."""
