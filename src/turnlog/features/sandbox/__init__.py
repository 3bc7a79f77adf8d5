"""Commands and files under bubblewrap, in a workspace for each thread."""
