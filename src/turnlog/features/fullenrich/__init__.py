"""Work emails from FullEnrich: a tool that submits a batch, and the job provider that reads its report."""
