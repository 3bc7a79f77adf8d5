"""Front-end protocols: the AI SDK's UI message stream and AG-UI. Both are derived from the log, and store nothing."""
