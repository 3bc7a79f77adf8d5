"""General helpers. Nothing here imports or knows about the rest of the application."""
