"""Shunter's queues in RabbitMQ, and the connections to it."""
