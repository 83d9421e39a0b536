"""Celery on jobs. Its own canvas and tracer do the work, and only their ends are replaced.

app         the app, which loads the other parts once Django has started
message     a task message as a job's arguments and options
publishing  where Celery would publish a message, a job is submitted
running     a job hands its message to Celery's tracer
status      a task's status, by its newest job and its note
results     the result backend, which tells that in Celery's terms
control     revoke
"""
