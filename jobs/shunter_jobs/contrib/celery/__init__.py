"""Celery on jobs. Its own canvas and tracer do the work, and only their ends are replaced.

app           the app, which loads the other parts once Django has started
routing       which tasks have moved to Shunter
message       a task message as a job's arguments and options
publishing    where Celery would publish a message, a job is submitted
outcome       which of them are stored with the running job's outcome
running       a job hands its message to Celery's tracer
chords        the header that a chord waits for
failures      the hooks and signals of a task that was killed, revoked or rolled back
status        a task's job and note. Notes are written outside the caller's transaction.
results       the result backend, which tells that status in Celery's terms
old_backend   the same, with what Celery's own workers wrote or still write
control       revoke, ping and the other control commands
lifecycle     the signals and bootsteps of a worker, and which of them are ignored
main_process  those that happen once for each worker
moving_back   waiting jobs go back to the old broker
"""
