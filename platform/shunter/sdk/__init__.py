"""What job authors use: `@job`, handles, files and the running job's context."""
