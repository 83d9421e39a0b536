"""Shunter inside a project that already exists.

project      the project's broker, and the checks before a part starts
loading      the module that a worker loads in place of the project's own
connections  database connections in job processes and event loops
calls        job types for functions that are another library's tasks
celery/      Celery's publisher, result backend and tracer, on jobs
"""
