"""Shows a conversation in the terminal, and prompts for messages and decisions."""
