"""The storage of tool calls: claims, inputs, jobs, connections, and the state that rules read."""
