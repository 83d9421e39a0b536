"""Reading jobs, workers and history, within what a user may see."""
