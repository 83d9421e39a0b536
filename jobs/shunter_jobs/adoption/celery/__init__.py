"""Celery on jobs. Its own canvas and tracer do the work, and only their ends are replaced.

message     a task message as a job's arguments and options
publishing  where Celery would publish a message, a job is submitted
running     a job hands its message to Celery's tracer
results     the result backend, which reads jobs
control     revoke
"""
