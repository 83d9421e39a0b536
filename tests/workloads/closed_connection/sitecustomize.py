"""Has RabbitMQ close one of a worker's first connections just where Celery ignores errors."""

import os
import select
import sys

if which := os.environ.pop("CLOSED_CONNECTION", None):
    sys.modules["django"] = None  # as in a worker
    import amqp
    from celery.worker import loops
    from celery.worker.consumer import Consumer

    first_read, on_ready = loops._quick_drain, Consumer.on_ready

    def provoke(connection):
        connection.channel().basic_publish(amqp.Message(b""), immediate=True)  # not implemented
        select.select([connection.sock], [], [], 10)

    def provoke_and_read(connection):
        loops._quick_drain = first_read
        provoke(connection.connection)
        first_read(connection)

    def provoke_and_send(consumer):
        Consumer.on_ready = on_ready
        on_ready(consumer)
        provoke(consumer.event_dispatcher.connection.connection)
        consumer.event_dispatcher.send("worker-heartbeat")

    if which == "tasks":
        loops._quick_drain = provoke_and_read
    else:
        Consumer.on_ready = provoke_and_send
