"""Our own adapter for servers that speak OpenAI's Chat Completions."""
