"""What happened: events, the run's record, progress and the summary."""
