"""The pages, the admin, the API and the dashboard."""
