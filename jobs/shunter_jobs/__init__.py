"""The Django app: stored jobs, the dispatcher, the pages, the admin and the API."""
