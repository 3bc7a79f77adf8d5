"""Providers' own protocols, through pydantic-ai. Only `deferred` is cheap to import."""
