"""When waiting jobs are expected to start and finish, and why they wait."""
