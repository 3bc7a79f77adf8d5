"""Skills: instructions and files, in the Agent Skills and Agent Plugins formats, that the model loads on demand."""
