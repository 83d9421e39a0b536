"""Files of jobs: read, checked and accepted as a batch, and exported with their results."""
