"""Research tools: metered reads from Exa, Parallel, Firecrawl and Hunter. Each client's methods are the tools."""
