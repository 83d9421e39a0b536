"""Has RabbitMQ close one of a worker's first connections just where Celery ignores errors."""

import os
import select
import sys

if which := os.environ.pop("CLOSED_CONNECTION", None):
    sys.modules["django"] = None  # as in a worker
    import amqp
    from celery.worker.consumer import Consumer

    on_ready = Consumer.on_ready

    def provoke(connection):
        connection.channel().basic_publish(amqp.Message(b""), immediate=True)  # not implemented
        select.select([connection.sock], [], [], 10)

    def on_first_ready(consumer):
        Consumer.on_ready = on_ready
        on_ready(consumer)
        if which == "events":
            provoke(consumer.event_dispatcher.connection.connection)
            consumer.event_dispatcher.send("worker-heartbeat")
        else:
            provoke(consumer.connection.connection)  # the loop's first read comes next

    Consumer.on_ready = on_first_ready
