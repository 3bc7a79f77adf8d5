"""Content that events refer to by id: artifacts, prompts and attachments."""
