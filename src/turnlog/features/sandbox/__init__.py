"""The sandbox: tools that run bash and Python under bubblewrap, with no network, in a thread's workspace."""
