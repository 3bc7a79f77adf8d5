"""The sandbox's paths, as a command sees them."""

WORKSPACE = "/workspace"
OUTPUTS = "/workspace/outputs"
INPUTS = "/inputs"
IN_MEMORY = ("/tmp", "/dev/shm")
