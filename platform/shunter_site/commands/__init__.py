"""The commands that need Django or the servers."""
