"""The services behind every interface: threads, turns, inputs and attachments, with their access checks."""
