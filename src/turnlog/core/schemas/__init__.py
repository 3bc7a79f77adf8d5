"""The models that the HTTP API serves and the client reads, and the types that the core shares with them."""
