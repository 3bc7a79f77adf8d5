"""The engine of a cluster. Temporal hands each thread that can move to one live worker, and sees only its key."""
