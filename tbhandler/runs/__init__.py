"""Where points go: claiming a run, its phases and ranks, and resuming it."""
