"""Periodic tasks that run beside the dispatch loop."""
