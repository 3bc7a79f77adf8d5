"""Thread export and import: Markdown, JSON, and a JSON Lines file that another server can import."""
