"""The core HTTP routes, one module for each resource. Their docstrings are published in OpenAPI."""
