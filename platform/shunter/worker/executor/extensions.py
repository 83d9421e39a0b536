"""What the jobs' modules may ask of the worker while they are imported.

The imports may run in every job process. These happen once for each worker.
"""

warnings: list[str] = []  # for the worker's log
companions: list[str] = []  # modules to run beside it: see `shunter.worker.companion`
