"""Every statement that changes a job, each with one name and one home."""
