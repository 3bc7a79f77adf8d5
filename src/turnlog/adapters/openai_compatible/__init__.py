"""The model adapter for servers that implement OpenAI's Chat Completions API."""
