"""Memory: short notes about a user, which the model keeps across threads."""
