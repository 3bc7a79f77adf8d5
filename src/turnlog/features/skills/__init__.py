"""Agent Skills and Agent Plugins: reading them, and offering them to the model."""
