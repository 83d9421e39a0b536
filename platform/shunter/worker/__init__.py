"""The worker: a Celery worker that gates offers, claims them and supervises job processes.

Each thread has one module:

    service      the main thread: builds the parts, takes signals, drains and exits
    celery/      Celery's event loop: offers come in, and wait at the gate
    supervisor   Celery's pool threads: each sees one grant through, in a process from `executor/`
    uplink       a thread each way between the worker and the dispatcher
    monitor      reads the machine and the jobs, and stops a job when memory runs short

What they share is in `admission`, `ledger` and `protocol`, and changes only under the uplink's
lock. Job processes import this package too, so it imports nothing itself.
"""
