"""Whether the group's queue can be consumed. In a cluster it cannot while its node is down."""

import logging
import threading
import time
from collections.abc import Callable

from amqp import ChannelError

from shunter.broker import topology
from shunter.broker.connection import connect

log = logging.getLogger(__name__)

_PAUSE_SECONDS = 3.0


class GroupQueueCheck:
    """Declares the queue, on a thread and a connection of its own, since RabbitMQ may not answer.

    A worker that does not listen to that queue is sent its offers on its own, so work goes on.
    """

    def __init__(self, url: str, group: str, on_usable: Callable[[], None]) -> None:
        self.usable = False
        self._url = url
        self._queue = topology.group_queue(group)
        self._on_usable = on_usable
        self._due = threading.Event()
        threading.Thread(target=self._run, name="group-queue", daemon=True).start()

    def again(self) -> None:
        self.usable = False
        self._due.set()

    def _run(self) -> None:
        warned = False
        while self._due.wait():
            self._due.clear()
            if error := self._declare():
                self._due.set()
                # Any other error is about the connection, which is logged already.
                if isinstance(error, ChannelError | TimeoutError) and not warned:
                    warned = True
                    log.warning(
                        "The queue %s cannot be used (%s). Until it can, offers for this worker "
                        "come on a queue of its own.",
                        self._queue.name,
                        error,
                    )
            else:
                if warned:
                    warned = False
                    log.info("The queue %s can be used again.", self._queue.name)
                self.usable = True
                self._on_usable()
            time.sleep(_PAUSE_SECONDS)

    def _declare(self) -> Exception | None:
        connection = connect(self._url)
        try:
            connection.open()
            self._queue.bind(connection.channel()).declare()
            connection.release()
        except Exception as error:
            connection.collect(socket_timeout=1)
            return error
        return None
