"""Define, submit and follow jobs."""
