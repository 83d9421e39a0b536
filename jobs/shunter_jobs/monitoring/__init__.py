"""What a project starts in its web process to be told when no dispatcher runs."""
