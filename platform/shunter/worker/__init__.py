"""The worker: a Celery worker that gates offers, claims them and supervises job processes.

    service      wires the parts below together, drains and exits
    consumer     Celery: offers come in, and each admitted one occupies a pool thread
    gate, books  which offer starts, and what it holds meanwhile
    protocol     what to tell the dispatcher, and when to say it again; `uplink` carries it
    slot         one grant from start to report: output, time limits, stops
    watchdog     readings of the machine and the jobs, and memory stops
    pulse        a file for health checks
    fork server      a separate process that imports the jobs' modules and forks job processes
    job_process  runs jobs, and keeps a `buffer` that its slot can read even if it dies

Job processes import this package too, so it imports nothing itself.
"""
