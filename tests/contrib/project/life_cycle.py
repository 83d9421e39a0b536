"""Receivers and bootsteps, each of which records that it ran."""

from celery import bootsteps, signals
from mysite import celery_app as app
from shop.tasks import record

HEARD = """
celeryd_init worker_init after_setup_logger celeryd_after_setup worker_process_init task_received
worker_process_shutdown worker_ready heartbeat_sent worker_shutting_down worker_shutdown
worker_before_create_process
"""


def hear(signal, **_):
    record("life cycle", signal.name)


class Ticking(bootsteps.StartStopStep):
    requires = {"celery.worker.components:Timer"}

    def start(self, worker):
        worker.timer.call_after(0, record, ("life cycle", "timer"))

    def stop(self, worker):
        record("life cycle", "stop")


class Resizing(bootsteps.StartStopStep):
    requires = {"celery.worker.components:Pool"}


class Listening(bootsteps.ConsumerStep):
    pass


for name in HEARD.split():
    getattr(signals, name).connect(hear)
app.steps["worker"] |= {Ticking, Resizing}
app.steps["consumer"].add(Listening)
app.conf.worker_max_tasks_per_child = 10
