"""Drives the scheduler with what Postgres and the workers say, and carries out its decisions."""

from shunter_jobs.dispatcher.service import run

__all__ = ["run"]
