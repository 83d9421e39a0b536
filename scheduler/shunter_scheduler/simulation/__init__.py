"""Replays a trace of jobs through the real scheduler, on a virtual clock."""

from shunter_scheduler.simulation.replay import ESTIMATES, Outcome, Placed, replay
from shunter_scheduler.simulation.traces import TraceJob, read_trace

__all__ = ["ESTIMATES", "Outcome", "Placed", "TraceJob", "read_trace", "replay"]
