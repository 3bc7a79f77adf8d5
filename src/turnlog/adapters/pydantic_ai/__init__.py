"""The model adapter for providers' own protocols, through pydantic-ai. Only `lazy` is fast to import."""
