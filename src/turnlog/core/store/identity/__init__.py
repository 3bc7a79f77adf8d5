"""The storage of organisations, users, tokens and thread shares."""
