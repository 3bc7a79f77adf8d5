"""The cluster engine. Temporal assigns each runnable thread to one live worker, and sees only the thread's key."""
