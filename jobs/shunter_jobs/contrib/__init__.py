"""Shunter inside a project that already exists.

project       the project's broker, and the checks before a part starts
loading       the module that a worker loads in place of the project's own
connections   database connections in job processes and event loops
transactions  writes outside the caller's transaction, reconnecting, and noticing a rollback
calls         job types for functions that are another library's tasks
django_tasks  the backend for `django.tasks`
celery/       Celery's publisher, result backend, remote control and worker, on jobs
"""
