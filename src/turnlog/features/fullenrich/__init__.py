"""Work emails from FullEnrich: a tool that submits a batch, and the adapter that reads its report."""
