"""Learns what each job type needs (time, memory and CPU) from its past attempts."""

from shunter_scheduler.estimates.estimator import Estimator
from shunter_scheduler.estimates.values import Declared, Estimate, Sample, Summary

__all__ = ["Declared", "Estimate", "Estimator", "Sample", "Summary"]
