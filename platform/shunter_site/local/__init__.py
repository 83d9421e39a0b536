"""A whole installation on one machine, with a private Postgres and RabbitMQ."""
