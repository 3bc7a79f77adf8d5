"""Privacy: exporting all of a user's data, and erasing a user or the content of an event."""
