from shunter_site.settings import *  # noqa: F403

TASKS = {"default": {"BACKEND": "shunter_jobs.tasks.ShunterBackend", "QUEUES": []}}
